"""What a track's numbers mean, and the way between its original units and a model's."""

import dataclasses
import math
import sys
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from genomix._errors import InputError
from genomix.data._text import shown

Values = TypeVar("Values", bound=Any)  # A numpy array or a torch tensor.

KINDS = ("counts", "signed", "peaks")
_EXPONENTS = {"sum": 1.0, "mean": 1.0, "max": 1.0, "sum_sqrt": 0.5, "sum_exp75": 0.75}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Track:
    """One output of a model. `Track(**dataclasses.asdict(track))` survives JSON.

    `partner` is the identifier of the track that measures the other strand, and `strand` is `+` or `-` where
    that is known. `kind` is `counts` (never negative), `signed`, or `peaks` (1 in a bin that a peak touches).
    """

    identifier: str = dataclasses.field(kw_only=False)
    description: str = ""
    kind: str = "counts"
    sum_stat: str = "sum"
    scale: float = 1.0
    clip: float | None = None
    clip_soft: float | None = None
    partner: str | None = None
    strand: str | None = None

    def __post_init__(self) -> None:
        if not self.identifier:
            raise InputError("empty identifier")
        for field, choices in (("kind", KINDS), ("sum_stat", tuple(_EXPONENTS))):
            if (value := getattr(self, field)) not in choices:
                raise InputError(f"unknown {field} {shown(value)}", remedy=f"Use one of {', '.join(choices)}")
        if self.strand not in ("+", "-", None):
            raise InputError(f"unknown strand {shown(str(self.strand))}", remedy="Use + or -")
        for field in ("scale", "clip", "clip_soft"):
            if (value := getattr(self, field)) is not None and not 0 < value < math.inf:
                raise InputError(f"{field} is {value:g}", remedy="It must be a finite number above 0")


def partner_indices(tracks: Sequence[Track]) -> list[int]:
    """The order in which tracks appear on the other strand. An unstranded track keeps its place."""
    index = {track.identifier: i for i, track in enumerate(tracks)}
    return [index[track.partner or track.identifier] for track in tracks]


def reduce_bins(values: np.ndarray, bin_size: int, by_max: bool) -> np.ndarray:
    """`(..., bins * bin_size)` per-base values to each bin's maximum or sum."""
    bins = values.reshape(*values.shape[:-1], -1, bin_size)
    # einsum is several times faster than sum over a short last axis.
    return bins.max(-1) if by_max else np.einsum("...i->...", bins)


class TrackTransform:
    """The tracks' transforms, applied at once to `(..., tracks, bins)` numpy arrays or torch tensors.

    A bin's original value is the sum, mean or maximum of its bases, as `sum_stat` says. Negative values are
    treated as the mirror image of positive ones.
    """

    def __init__(self, tracks: Sequence[Track], bin_size: int) -> None:
        rows = [
            (
                track.scale,
                _EXPONENTS[track.sum_stat],
                track.clip_soft or math.inf,
                track.clip or math.inf,
                bin_size if track.sum_stat.startswith("sum") else 1,
            )
            for track in tracks
        ]
        self._table = np.array(rows, np.float64).T[:, :, None]
        self._has_roots = any(_EXPONENTS[track.sum_stat] != 1 for track in tracks)
        self._has_soft_clips = any(track.clip_soft for track in tracks)
        self._placed: dict[Any, Any] = {}

    def is_same_for(self, order: Sequence[int]) -> bool:
        """Whether putting the tracks in that order leaves each place with the transform that it had."""
        return np.array_equal(self._table[:, list(order)], self._table)

    def _prepared(self, values: Any) -> tuple[Any, Any, Any]:
        """The array library, the values in at least 32 bits, and the table in their type on their device."""
        if isinstance(values, np.ndarray):
            values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
            return np, values, self._table.astype(values.dtype)
        torch = sys.modules["torch"]
        values = values.to(torch.promote_types(values.dtype, torch.float32))
        if (place := (values.device, values.dtype)) not in self._placed:
            with torch.inference_mode(False):  # Or a later call could not take gradients.
                self._placed[place] = torch.tensor(self._table, dtype=values.dtype, device=values.device)
        return torch, values, self._placed[place]

    def forward(self, values: Values) -> Values:
        """Original units to the model's: scale, root, soft clip, clip."""
        library, values, (scale, exponent, soft, clip, _) = self._prepared(values)
        size = self._power(library, abs(values) * scale, exponent)
        if self._has_soft_clips:
            size = library.minimum(size, soft) + (library.sqrt((size - soft).clip(min=0) + 1) - 1)
        return library.copysign(library.minimum(size, clip), values)

    def inverse(self, values: Values) -> Values:
        """The model's units to original ones. A hard clip cannot be undone."""
        library, values, (scale, exponent, soft, _, _) = self._prepared(values)
        sign = library.where(values < 0, -scale, scale)  # Unlike abs, keeps the gradient at 0.
        size = library.where(values < 0, -values, values)
        if self._has_soft_clips:
            excess = (size - soft).clip(min=0)
            size = size + excess * (excess + 1)
        return self._power(library, size, 1 / exponent) / sign

    def per_base(self, values: Values) -> Values:
        """Original units with sums divided by the bin width, to compare with a measured track."""
        _, values, (*_, width) = self._prepared(values)
        return values / width

    def _power(self, library: Any, size: Any, exponent: Any) -> Any:
        """`(1 + size) ** exponent - 1`, accurate for small sizes too."""
        if not self._has_roots:
            return size
        return library.where(exponent == 1, size, library.expm1(exponent * library.log1p(size)))
