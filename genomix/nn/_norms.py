"""The norms between the model's larger layers.

Their kernels take 16-bit tensors only. In fp32 no product hides their rounding, and stock's is the smaller.
"""

from typing import Any

from torch import Tensor, nn

from genomix.nn._backend import FusedLayer
from genomix.nn._checks import beyond_limits
from genomix.nn._statistics import check_count, running_moments, unsupported_norms, update_running_statistics
from genomix.ops._batch_norm import batch_norm
from genomix.ops._layer_norm import layer_norm


class PooledBatchNorm(FusedLayer):
    """On (batch, channels, length): the mean of each `pool` positions, BatchNorm, and GELU if asked."""

    _uses_tensor_cores = False

    def __init__(self, channels: int, pool: int = 1, *, gelu: bool = False) -> None:
        super().__init__()
        self.pool, self.gelu, self.backend = pool, gelu, "auto"
        self.norm: Any = nn.BatchNorm1d(channels)
        self.activation = nn.GELU() if gelu else nn.Identity()
        self._mark_parts()

    def extra_repr(self) -> str:
        return f"pool={self.pool}, backend={self.backend!r}"

    def _unsupported(self) -> str | None:
        limits = beyond_limits(channels=(self.norm.num_features, 8, 8192), pool=(self.pool, 1, 7))
        return unsupported_norms([self.norm]) or limits

    def forward(self, x: Tensor) -> Tensor:
        norm, (batch, _, length) = self.norm, x.shape
        if length % self.pool:
            raise ValueError(f"the length must be a multiple of {self.pool}, not {length}")
        length //= self.pool
        if x.itemsize > 2 or not self._fuses(x, norm.weight):
            rows = x.mT if self.pool == 1 else x.mT.unflatten(1, (length, self.pool)).mean(2)
            # Only as a matrix does BatchNorm1d keep channels last.
            return self.activation(norm(rows.flatten(0, 1)).unflatten(0, (batch, length)).mT)
        check_count(norm, batch * length, x)
        parameters = [norm.weight, norm.bias, *([] if norm.training else [running_moments(norm)])]
        activation = "Gelu" if self.gelu else "Identity"
        output, moments = batch_norm(x, parameters, self.pool, norm.eps, norm.training, activation)
        if norm.training:
            update_running_statistics([norm], moments, batch * length)
        return output


class LayerNorm(FusedLayer):
    """On (batch, length, channels). It keeps the input's type under autocast, where stock widens it."""

    _uses_tensor_cores = False

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.backend = "auto"
        self.norm = nn.LayerNorm(channels)
        self._mark_parts()

    def _unsupported(self) -> str | None:
        return beyond_limits(channels=(self.norm.normalized_shape[0], 8, 2048))

    def forward(self, x: Tensor) -> Tensor:
        norm = self.norm
        if x.itemsize > 2 or not self._fuses(x.mT, norm.weight):
            return norm(x).to(x.dtype)
        return layer_norm(x, [norm.weight, norm.bias], norm.eps)[0]
