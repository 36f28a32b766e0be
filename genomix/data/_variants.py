"""A streaming VCF reader that checks every REF against the genome."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from genomix._errors import InputError
from genomix.data._encoding import decode
from genomix.data._genome import Genome
from genomix.data._regions import ASSEMBLY_REMEDY
from genomix.data._table import split_cells, whole_number
from genomix.data._text import FilePath, read_lines, shown

MISMATCH = "REF mismatch"
_COLUMNS = ["CHROM", "POS", "ID", "REF", "ALT"]
_HEADER = re.compile(r'"?#?CHROM\b', re.IGNORECASE)
_BASES = re.compile("[ACGT]+")
_AMBIGUOUS_BASES = re.compile("[ACGTNRYSWKMBDHV]+")
_AS_N = str.maketrans("RYSWKMBDHV", "N" * 10)
_UNSCORABLE = (
    (re.compile(r"\."), "no ALT"),
    (re.compile(r"\*"), "overlapping deletion (*)"),
    (re.compile(r"<[^<>]+>"), "symbolic ALT"),
    (re.compile(r".*([\[\]]).+\1.*|\.[ACGTN]+|[ACGTN]+\."), "breakend"),
    (_AMBIGUOUS_BASES, "ambiguous base in ALT"),
)


class Variant(NamedTuple):
    """One alternate allele. `pos` counts from 1, as in VCF."""

    chrom: str
    pos: int
    id: str
    ref: str
    alt: str


class Variants:
    """A VCF file's scorable alleles, read in input order each time that this is iterated.

    During a pass, `records` counts the data lines and `skipped` the other alleles by reason. A REF that
    differs from the genome is an error, unless `skip_mismatches`.
    """

    def __init__(self, path: FilePath, genome: Genome, *, skip_mismatches: bool = False) -> None:
        self._path, self._genome, self._skip_mismatches = path, genome, skip_mismatches
        self.records = 0
        self.skipped: Counter[str] = Counter()
        self.first_mismatch: InputError | None = None

    def __iter__(self) -> Iterator[Variant]:
        self.records, self.first_mismatch = 0, None
        self.skipped.clear()
        columns = 0  # Those of the fixed eight that the header names, once it has been read.
        for line, text in read_lines(self._path):
            text = text.strip()
            if text.startswith("##contig="):
                self._check_contig(text, line)
            elif _HEADER.match(text):
                columns = self._header_width(text, line)
            elif text and not text.startswith(("#", '"#')):
                if not columns:
                    raise InputError(
                        "no #CHROM header line before the records", self._path, line, "Is it a VCF?"
                    )
                self.records += 1
                yield from self._alleles(_cells(text, columns), columns, line)
        if not columns:
            raise InputError("no #CHROM header line", self._path, remedy="The file may be cut short")

    def _header_width(self, text: str, line: int) -> int:
        names = [name.upper().lstrip("#") for name in split_cells(text, None)]
        if names[:5] != _COLUMNS:
            cause = f"the header must start with {', '.join(_COLUMNS)}, separated by tabs"
            raise InputError(cause, self._path, line)
        return min(len(names), 8)

    def _check_contig(self, text: str, line: int) -> None:
        name, length = re.search(r"[<,]ID=([^,>]+)", text), re.search(r"[<,]length=(\d{1,18})[,>]", text)
        if not (name and length and (chrom := self._genome.find(name[1]))):
            return
        if int(length[1]) != (expected := self._genome.lengths[chrom]):
            cause = f"{shown(name[1])} has length {length[1]} here but {expected} in the genome"
            raise InputError(cause, self._path, line, ASSEMBLY_REMEDY)

    def _alleles(self, cells: list[str], columns: int, line: int) -> Iterator[Variant]:
        path, genome = self._path, self._genome
        if len(cells) < columns:
            raise InputError(
                f"too few columns: {len(cells)} of {columns}", path, line, "Is the file cut short?"
            )
        chrom = genome.resolve(cells[0], path=path, line=line)
        pos = whole_number(cells[1], "POS", path, line)
        ref, alts = cells[3].upper(), [alt.strip() for alt in cells[4].upper().split(",")]
        if pos < 1:
            raise InputError(f"POS {pos} is before the first base", path, line, "VCF positions count from 1")
        if not _AMBIGUOUS_BASES.fullmatch(ref):
            raise _invalid_allele("REF", ref, path, line)
        if (end := pos - 1 + len(ref)) > (length := genome.lengths[chrom]):
            what = f"POS {pos} is" if pos > length else f"REF at POS {pos} ends"
            raise InputError(f"{what} past {shown(chrom)}'s length {length}", path, line, ASSEMBLY_REMEDY)
        found = decode(genome.fetch(chrom, pos - 1, end))
        for alt in alts:
            if not _BASES.fullmatch(alt):
                self.skipped[self._unscorable(alt, line)] += 1
            elif ref.translate(_AS_N) != found:
                self._mismatch(Variant(chrom, pos, cells[2], ref, alt), found, line)
            elif alt == ref:
                self.skipped["ALT equals REF"] += 1
            else:
                yield Variant(chrom, pos, cells[2] or ".", ref, alt)

    def _unscorable(self, alt: str, line: int) -> str:
        for pattern, reason in _UNSCORABLE:
            if pattern.fullmatch(alt):
                return reason
        raise _invalid_allele("ALT", alt, self._path, line)

    def _mismatch(self, variant: Variant, found: str, line: int) -> None:
        place = f"{shown(variant.chrom)}:{variant.pos}"
        cause = f"{MISMATCH}: REF is {shown(variant.ref)} but the genome has {shown(found)} at {place}"
        swapped = variant.alt == found
        remedy = "ALT matches the genome, so the alleles may be swapped" if swapped else ASSEMBLY_REMEDY
        error = InputError(cause, self._path, line, remedy)
        if not self._skip_mismatches:
            raise error
        self.first_mismatch = self.first_mismatch or error
        self.skipped[MISMATCH] += 1


def _cells(text: str, columns: int) -> list[str]:
    cells = text.split("\t", 8)[:8]  # Sample columns can run to megabytes.
    if len(cells) < columns:
        cells = text.split(None, 8)[:8]
    return [cell.strip(' "') for cell in cells]


def _invalid_allele(column: str, allele: str, path: FilePath, line: int) -> InputError:
    remedy = "VCF writes an indel with the base before it, like TTGT and T" if allele in ("", "-") else None
    return InputError(f"invalid {column} {shown(allele)}", path, line, remedy)
