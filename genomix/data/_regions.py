"""Intervals on a genome: BED files, region strings, and sets of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from genomix._errors import InputError
from genomix.data._genome import Genome, report_unknown
from genomix.data._table import Row, split_cells, whole_number
from genomix.data._text import FilePath, read_lines, shown

ASSEMBLY_REMEDY = "Check that both files are of the same assembly"
_NOT_DATA = re.compile(r"""\s*"?(#|(track|browser)(\s+[a-z]|\s*$)|sep=.$)|[\s,;"]*$""")
_WIGGLE = ("fixedStep", "variableStep")
_COMMA_AFTER_NAME = re.compile(r"\s*[^\s,;]+ *([,;])")
_COORDINATE = r"(\d{1,3}(?:,\d{3}){1,5}|\d{1,18})"
_REGION = re.compile(rf"(.+):\s*{_COORDINATE}(?:\s*[-\u2013]\s*{_COORDINATE})?", re.ASCII)


class Region(NamedTuple):
    """Bases `start` to `end` of a record, counted from 0 and without `end`, as in BED."""

    chrom: str
    start: int
    end: int
    name: str = ""
    strand: str = "."

    def __str__(self) -> str:
        return f"{self.chrom}:{self.start + 1}-{self.end}"


def _interval_cells(text: str) -> list[str]:
    if "\t" in text:
        cells = split_cells(text.strip(), "\t")
        if " " in "".join(cells[:3]):  # Tabs and spaces, mixed by hand.
            cells = split_cells(text, None)
    else:
        comma = _COMMA_AFTER_NAME.match(text)
        cells = split_cells(text, comma[1] if comma else None)
    while cells and not cells[-1]:
        cells.pop()
    return cells


def interval_rows(path: FilePath, genome: Genome) -> Iterator[Row]:
    """The data lines of a BED or bedGraph file, each with three or more cells."""
    header_allowed = True
    for line, text in read_lines(path):
        if _NOT_DATA.match(text):
            continue
        if text.startswith(_WIGGLE):
            raise InputError("this is wiggle, not BED or bedGraph", path, line, "Convert it with wigToBigWig")
        cells = _interval_cells(text)
        if len(cells) < 3:
            raise InputError("fewer than 3 columns", path, line, "Give chromosome, start and end")
        if header_allowed:
            header_allowed = False
            if genome.find(cells[0]) is None and cells[1][:1].isalpha() and cells[2][:1].isalpha():
                continue
        yield line, cells


def interval(cells: list[str], length: int | None, path: FilePath, line: int) -> tuple[int, int]:
    """A row's start and end, checked against its chromosome's length if that is known."""
    start, end = whole_number(cells[1], "start", path, line), whole_number(cells[2], "end", path, line)
    if start < 0:
        raise InputError(f"negative start {start}", path, line)
    if end < start:
        raise InputError(f"end {end} is before start {start}", path, line)
    if end == start:
        raise InputError("empty interval", path, line, f"The single base {end} is written {end - 1}, {end}")
    if length is not None and end > length:
        raise InputError(
            f"end {end} is past {shown(cells[0])}'s length {length}", path, line, ASSEMBLY_REMEDY
        )
    return start, end


def read_regions(path: FilePath, genome: Genome, *, skip_unknown: bool = False) -> list[Region]:
    """A BED file's intervals in file order, with the genome's spelling of each chromosome.

    With `skip_unknown`, as suits a blacklist, rows on chromosomes that the genome lacks are left out.
    """
    regions, unknown = [], {}
    for line, cells in interval_rows(path, genome):
        if skip_unknown and genome.find(cells[0]) is None:
            interval(cells, None, path, line)
            unknown[cells[0]] = line
            continue
        chrom = genome.resolve(cells[0], path=path, line=line)
        start, end = interval(cells, genome.lengths[chrom], path, line)
        name = cells[3] if len(cells) > 3 and cells[3] != "." else ""
        strand = cells[5] if len(cells) > 5 and cells[5] in ("+", "-") else "."
        regions.append(Region(chrom, start, end, name, strand))
    report_unknown(list(unknown), bool(regions), genome, path)
    if not regions:
        raise InputError("no intervals", path)
    return regions


def parse_region(text: str, genome: Genome) -> Region:
    """`XVI:1,001-1,200` as a genome browser means it (from 1, both ends included), one base, or a record."""
    text = text.strip()
    if genome.find(text) is not None or ":" not in text:
        chrom = genome.resolve(text)
        return Region(chrom, 0, genome.lengths[chrom])
    if not (match := _REGION.fullmatch(text)):
        raise InputError(f"{shown(text)} is not a region", remedy="Write it like XVI:1,001-1,200")
    chrom = genome.resolve(match[1].strip())
    first, last = (int(number.replace(",", "")) for number in (match[2], match[3] or match[2]))
    if first < 1:
        raise InputError(f"region {shown(text)} starts at 0", remedy="Regions count from 1")
    if last < first:
        raise InputError(f"region {shown(text)} ends before it starts")
    if last > genome.lengths[chrom]:
        raise InputError(f"region {shown(text)} ends past {shown(chrom)}'s length {genome.lengths[chrom]}")
    return Region(chrom, first - 1, last)


def merged(intervals: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """The same bases as sorted intervals that do not touch."""
    union: list[tuple[int, int]] = []
    for start, end in sorted(intervals):
        if union and start <= union[-1][1]:
            union[-1] = (union[-1][0], max(end, union[-1][1]))
        else:
            union.append((start, end))
    return union


class RegionSet:
    """The bases that some regions cover."""

    def __init__(self, regions: Iterable[Region]) -> None:
        by_chrom = defaultdict(list)
        for region in regions:
            by_chrom[region.chrom].append((region.start, region.end))
        # Per chromosome, a row of starts and a row of ends.
        self.bounds = {chrom: np.array(merged(found)).T.copy() for chrom, found in by_chrom.items()}
        self.bases = sum(int((ends - starts).sum()) for starts, ends in self.bounds.values())

    def touches(self, chrom: str, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Whether each interval shares a base with the set."""
        if chrom not in self.bounds:
            return np.zeros(len(starts), bool)
        own_starts, own_ends = self.bounds[chrom]
        return own_starts.searchsorted(ends) > own_ends.searchsorted(starts, "right")


def shared_bases(first: Iterable[Region], second: Iterable[Region]) -> int:
    first, second = list(first), list(second)
    return RegionSet(first).bases + RegionSet(second).bases - RegionSet(first + second).bases
