"""Per-track figures from running sums, so that memory is flat and processes combine by addition."""

import dataclasses
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from genomix.data._table import table_line
from genomix.data._track import TrackTransform
from genomix.models import Metadata

# Precision and recall are taken at thresholds this far apart in the logit, from -16 to 16.
_LOGIT_STEP = 1 / 256
_THRESHOLDS = 8192
_FIGURES = ("pearson_r", "log1p_r", "rmse", "auprc")
_HEADLINES = ("auprc", "log1p_r", "pearson_r")  # The first that a track has goes into the score.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scores:
    """`tracks` maps each identifier to its `n` (bins or sequences scored) and the figures that suit its kind.

    `score` is the mean over tracks of `log1p_r` for counts, `pearson_r` for signed values and `auprc` for
    peaks and classes. A figure that is undefined, such as r for a constant track, is NaN and left out of it.
    """

    tracks: dict[str, dict[str, float]]

    @property
    def score(self) -> float:
        return _mean([next(row[name] for name in _HEADLINES if name in row) for row in self.tracks.values()])

    def table(self) -> str:
        """Tab-separated text, with a last row of means if there are several tracks."""
        rows = list(self.tracks.items())
        columns = [name for name in _FIGURES if any(name in figures for _, figures in rows)]
        if len(rows) > 1:
            means = {name: _mean([row.get(name, math.nan) for _, row in rows]) for name in columns}
            rows.append(("(mean)", {"n": sum(row["n"] for _, row in rows), **means}))
        lines = [table_line(["track", "n", *columns])]
        for track, row in rows:
            values = [row.get(name, math.nan) for name in columns]
            numbers = ["NA" if math.isnan(value) else f"{value:.4f}" for value in values]
            lines.append("\t".join([table_line([track, int(row["n"])]), *numbers]))
        return "\n".join(lines) + "\n"


class Tally:
    """Adds up batches of (batch, tracks, bins) in the model's units, without waiting for the device."""

    def __init__(self, metadata: Metadata, device: torch.device) -> None:
        self._tracks = metadata.tracks
        self._transform = TrackTransform(self._tracks, metadata.bin_size)
        self._has_counts = any(track.kind == "counts" for track in self._tracks)
        peaks = [index for index, track in enumerate(self._tracks) if track.kind == "peaks"]
        self._peaks = torch.tensor(peaks, dtype=torch.long, device=device)
        self._moments = torch.zeros(2, 7, len(self._tracks), dtype=torch.float64, device=device)
        self._histogram = torch.zeros(len(peaks), 2 * _THRESHOLDS, dtype=torch.long, device=device)
        self._loss = torch.zeros((), dtype=torch.float64, device=device)

    @property
    def sums(self) -> list[Tensor]:
        return [sums for sums in (self._moments, self._histogram, self._loss) if sums.numel()]

    def add(self, outputs: Tensor, targets: Tensor, mask: Tensor, loss: Tensor) -> None:
        x, y = outputs.double(), targets.double()
        self._loss += loss.sum(dtype=torch.float64)
        self._moments[0] += _moments(x, y, mask)
        if self._has_counts:
            logs = [self._transform.inverse(values).clamp(min=0).log1p() for values in (x, y)]
            self._moments[1] += _moments(logs[0], logs[1], mask)
        if len(self._peaks):
            x, y, mask = (values[:, self._peaks].transpose(0, 1).flatten(1) for values in (x, y, mask))
            level = (x.logit().nan_to_num() / _LOGIT_STEP + _THRESHOLDS // 2).clamp(0, _THRESHOLDS - 1)
            self._histogram.scatter_add_(1, level.long() + _THRESHOLDS * (y > 0.5), mask.long())

    def scores(self) -> Scores:
        plain, logged = self._moments.cpu()
        counts, errors = plain[0].tolist(), (plain[6] / plain[0]).sqrt().tolist()
        pearson, log1p = _pearson(plain).tolist(), _pearson(logged).tolist()
        precisions = iter(_average_precision(self._histogram.cpu()).tolist())
        rows: dict[str, dict[str, float]] = {}
        for index, track in enumerate(self._tracks):
            row = rows[track.identifier] = {"n": int(counts[index]), "pearson_r": pearson[index]}
            if track.kind == "counts":
                row["log1p_r"] = log1p[index]
            if track.kind == "peaks":
                row["auprc"] = next(precisions)
            else:
                row["rmse"] = errors[index]
        return Scores(tracks=rows)

    def mean_loss(self) -> float:
        return (self._loss / self._moments[0, 0].sum().clamp(min=1)).item()


def _moments(x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    x, y = x * mask, y * mask
    terms = (mask, x, y, x * x, y * y, x * y, (x - y).square())
    return torch.stack([term.sum((0, 2), dtype=torch.float64) for term in terms])


def _pearson(moments: Tensor) -> Tensor:
    n, x, y, xx, yy, xy, _ = moments
    spread_x, spread_y = xx - x * x / n, yy - y * y / n
    varies = (spread_x > 1e-13 * xx) & (spread_y > 1e-13 * yy)  # Less than that is rounding.
    return torch.where(varies, (xy - x * y / n) / (spread_x * spread_y).sqrt(), math.nan)


def _average_precision(histogram: Tensor) -> Tensor:
    negatives, positives = histogram.unflatten(1, (2, _THRESHOLDS)).flip(-1).double().unbind(1)
    precision = positives.cumsum(1) / (positives + negatives).cumsum(1).clamp(min=1)
    return (precision * positives).sum(1) / positives.sum(1)


def _mean(values: Sequence[float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    return sum(defined) / len(defined) if defined else math.nan
