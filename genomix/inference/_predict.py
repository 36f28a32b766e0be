"""Predicted tracks, labels and embeddings, as arrays or as files."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from genomix._errors import InputError
from genomix.data import Genome, Region
from genomix.data._genome import as_genome
from genomix.data._text import FilePath, shown
from genomix.inference._bigwig import check_record_count, merged, write_bigwigs
from genomix.inference._hdf5 import write_hdf5
from genomix.inference._inputs import Regions, as_regions
from genomix.inference._outputs import check_outputs, file_names, table_writer
from genomix.inference._readout import Readout
from genomix.inference._runner import Runner
from genomix.inference._shard import WHOLE, Shard
from genomix.inference._tiling import Block, tiled
from genomix.models import SequenceModel

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prediction:
    """`values` is (channels, bins) for the bins that `region` touches, the first of which begins at `start`.

    A label model has no bins, and gives (channels,).
    """

    region: Region
    start: int
    values: np.ndarray


def predict(
    model: SequenceModel,
    fasta: Genome | FilePath,
    regions: Regions | None = None,
    *,
    tracks: str | Sequence[str] | None = None,
    tile_size: int | None = None,
    precision: str | None = None,
    batch_size: int | None = None,
    progress: bool = False,
) -> Iterator[Prediction]:
    """One prediction for each region in turn: a value a bin, strand-averaged, in the tracks' original units.

    `regions` is a BED file, a text such as `XVI:1,001-1,200`, or a list of texts or `Region`s; by default it
    is every record. The model runs on the device that it is on, in `precision` (`bf16`, `fp16` or `fp32`; by
    default bf16 on a GPU and fp32 on a CPU). `tile_size` is in bases, for models without attention.
    """
    runner = Runner(model, precision, batch_size, progress)
    readout, genome = Readout(model, tracks), as_genome(fasta)
    spans = as_regions(regions, genome)
    blocks = tiled(runner, readout, len(readout.tracks), genome, spans, tile_size)
    return _by_region(blocks, spans, model.metadata.pooled)


def embed(
    model: SequenceModel,
    fasta: Genome | FilePath,
    regions: Regions | None = None,
    *,
    tile_size: int | None = None,
    precision: str | None = None,
    batch_size: int | None = None,
    progress: bool = False,
) -> Iterator[Prediction]:
    """As `predict`, but the features that the head reads, from one strand: features have no partners."""
    runner, genome = Runner(model, precision, batch_size, progress), as_genome(fasta)
    spans, pooled = as_regions(regions, genome), model.metadata.pooled

    def features(x: Tensor) -> Tensor:
        return model.embed(x).unsqueeze(2) if pooled else model.embed(x)

    blocks = tiled(runner, features, model.head.linear.in_features, genome, spans, tile_size)
    return _by_region(blocks, spans, pooled)


def _by_region(blocks: Iterable[Block], regions: Sequence[Region], pooled: bool) -> Iterator[Prediction]:
    def runs() -> Iterator[tuple[int, int, np.ndarray]]:
        for block in blocks:
            edges = [0, *(np.flatnonzero(np.diff(block.region)) + 1), len(block.region)]
            for first, last in itertools.pairwise(edges):
                yield int(block.region[first]), int(block.start[first]), block.values[first:last]

    for index, group in itertools.groupby(runs(), key=lambda run: run[0]):
        _, starts, parts = zip(*group, strict=True)
        values = np.concatenate(parts)
        yield Prediction(region=regions[index], start=starts[0], values=values[0] if pooled else values.T)


def write_predictions(
    runner: Runner,
    fasta: Genome | FilePath,
    folder: Path,
    *,
    regions: Regions | None = None,
    tracks: Sequence[str] | None = None,
    file_format: str | None = None,
    tile_size: int | None = None,
    shard: Shard = WHOLE,
    inputs: Sequence[Path] = (),
) -> list[Path]:
    """Write bigWigs, an HDF5 file or a label model's table, but not over `inputs`. Returns the files."""
    metadata, readout = runner.model.metadata, Readout(runner.model, tracks)
    if metadata.pooled and file_format == "bigwig":
        raise InputError("a label model predicts no tracks", remedy="Leave out --format to get a table")
    genome = as_genome(fasta)
    spans = as_regions(regions, genome)
    names = [track.identifier for track in readout.tracks]

    if file_format == "h5" or metadata.pooled:
        blocks = tiled(runner, readout, len(names), genome, spans, tile_size, shard)
        path = folder / f"predictions{shard.suffix}.{file_format or 'tsv'}"
        check_outputs([path], inputs)
        if file_format == "h5":
            write_hdf5(path, blocks, spans, names, None if metadata.pooled else metadata.bin_size)
        else:
            _write_labels(path, blocks, spans, names, with_coordinates=regions is not None)
        return [path]

    def per_base(x: Tensor) -> Tensor:
        return readout.transform.per_base(readout(x))

    spans = merged(spans, genome)
    check_record_count(spans, genome)
    # Named among all the model's tracks, so that a track's file is the same whichever others are chosen.
    stems = file_names([track.identifier for track in metadata.tracks])
    paths = [folder / f"{stems[name]}{shard.suffix}.bw" for name in names]
    check_outputs(paths, inputs)
    for name, path in zip(names, paths, strict=True):
        if stems[name] != name:
            _log.info("track %s goes to %s", shown(name), path.name)
    blocks = tiled(runner, per_base, len(names), genome, spans, tile_size, shard)
    if write_bigwigs(paths, blocks, spans, genome):
        return paths
    _log.info("shard %d of %d has no tiles, so it writes no bigWig", *shard)
    return []


def _write_labels(
    path: Path, blocks: Iterable[Block], regions: Sequence[Region], labels: list[str], with_coordinates: bool
) -> None:
    fields = ["chrom", "start", "end", "name", "strand"] if with_coordinates else ["name"]
    with table_writer(path, [*fields, *labels]) as write:
        for block in blocks:
            write([[getattr(regions[i], field) for field in fields] for i in block.region], block.values)
