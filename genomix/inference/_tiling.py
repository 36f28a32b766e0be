"""Predictions for regions of any length, streamed as blocks of rows."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from genomix._errors import InputError
from genomix.data import Genome, Region
from genomix.data._encoding import N, reverse_complement
from genomix.data._text import shown
from genomix.inference._inputs import warn_of_short_records
from genomix.inference._runner import Runner
from genomix.inference._shard import WHOLE, Shard, batches
from genomix.models import SequenceModel

_TILE_IN_MARGINS = 16  # So that context is an eighth of a default tile's work.


class Block(NamedTuple):
    """One row for each bin, or for each region under a label model. `region` indexes the run's regions."""

    region: np.ndarray
    start: np.ndarray
    end: np.ndarray
    values: np.ndarray  # (rows, channels)


@dataclasses.dataclass
class _Tile:
    chrom: str
    first_bin: int
    pieces: list[tuple[int, int, int]]  # A region's index, and its first and past-the-last bins in this tile.


def context_bins(model: SequenceModel) -> int:
    """The bins of input needed on each side of the bins that are wanted."""
    metadata = model.metadata
    return max(metadata.crop, -(-(model.reach or 0) // metadata.bin_size))


def bins_of(region: Region, bin_size: int) -> range:
    """The bins that a region touches. Bins start at a record's base 0."""
    return range(region.start // bin_size, -(-region.end // bin_size))


def centred(genome: Genome, region: Region, window: int) -> np.ndarray:
    """A label model's input: the region's own strand in the middle of N, as in training."""
    codes = genome.fetch(region.chrom, region.start, region.end)
    padded, left = np.full(window, N, np.uint8), (window - len(codes)) // 2
    padded[left : left + len(codes)] = reverse_complement(codes) if region.strand == "-" else codes
    return padded


def check_fit(genome: Genome, regions: Sequence[Region], window: int) -> None:
    for region in regions:
        if region.end - region.start > window:
            raise InputError(
                f"{shown(str(region))} is longer than the label model's window of {window:,} bases",
                genome.path,
                remedy="Give shorter records or regions, or train with a larger model.window",
            )


class _Tiling:
    """Covers regions with tiles, each of which yields `step` bins."""

    def __init__(
        self, model: SequenceModel, genome: Genome, regions: Sequence[Region], tile_size: int | None
    ) -> None:
        metadata = model.metadata
        self.genome, self.regions, self.bin_size = genome, regions, metadata.bin_size
        self.margin, self.step = context_bins(model), metadata.bins
        self.surplus = self.margin - metadata.crop
        # Where the tile matters, every run shares one grid, so that a bin has one value whoever asks.
        self.on_grid = model.reach is None
        if tile_size is not None:
            self.step = -(-tile_size // self.bin_size)
        elif not self.on_grid:
            self.step = max(self.step, _TILE_IN_MARGINS * self.margin)
        if not self.on_grid:
            self.step = min(self.step, max(len(bins_of(region, self.bin_size)) for region in regions))
        self.length = (self.step + 2 * self.margin) * self.bin_size

    def __iter__(self) -> Iterator[_Tile]:
        tile = None
        for index, region in enumerate(self.regions):
            bins = bins_of(region, self.bin_size)
            origin = bins.start - bins.start % self.step if self.on_grid else bins.start
            for first in range(origin, bins.stop, self.step):
                if tile is None or (tile.chrom, tile.first_bin) != (region.chrom, first):
                    if tile is not None:
                        yield tile
                    tile = _Tile(region.chrom, first, [])
                tile.pieces.append((index, max(first, bins.start), min(first + self.step, bins.stop)))
        if tile is not None:
            yield tile

    def codes(self, tile: _Tile) -> np.ndarray:
        start = (tile.first_bin - self.margin) * self.bin_size
        return self.genome.fetch(tile.chrom, start, start + self.length)

    def rows(self, tiles: list[_Tile], kept: range) -> np.ndarray:
        """For each wanted bin: its region, start and end, and its tile and bin in the batch's output."""
        pieces = [
            (*piece, place, tiles[place].first_bin, self.genome.lengths[tiles[place].chrom])
            for place in kept
            for piece in tiles[place].pieces
        ]
        table = np.array(pieces, np.int64)
        counts = table[:, 2] - table[:, 1]
        region, first, _, place, origin, record_length = np.repeat(table, counts, axis=0).T
        bins = first + np.arange(len(first)) - np.repeat(counts.cumsum() - counts, counts)
        start = bins * self.bin_size
        end = np.minimum(start + self.bin_size, record_length)
        return np.stack([region, start, end, place, bins - origin + self.surplus])


class _WholeRegions:
    """A label model's counterpart of `_Tiling`: one input and one row for each region."""

    def __init__(self, model: SequenceModel, genome: Genome, regions: Sequence[Region]) -> None:
        self.genome, self.regions, self.length = genome, regions, model.metadata.window
        check_fit(genome, regions, self.length)

    def __iter__(self) -> Iterator[_Tile]:
        for index, region in enumerate(self.regions):
            yield _Tile(region.chrom, 0, [(index, region.start, region.end)])

    def codes(self, tile: _Tile) -> np.ndarray:
        return centred(self.genome, self.regions[tile.pieces[0][0]], self.length)

    def rows(self, tiles: list[_Tile], kept: range) -> np.ndarray:
        return np.array([(*tiles[place].pieces[0], place, 0) for place in kept], np.int64).T


def tiled(
    runner: Runner,
    function: Callable[[Tensor], Tensor],
    channels: int,
    genome: Genome,
    regions: Sequence[Region],
    tile_size: int | None = None,
    shard: Shard = WHOLE,
) -> Iterator[Block]:
    """Apply `function`, from one-hot DNA to (batch, channels, the model's bins), along the regions."""
    model = runner.model
    if tile_size is not None and model.reach is None:
        raise InputError(
            f"this model must see the window of {model.metadata.window:,} bases that it was trained on",
            remedy="Give a tile size only for a track model without attention",
        )
    if tile_size is not None and tile_size < 1:
        raise InputError(f"the tile size must be at least 1, not {tile_size}")
    pooled = model.metadata.pooled
    plan = _WholeRegions(model, genome, regions) if pooled else _Tiling(model, genome, regions, tile_size)
    warn_of_short_records((region.chrom for region in regions), genome, model.metadata)
    share = shard.share(sum(1 for _ in plan))

    def launched() -> Iterator[tuple[tuple[np.ndarray, int], Tensor]]:
        for tiles, kept in batches(plan, runner.batch_size(plan.length, channels), share):
            rows = plan.rows(tiles, kept)
            with runner.computing():
                values = function(runner.one_hot(np.stack([plan.codes(tile) for tile in tiles])))
                places, bins = runner.upload(rows[3:])
                wanted = values[places, :, bins]
            yield (rows[:3], len(kept)), wanted

    def blocks() -> Iterator[Block]:
        with runner.progress("sequences" if pooled else "tiles", len(share)) as advance:
            for ((region, start, end), done), values in runner.download(launched()):
                yield Block(region, start, end, values)
                advance(done)

    return blocks()
