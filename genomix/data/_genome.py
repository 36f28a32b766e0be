"""Random access to the records of a FASTA file."""

import functools
import itertools
import logging
from pathlib import Path

import numpy as np

from genomix._errors import InputError
from genomix.data._cache import MappedArray, cached, fingerprint
from genomix.data._encoding import N
from genomix.data._fasta import write_codes
from genomix.data._text import FilePath, listed, shown

_log = logging.getLogger(__name__)


def _plain_name(name: str) -> str:
    name = name.lower().removeprefix("chr")
    return "mt" if name in ("m", "mito") else name


class Genome:
    """A FASTA file (plain, gzip or bgzip), validated once and then read from a memory-mapped cache.

    `names` holds the records' names in file order, and `lengths` maps each to its number of bases.
    """

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path)
        entry, description = cached("genomes", fingerprint(path), functools.partial(write_codes, path))
        lengths = description["lengths"]
        self.names: tuple[str, ...] = tuple(description["names"])
        self.lengths: dict[str, int] = dict(zip(self.names, lengths, strict=True))
        self._offsets = dict(zip(self.names, itertools.accumulate(lengths, initial=0), strict=False))
        self._codes = MappedArray(entry, np.uint8, (sum(lengths),))

    def __repr__(self) -> str:
        return f"Genome({str(self.path)!r})"

    @functools.cached_property
    def _aliases(self) -> dict[str, str | None]:
        aliases: dict[str, str | None] = {}
        for name in self.names:
            plain = _plain_name(name)
            aliases[plain] = None if plain in aliases else name
        return aliases

    def find(self, name: str) -> str | None:
        """The genome's spelling of a name (`1` for `chr1`, `MT` for `chrM`), or None if not just one fits."""
        return name if name in self.lengths else self._aliases.get(_plain_name(name))

    def resolve(self, name: str, *, path: FilePath | None = None, line: int | None = None) -> str:
        """As `find`, but an unknown name is an error, reported at the path and line where it was read."""
        if (found := self.find(name)) is None:
            remedy = f"{self.path.name} has {listed(self.names)}"
            raise InputError(f"{shown(name)} is not in the genome", path, line, remedy)
        return found

    def fetch(self, chrom: str, start: int = 0, end: int | None = None) -> np.ndarray:
        """A new uint8 array of base codes (0 to 3 for ACGT, 4 for N), with N beyond the record's ends.

        Coordinates count from 0 and exclude `end`, which defaults to the record's length.
        """
        chrom = self.resolve(chrom)
        length, offset = self.lengths[chrom], self._offsets[chrom]
        start, end = int(start), length if end is None else int(end)
        if end < start:
            raise InputError(f"end {end} is before start {start} on {shown(chrom)}")
        if start >= 0 and end <= length:
            return self._codes.values[offset + start : offset + end].copy()
        codes = np.full(end - start, N, np.uint8)
        first, last = max(start, 0), min(end, length)
        if first < last:
            codes[first - start : last - start] = self._codes.values[offset + first : offset + last]
        return codes


def as_genome(fasta: Genome | FilePath) -> Genome:
    return fasta if isinstance(fasta, Genome) else Genome(fasta)


def report_unknown(names: list[str], any_known: bool, genome: Genome, path: FilePath) -> None:
    """Say that a file's rows on these chromosomes were skipped, or refuse it if it has no others."""
    if names and not any_known:
        cause = f"no chromosome name is shared with the genome: this file has {listed(names)}"
        raise InputError(cause, path, remedy=f"{genome.path.name} has {listed(genome.names)}")
    if names:
        _log.warning("%s: skipped %s, which the genome lacks", path, listed(names))
