"""Measured tracks, read once into a memory-mapped cache and binned on demand."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from rich.console import Console
from rich.progress import track as with_progress

from genomix._errors import InputError
from genomix.data._cache import MappedArray, cached, fingerprint
from genomix.data._genome import Genome
from genomix.data._signal import BigWig, Signal, open_signal, split_name
from genomix.data._target_table import TargetRow, read_target_rows
from genomix.data._text import FilePath, listed, shown
from genomix.data._track import Track, reduce_bins

_log = logging.getLogger(__name__)

_CHUNK_BASES = 1 << 21
_FLOAT_BYTES = 4

Sink = Callable[[str, int, np.ndarray], None]  # Takes a chromosome, a start and the values from there on.


@dataclasses.dataclass(frozen=True)
class TrackSummary:
    """What reading one file showed."""

    kind: str
    total: float
    negated: bool
    absent: list[str]  # Chromosomes that the file does not mention.
    absent_is_zero: bool  # A text file has no list of the chromosomes that were measured.


def _chunks(signal: Signal, genome: Genome, size: int) -> Iterator[tuple[str, int, np.ndarray]]:
    for chrom in signal.chroms:
        length = genome.lengths[chrom]
        for start in range(0, length, size):
            yield chrom, start, signal.read(chrom, start, min(start + size, length))


def scan_track(row: TargetRow, genome: Genome, sink: Sink | None = None, step: int = 1) -> TrackSummary:
    """Validate a track's file, and pass its values to `sink` in chunks that start at multiples of `step`."""
    signal, kind = open_signal(row.file, genome, row.settings.get("kind")), row.stated_kind
    size = max(1, _CHUNK_BASES // step) * step
    total, any_negative, any_positive = 0.0, False, False
    for chrom, start, values in _chunks(signal, genome, size):
        if kind == "peaks":
            values = (values != 0).astype(np.float32)
        total += float(values.sum(dtype=np.float64))
        any_negative, any_positive = any_negative or values.min() < 0, any_positive or values.max() > 0
        if sink:
            sink(chrom, start, values)
    if any_negative and any_positive and kind == "counts":
        cause = f"{shown(row.identifier)} is a track of counts, but has both negative and positive values"
        raise InputError(cause, row.file, remedy="Give its kind as signed")
    kind = kind or ("signed" if any_negative and any_positive else "counts")
    negated = bool(any_negative) and kind == "counts"
    if negated and sink:
        for chrom, start, values in _chunks(signal, genome, size):
            sink(chrom, start, abs(values))
    absent = [name for name in genome.names if name not in signal.chroms]
    return TrackSummary(
        kind, abs(total) if negated else total, negated, absent, not isinstance(signal, BigWig)
    )


def describe_tracks(rows: Sequence[TargetRow], summaries: Sequence[TrackSummary]) -> tuple[Track, ...]:
    """The tracks' full descriptions, with one notice for each thing that was inferred about some of them."""
    notices: dict[str, list[str]] = {}
    for row, summary in zip(rows, summaries, strict=True):
        fate = "read as 0 there" if summary.absent_is_zero else "left out of the loss and metrics there"
        for applies, notice in (
            (summary.negated, "no value is positive, so the signs are dropped"),
            (summary.kind == "signed" and "kind" not in row.settings, "has both signs, so taken as signed"),
            (summary.total == 0 and summary.kind != "signed", "every value is 0"),
            (summary.absent, f"no data on {listed(summary.absent)}, so {fate}"),
        ):
            if applies:
                notices.setdefault(notice, []).append(row.identifier)
    for notice, identifiers in notices.items():
        _log.warning("%s: %s", listed(identifiers), notice)
    tracks = {row.identifier: row.track(each.kind) for row, each in zip(rows, summaries, strict=True)}
    for row in rows:
        track = tracks[row.identifier]
        other = tracks.get(track.partner or "", track)
        for setting in ("kind", "sum_stat"):  # Partners trade places when a window is flipped.
            if (own := getattr(track, setting)) != (others := getattr(other, setting)):
                cause = f"{shown(track.identifier)} is {own} but its strand partner is {others}"
                raise row.error(cause, f"Give both the same {setting}")
    return tuple(tracks.values())


def _by_max(row: TargetRow) -> bool:
    return row.stated_kind == "peaks" or row.settings.get("sum_stat") == "max"


def _matched(rows: list[TargetRow], tracks: Sequence[Track]) -> list[TargetRow]:
    by_identifier = {row.identifier: row for row in rows}
    matched = []
    for track in tracks:
        if row := by_identifier.pop(track.identifier, None):
            settings = dataclasses.asdict(track)
            del settings["identifier"]
            matched.append(dataclasses.replace(row, settings=settings))
    if not matched:
        cause = f"none of {listed(list(by_identifier))} is a track of the model"
        raise InputError(
            cause, rows[0].table, remedy=f"It has {listed([track.identifier for track in tracks])}"
        )
    if by_identifier:
        _log.warning("Skipped %s, which the model does not predict", listed(list(by_identifier)))
    return matched


class Targets:
    """Measured tracks on a genome, from a target table, one file, or a list of files.

    Values are cached for every base if that takes at most `per_base_gb` of disk, and for every bin otherwise.
    Given a model's `tracks`, only rows with their identifiers are read, and they take the model's transforms.
    `tracks` describes what was read, and `chroms` names the chromosomes on which some track has data.
    """

    def __init__(
        self,
        source: FilePath | Sequence[FilePath],
        genome: Genome,
        bin_size: int,
        *,
        tracks: Sequence[Track] | None = None,
        per_base_gb: float = 8.0,
    ) -> None:
        if bin_size < 1:
            raise InputError(f"bin size {bin_size} is not positive")
        rows = read_target_rows(source, pair=tracks is None)
        rows = rows if tracks is None else _matched(rows, tracks)
        self.genome, self.bin_size = genome, bin_size
        per_base_bytes = _FLOAT_BYTES * len(rows) * sum(genome.lengths.values())
        self._step = 1 if per_base_bytes <= per_base_gb * 1e9 else bin_size  # Bases per cached value.
        sizes = [-(-length // self._step) for length in genome.lengths.values()]
        self._places = {
            name: (end - size, size)
            for name, size, end in zip(genome.names, sizes, itertools.accumulate(sizes), strict=True)
        }
        width = sum(sizes)

        # Of a row's settings only these shape the cache, so a new scale or clip reuses it.
        files = [
            (
                fingerprint(row.file),
                split_name(row.file)[1],
                row.settings.get("kind"),
                self._step > 1 and _by_max(row),
            )
            for row in rows
        ]
        key = (genome.lengths, self._step, files)
        write = functools.partial(self._write, rows, width)
        entry, description = cached("targets", key, write, _FLOAT_BYTES * len(rows) * width)
        self._values = MappedArray(entry, np.float32, (len(rows), width))

        summaries = [TrackSummary(**summary) for summary in description["tracks"]]
        self.tracks = describe_tracks(rows, summaries)
        self._measured = {name: np.ones(len(rows), bool) for name in genome.names}
        for index, summary in enumerate(summaries):
            for name in () if summary.absent_is_zero else summary.absent:
                self._measured[name][index] = False
        self.chroms = tuple(name for name in genome.names if self._measured[name].any())
        self._maxima = [index for index, track in enumerate(self.tracks) if track.sum_stat == "max"]
        divisors = [[bin_size if track.sum_stat == "mean" else 1] for track in self.tracks]
        self._divisors = np.array(divisors, np.float32)

    def _write(self, rows: list[TargetRow], width: int, file: BinaryIO) -> dict[str, Any]:
        """One track after another, so that memory does not grow with their number."""
        by_max = [_by_max(row) for row in rows]

        def store(index: int, chrom: str, start: int, values: np.ndarray) -> None:
            if not values.any():
                return  # A hole in the file reads as zeros.
            if self._step > 1:
                padded = np.pad(values, (0, -len(values) % self._step))
                values = reduce_bins(padded, self._step, by_max[index])
            file.seek(_FLOAT_BYTES * (index * width + self._places[chrom][0] + start // self._step))
            file.write(values.data)

        _log.info(
            "Caching %d tracks %s", len(rows), "per base" if self._step == 1 else f"in {self._step} bp bins"
        )
        console = Console(stderr=True)
        shown_rows = with_progress(
            rows, "Caching", console=console, transient=True, disable=not console.is_terminal
        )
        summaries = [
            dataclasses.asdict(scan_track(row, self.genome, functools.partial(store, index), self._step))
            for index, row in enumerate(shown_rows)
        ]
        file.seek(_FLOAT_BYTES * len(rows) * width)
        return {"tracks": summaries}

    @property
    def per_base(self) -> bool:
        """Whether bins can start at any base, and not only at multiples of `bin_size`."""
        return self._step == 1

    def measured(self, chrom: str) -> np.ndarray:
        """Whether each track has data on a chromosome."""
        return self._measured[self.genome.resolve(chrom)].copy()

    def fetch(self, chrom: str, start: int, *, bins: int) -> np.ndarray:
        """`(tracks, bins)` values in original units from `start` on, with 0 beyond the ends."""
        if start % self._step:
            raise ValueError(f"these targets are cached in bins, so start must be a multiple of {self._step}")
        offset, size = self._places[self.genome.resolve(chrom)]
        per_bin = self.bin_size // self._step
        first = start // self._step
        last = first + bins * per_bin
        low, high = min(max(first, 0), size), min(max(last, 0), size)
        values = self._values.values[:, offset + low : offset + high]
        if high - low < last - first:
            before = min(max(-first, 0), last - first)
            values = np.pad(values, ((0, 0), (before, last - first - before - (high - low))))
        binned = reduce_bins(values, per_bin, by_max=False) / self._divisors
        if self._maxima:
            binned[self._maxima] = reduce_bins(values[self._maxima], per_bin, by_max=True)
        return binned
