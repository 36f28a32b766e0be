"""Which bases drive a prediction: saturation mutagenesis and gradients."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from genomix._errors import InputError
from genomix.data import Genome, Region, one_hot
from genomix.data._encoding import N
from genomix.data._genome import as_genome
from genomix.data._text import FilePath, shown
from genomix.inference._incremental import Substitutions, is_incremental
from genomix.inference._inputs import Regions, as_region, as_regions, warn_of_short_records
from genomix.inference._readout import TrackSum
from genomix.inference._runner import Runner
from genomix.inference._tiling import bins_of, centred, check_fit, context_bins
from genomix.models import SequenceModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BACKWARD_COST = 8  # Backward keeps about this many times the largest activation.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Explanation:
    """How the sum of `tracks` over `target`, which is `total` for the genome as it is, depends on `region`.

    `sequence` is the region in one-hot, (4, length). `effects[base, position]` is the change in that sum when
    the position holds that base: measured by `ism`, and estimated to first order by `gradient`. `prediction`
    is (tracks, bins) for the model's whole output, which covers `span`. A label model has no span, and its
    prediction is (labels, 1).
    """

    region: Region
    target: Region
    span: Region | None
    tracks: tuple[str, ...]
    total: float
    sequence: np.ndarray
    effects: np.ndarray
    prediction: np.ndarray

    @property
    def attributions(self) -> np.ndarray:
        """TF-MoDISco's hypothetical scores: each effect less the mean of the four at its position."""
        return self.effects - self.effects.mean(0)

    def figure(self) -> "Figure":
        """The predicted tracks, a logo of the attributions and a heat map of the effects, in matplotlib."""
        from genomix.inference._figure import draw  # matplotlib is slow to import.

        return draw(self)


def explain(
    model: SequenceModel,
    fasta: Genome | FilePath,
    regions: Regions,
    *,
    tracks: str | Sequence[str] | None = None,
    target: str | Region | None = None,
    method: str = "ism",
    precision: str | None = None,
    batch_size: int | None = None,
    progress: bool = False,
) -> Iterator[Explanation]:
    """One explanation for each region in turn, of `tracks` summed over the bins that `target` touches.

    `regions` takes the forms that `predict` does. `target` is by default each region itself. `method` is
    `ism` (saturation mutagenesis) or `gradient`.
    """
    runner = Runner(model, precision, batch_size, progress, differences=method == "ism")
    return iter(Explainer(runner, fasta, regions, tracks=tracks, target=target, method=method))


class _Window(NamedTuple):
    """One region's input: `length` bases from `start`, with the target in `bins` of the output."""

    region: Region
    target: Region
    span: Region | None
    start: int
    length: int
    bins: slice

    @property
    def bases(self) -> slice:
        return slice(self.region.start - self.start, self.region.end - self.start)


def _place_window(model: SequenceModel, region: Region, target: Region) -> _Window:
    """A window on the grid of bins, as near to centred on both as holding them allows."""
    metadata = model.metadata
    size, crop = metadata.bin_size, metadata.crop
    if metadata.pooled:
        start = region.start - (metadata.window - (region.end - region.start)) // 2
        return _Window(region, region, None, start, metadata.window, slice(None))
    edited, summed, margin = bins_of(region, size), bins_of(target, size), context_bins(model)
    first, last = min(edited.start, summed.start - margin), max(edited.stop, summed.stop + margin)
    count = metadata.window // size
    if model.reach is not None and region.chrom == target.chrom:
        near = edited.start < summed.stop + margin and summed.start - margin < edited.stop
        count = max(count, last - first) if near else count
    if region.chrom != target.chrom or last - first > count:
        what = shown(str(region)) + ("" if target is region else f" with {shown(str(target))}")
        raise InputError(
            f"{what} does not fit the model's window: {metadata.window:,} bases, "
            f"of which the middle {metadata.bins * size:,} are predicted",
            remedy="Give a shorter region, or a target nearer to it",
        )
    middle = min(edited.start, summed.start) + max(edited.stop, summed.stop)
    origin = min(max((middle - count) // 2, last - count), first)
    return _Window(
        region,
        Region(target.chrom, summed.start * size, summed.stop * size),
        Region(region.chrom, (origin + crop) * size, (origin + count - crop) * size),
        origin * size,
        count * size,
        slice(summed.start - origin - crop, summed.stop - origin - crop),
    )


class Explainer:
    """Checks every region at once, and explains them as it is iterated."""

    def __init__(
        self,
        runner: Runner,
        fasta: Genome | FilePath,
        regions: Regions,
        *,
        tracks: str | Sequence[str] | None = None,
        target: str | Region | None = None,
        method: str = "ism",
    ) -> None:
        if method not in ("ism", "gradient"):
            raise InputError(f"unknown method {shown(method)}", remedy="Use ism or gradient")
        self.runner, self.model, self.method = runner, runner.model, method
        self.summed = TrackSum(self.model, tracks=tracks)
        self.readout, self.genome = self.summed._readout, as_genome(fasta)
        self.regions = as_regions(regions, self.genome)
        if self.model.metadata.pooled:
            if target is not None:
                raise InputError("a label model has no bins to aim at", remedy="Leave out the target")
            check_fit(self.genome, self.regions, self.model.metadata.window)
        aim = None if target is None else as_region(target, self.genome)
        self.windows = [_place_window(self.model, region, aim or region) for region in self.regions]
        warn_of_short_records((region.chrom for region in self.regions), self.genome, self.model.metadata)

    def __iter__(self) -> Iterator[Explanation]:
        runner, tracks = self.runner, tuple(track.identifier for track in self.readout.tracks)
        launched = map(self._mutagenesis, self.windows) if self.method == "ism" else self._gradients()
        with runner.progress("regions", len(self.windows)) as advance:
            for (window, codes), packed in runner.download(launched):
                sequence = one_hot(codes[window.bases]).numpy()
                effects, prediction = np.split(packed, [sequence.size])
                prediction = prediction.reshape(len(tracks), -1)
                total = float(prediction[:, window.bins].sum(dtype=np.float64))
                yield Explanation(
                    region=window.region,
                    target=window.target,
                    span=window.span,
                    tracks=tracks,
                    total=total,
                    sequence=sequence,
                    effects=effects.reshape(sequence.shape),
                    prediction=prediction,
                )
                advance(1)

    def _codes(self, window: _Window) -> np.ndarray:
        if self.model.metadata.pooled:
            return centred(self.genome, window.region, window.length)
        return self.genome.fetch(window.region.chrom, window.start, window.start + window.length)

    def _total(self, values: Tensor, window: _Window) -> Tensor:
        self.summed.bins = window.bins
        return self.summed._total(values).squeeze(1)

    def _mutagenesis(self, window: _Window) -> tuple[tuple[_Window, np.ndarray], Tensor]:
        """The effects, flat, followed by the prediction."""
        runner, codes, first = self.runner, self._codes(window), window.bases.start
        present = codes[window.bases]
        bases, positions = np.nonzero(np.arange(N)[:, None] != present)
        limit = runner.batch_size(
            window.length, len(self.readout.tracks), incremental=is_incremental(self.model)
        )
        count = -(-len(bases) // max(1, limit - 1))
        with runner.computing():
            substitute = Substitutions(self.readout, runner.one_hot(codes[None]))
            effects = torch.zeros(N * len(present), device=runner.device)
            for base, position in zip(
                np.array_split(bases, count), np.array_split(positions, count), strict=True
            ):
                # Each batch leads with an edit that changes nothing, so that both sides round alike.
                base, position = np.r_[present[position[0]], base], np.r_[position[0], position]
                table = np.stack([np.zeros_like(position), first + position, base * len(present) + position])
                reference, start, place = runner.upload(table)
                values = substitute(reference, start, runner.one_hot(base[:, None]))
                effects[place[1:]] = self._total(values[1:] - values[0], window).float()
        return (window, codes), torch.cat([effects, values[0].flatten().float()])

    def _gradients(self) -> Iterator[tuple[tuple[_Window, np.ndarray], Tensor]]:
        runner = self.runner
        for length, alike in itertools.groupby(self.windows, key=lambda window: window.length):
            size = runner.batch_size(length * _BACKWARD_COST, len(self.readout.tracks))
            while windows := list(itertools.islice(alike, size)):
                codes = np.stack([self._codes(window) for window in windows])
                with runner.computing(gradients=True):
                    x = runner.one_hot(codes).requires_grad_()
                    values = self.readout(x)
                    totals = [self._total(v, w) for v, w in zip(values.split(1), windows, strict=True)]
                (gradient,) = torch.autograd.grad(totals, x)
                gradient = gradient.float()
                effects = gradient - (gradient * x.detach()).sum(1, keepdim=True)
                for i, window in enumerate(windows):
                    parts = [effects[i, :, window.bases].flatten(), values[i].detach().flatten().float()]
                    yield (window, codes[i]), torch.cat(parts)
