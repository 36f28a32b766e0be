"""Windows of sequence with their binned targets, for training and for evaluation."""

import copy
import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from genomix._errors import InputError
from genomix.data import _encoding
from genomix.data._dataset import Batch, BatchedDataset, Schedule
from genomix.data._regions import Region, RegionSet
from genomix.data._targets import Targets
from genomix.data._text import listed
from genomix.data._track import TrackTransform, partner_indices

_log = logging.getLogger(__name__)

_JITTER = 3  # Bases by which a window moves when it cannot move freely.


class _Span(NamedTuple):
    """The whole bins that stand for a region. If not `tiled`, they are one window's output."""

    chrom: str
    start: int
    end: int
    tiled: bool


class _Window(NamedTuple):
    """Output bins from `start` on, of which those that touch `low` to `high` count."""

    chrom: str
    start: int
    low: int
    high: int


class _Windows(BatchedDataset):
    def __init__(self, targets: Targets, window: int, crop: int) -> None:
        self._targets, self._genome, self._bin_size = targets, targets.genome, targets.bin_size
        self._window, self._margin = window, crop * targets.bin_size
        self._width = window - 2 * self._margin  # Bases under the output bins.
        if window % self._bin_size or crop < 0 or self._width <= 0:
            cause = (
                f"a window of {window} bases does not hold whole {self._bin_size} bp bins, less {crop} a side"
            )
            raise InputError(cause)
        self._bin_offsets = np.arange(0, self._width, self._bin_size)
        self._transform: TrackTransform | None = TrackTransform(targets.tracks, self._bin_size)
        self._excluded = RegionSet(())
        self._windows: list[_Window] = []

    def __len__(self) -> int:
        return len(self._windows)

    def _exclude(self, regions: Iterable[Region]) -> None:
        found = ((self._genome.find(region.chrom), region) for region in regions)
        self._excluded = RegionSet(region._replace(chrom=chrom) for chrom, region in found if chrom)

    def _span(self, region: Region, centred: bool = True) -> _Span:
        chrom, size = self._genome.resolve(region.chrom), self._bin_size
        length = region.end - region.start
        if not centred or length > self._window or length == self._genome.lengths[chrom]:
            return _Span(chrom, region.start // size * size, -(-region.end // size) * size, tiled=True)
        start = (region.start + region.end - self._width) // 2
        if not self._targets.per_base:
            start = (start + size // 2) // size * size
        return _Span(chrom, start, start + self._width, tiled=False)

    def _counted_bins(self, window: _Window) -> np.ndarray:
        starts = window.start + self._bin_offsets
        ends = starts + self._bin_size
        inside = (ends > max(window.low, 0)) & (starts < min(window.high, self._genome.lengths[window.chrom]))
        return inside & ~self._excluded.touches(window.chrom, starts, ends)

    def _is_useful(self, window: _Window) -> bool:
        return bool(self._targets.measured(window.chrom).any() and self._counted_bins(window).any())

    def _check_coverage(self, purpose: str) -> None:
        chroms = {window.chrom for window in self._windows}
        measured = np.any([self._targets.measured(chrom) for chrom in chroms], axis=0)
        if chroms and not measured.all():
            names = [track.identifier for track in itertools.compress(self._targets.tracks, ~measured)]
            _log.warning("%s: no data in the regions for %s", listed(names), purpose)

    def _read(self, windows: Sequence[_Window], sequence_shifts: Sequence[int]) -> Batch:
        shape = (len(windows), len(self._targets.tracks), len(self._bin_offsets))
        codes = np.empty((len(windows), self._window), np.uint8)
        values, mask = np.empty(shape, np.float32), np.empty(shape, bool)
        for row, (window, shift) in enumerate(zip(windows, sequence_shifts, strict=True)):
            start = window.start - self._margin + shift
            codes[row] = self._genome.fetch(window.chrom, start, start + self._window)
            values[row] = self._targets.fetch(window.chrom, window.start, bins=shape[2])
            mask[row] = self._targets.measured(window.chrom)[:, None] & self._counted_bins(window)
        values *= mask
        targets = self._transform.forward(values) if self._transform else values
        return {"codes": codes, "targets": targets, "mask": mask}

    def _in_two_halves(self) -> tuple[BatchedDataset, Callable[[Any], Any]]:
        transform = TrackTransform(self._targets.tracks, self._bin_size)
        if not transform.is_same_for(partner_indices(self._targets.tracks)):
            return super()._in_two_halves()  # A flipped window's tracks would get their partners' transforms.
        untransformed = copy.copy(self)
        untransformed._transform = None
        return untransformed, transform.forward


class EvaluationWindows(_Windows):
    """Forward-strand windows whose masks count each bin of the regions once.

    `window` is in bases and `crop` in bins a side. A region longer than the window is tiled; any other gets
    one whole window, centred on it, unless `centred` is false. A batch has `codes` (batch, window), and
    `targets` in the model's units with their `mask` (batch, tracks, bins). Blacklisted bins do not count.
    """

    def __init__(
        self,
        targets: Targets,
        regions: Iterable[Region],
        *,
        window: int,
        crop: int,
        blacklist: Iterable[Region] = (),
        centred: bool = True,
    ) -> None:
        super().__init__(targets, window, crop)
        self._exclude(blacklist)
        reached: dict[str, int] = {}
        for span in sorted(self._span(region, centred) for region in regions):
            # Start at the first of this span's bins that no earlier span has touched.
            repeated = max(0, reached.get(span.chrom, span.start) - span.start)
            low = span.start + -(-repeated // self._bin_size) * self._bin_size
            if low < span.end:
                starts = range(low, span.end, self._width) if span.tiled else [span.start]
                tiles = (_Window(span.chrom, start, low, span.end) for start in starts)
                self._windows += filter(self._is_useful, tiles)
                reached[span.chrom] = span.end
        self._check_coverage("evaluation")

    def _batch(self, numbers: Sequence[int]) -> Batch:
        return self._read([self._windows[number] for number in numbers], [0] * len(numbers))


class TrainingWindows(_Windows):
    """Shuffled, shifted and flipped windows, with arguments and batches as for `EvaluationWindows`.

    The length is one epoch, but any sample number is valid, and a sample depends only on it and the seed.
    `max_shift` limits the shift in bases: by default a window falls anywhere in a tiled region, and within
    3 bases of a shorter region's centre. Bins that evaluating on `held_out` would count never count here.
    """

    def __init__(
        self,
        targets: Targets,
        regions: Iterable[Region],
        *,
        window: int,
        crop: int,
        seed: int = 0,
        max_shift: int | None = None,
        reverse_complement: bool = True,
        blacklist: Iterable[Region] = (),
        held_out: Iterable[Region] = (),
    ) -> None:
        super().__init__(targets, window, crop)
        if max_shift is not None and max_shift < 0:
            raise InputError(f"max_shift {max_shift} is negative")
        present = {track.identifier for track in targets.tracks}
        stranded = [track for track in targets.tracks if track.strand or track.partner]
        unpaired = [track.identifier for track in stranded if track.partner not in present]
        if unpaired and reverse_complement:
            raise InputError(
                f"{listed(unpaired)}: on one strand and without a partner, so flipping would mix the strands",
                remedy="Name the partner in a strand_pair column, or set data.reverse_complement=false",
            )
        self._exclude([*blacklist, *(Region(*self._span(region)[:3]) for region in held_out)])
        self._jitter = _JITTER if max_shift is None else min(_JITTER, max_shift)
        self._partners = partner_indices(targets.tracks) if reverse_complement else None
        self._reaches: list[int] = []
        for span in map(self._span, regions):
            for tile, reach in self._tiles(span, max_shift):
                if self._is_useful(tile):
                    self._windows.append(tile)
                    self._reaches.append(reach)
        if not self._windows:
            raise InputError("no training windows: every region is blacklisted, held out or without data")
        self._check_coverage("training")
        self._schedule = Schedule(len(self._windows), seed)

    def _tiles(self, span: _Span, max_shift: int | None) -> Iterable[tuple[_Window, int]]:
        """Windows at rest, each with how far it may move either way."""
        if not span.tiled:
            reach = min(_JITTER if max_shift is None else max_shift, self._width // 2)
            yield _Window(span.chrom, span.start, span.start - reach, span.end + reach), reach
            return
        # Equal shares, so that every base is as likely to be a window's centre.
        count = -(-(span.end - span.start) // self._width)
        edges = [span.start + (span.end - span.start) * share // count for share in range(count + 1)]
        for left, right in itertools.pairwise(edges):
            reach = (right - left) // 2 if max_shift is None else min((right - left) // 2, max_shift)
            yield _Window(span.chrom, (left + right - self._width) // 2, span.start, span.end), reach

    def _batch(self, numbers: Sequence[int]) -> Batch:
        windows, sequence_shifts, flipped = [], [], []
        for row, number in enumerate(numbers):
            item, fraction, coin = self._schedule.draw(number)
            window = self._windows[item]
            start = window.start + round(fraction * (self._reaches[item] + 0.499))
            shift = 0
            if not self._targets.per_base:
                # The targets keep to their bins, and the sequence alone moves, by a few bases.
                snapped = (start + self._bin_size // 2) // self._bin_size * self._bin_size
                jitter = min(self._jitter, self._bin_size // 2)
                shift, start = int(abs(fraction) * 2**30) % (2 * jitter + 1) - jitter, snapped
            windows.append(window._replace(start=start))
            sequence_shifts.append(shift)
            if coin and self._partners is not None:
                flipped.append(row)
        batch = self._read(windows, sequence_shifts)
        for row in flipped:
            batch["codes"][row] = _encoding.reverse_complement(batch["codes"][row])
            for key in ("targets", "mask"):
                batch[key][row] = batch[key][row, self._partners, ::-1]
        return batch
