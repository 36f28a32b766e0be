"""The regions and records that the public functions are given."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from genomix._errors import InputError
from genomix.data import Genome, Region, read_regions
from genomix.data._regions import parse_region
from genomix.data._text import FilePath, shown
from genomix.models import Metadata

Regions = FilePath | Region | Iterable[str | Region]

_BED_SUFFIXES = {".bed", ".narrowpeak", ".broadpeak", ".gz"}
_log = logging.getLogger(__name__)


def as_region(region: str | Region, genome: Genome) -> Region:
    if isinstance(region, str):
        return parse_region(region, genome)
    region = Region(*region)
    chrom = genome.resolve(region.chrom)
    if not 0 <= region.start < region.end <= genome.lengths[chrom]:
        raise InputError(f"{region!r} is empty, or not within the record's {genome.lengths[chrom]:,} bases")
    return region._replace(chrom=chrom)


def as_regions(regions: Regions | None, genome: Genome) -> list[Region]:
    """Regions from a BED file, `XVI:1,001-1,200`, or a list; None means every record, whole."""
    if regions is None:
        return [Region(name, 0, length, name) for name, length in genome.lengths.items()]
    if isinstance(regions, os.PathLike) or (isinstance(regions, str) and _names_file(regions, genome)):
        return read_regions(regions, genome)
    if isinstance(regions, str | Region):
        return [as_region(regions, genome)]
    if not (found := [as_region(region, genome) for region in regions]):
        raise InputError("the list of regions is empty")
    return found


def _names_file(text: str, genome: Genome) -> bool:
    if genome.find(text) is not None or genome.find(text.rpartition(":")[0]) is not None:
        return False
    return "/" in text or Path(text).suffix.lower() in _BED_SUFFIXES or Path(text).is_file()


def warn_of_short_records(names: Iterable[str], genome: Genome, metadata: Metadata) -> None:
    """A track model has learnt from real flanks, and can answer a window of mostly N with next to nothing."""
    short = [name for name in dict.fromkeys(names) if genome.lengths[name] < metadata.window]
    if short and not metadata.pooled:
        _log.warning(
            f"{len(short):,} record(s), such as {shown(short[0])}, are shorter than the model's window of "
            f"{metadata.window:,} bases. They are padded with N, which can make predictions far too low. "
            "If they are pieces of a genome, give that genome and their coordinates"
        )
