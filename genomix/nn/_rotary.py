"""Rotary positions, which make attention depend on distance alone.

A bias matrix would do so too, but would keep `scaled_dot_product_attention` off its flash kernels.
"""

import torch
from torch import Tensor

from genomix.nn._backend import FusedLayer
from genomix.nn._checks import beyond_limits
from genomix.ops._rotary import rotary

_SLOWEST_ROTATION = 1e-4  # radians a position


def rotations(length: int, head_width: int, like: Tensor) -> Tensor:
    """Cosines and sines, (2, length, head_width / 2), that turn each pair of features by position."""
    dtype = torch.promote_types(like.dtype, torch.float32)
    pairs = head_width // 2
    speeds = torch.pow(_SLOWEST_ROTATION, torch.arange(pairs, device=like.device, dtype=dtype) / pairs)
    angles = torch.arange(length, device=like.device, dtype=dtype).unsqueeze(1) * speeds
    return torch.stack([angles.cos(), angles.sin()])


class Rotary(FusedLayer):
    """Takes (batch, length, channels) with queries, keys and values as thirds, and turns the first two."""

    _uses_tensor_cores = False

    def __init__(self, head_width: int) -> None:
        super().__init__()
        self.head_width, self.backend = head_width, "auto"

    def _unsupported(self) -> str | None:
        return beyond_limits(head_width=(self.head_width, 16, 8192))

    def forward(self, x: Tensor, turns: Tensor) -> Tensor:
        if self._fuses(x.mT, x):
            return rotary(x, [turns])[0]
        turned, values = x.unflatten(2, (3, -1, self.head_width)).split([2, 1], dim=2)
        (first, second), (cos, sin) = turned.chunk(2, dim=-1), turns[:, :, None, None]
        turned = torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)
        return torch.cat([turned.to(x.dtype), values], dim=2).flatten(2)
