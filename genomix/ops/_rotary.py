"""Rotary positions for the queries and keys, the first two thirds of (batch, length, channels).

The one parameter is constant: the cosines and sines, (2, length, half a head), in fp32.
"""

import torch
from torch import Tensor

from genomix.kernels._layout import readable
from genomix.kernels._rotate import rotate
from genomix.ops._operator import Operator
from genomix.ops._results import Gradients


def _turned(x: Tensor, turns: Tensor, back: bool) -> Tensor:
    _, length, channels = x.shape
    if turns.dtype != torch.float32 or turns.shape[:2] != (2, length) or channels % (6 * turns.shape[2]):
        raise RuntimeError(f"{turns.dtype} rotations {tuple(turns.shape)} do not fit {tuple(x.shape)}")
    return rotate(readable(x), readable(turns), channels // 3 * 2, back=back)


def _describe(x: Tensor, *_: object) -> list[Tensor]:
    return [x.new_empty(x.shape)]


def _forward(x: Tensor, parameters: list[Tensor], save: bool) -> list[Tensor]:
    return [_turned(x, parameters[0], back=False)]


def _backward(gradient: Tensor, x: Tensor, parameters: list[Tensor], *_: object) -> Gradients:
    return [_turned(gradient, parameters[0], back=True), None]


rotary = Operator("rotary", "", _describe, _forward, _backward)
