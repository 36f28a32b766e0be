"""Layers that between them take every route through the operators."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from genomix.nn import Conv1d, DenseBlock, DepthwiseSeparableBlock, DilatedResidualTower, GemvFold

LENGTH = 24


class Case(NamedTuple):
    build: Callable[[int], nn.Module]  # given the length
    channels: int
    channel_axis: int = 1

    def layer(self, length=LENGTH, backend="fused"):
        layer = self.build(length)
        layer.backend = backend
        return layer

    def input(self, batch=2, length=LENGTH, dtype=torch.float32, layout="last"):
        shape = [batch, length]
        shape.insert(self.channel_axis, self.channels)
        if layout == "strided":
            return torch.zeros([2 * size + 1 for size in shape], dtype=dtype)[1::2, 1::2, 1::2]
        if layout == "last":
            return torch.zeros(shape[0], shape[2], shape[1], dtype=dtype).mT
        return torch.zeros(shape, dtype=dtype)


def learnt_fold(_):
    return GemvFold(64, 10, reduction=nn.Parameter(torch.ones(10)))


CASES = {
    "window tower": Case(lambda length: DilatedResidualTower(64, length, 3, 2), 64),
    "channel tower": Case(
        lambda _: DilatedResidualTower(40, None, 5, 1, norm="channel", residual="layer"), 40
    ),
    "block on chip": Case(lambda _: DepthwiseSeparableBlock(128, 256, 9), 128),
    "block through memory": Case(lambda _: DepthwiseSeparableBlock(24, 48, 15), 24),
    "conv": Case(lambda _: Conv1d(64, 32, 3, padding=1, activation="gelu"), 64),
    "padded conv": Case(lambda _: Conv1d(4, 13, 4, stride=3, dilation=2, padding=5, bias=False), 4),
    "dense": Case(lambda _: DenseBlock(32, 2, 32, dilation=[1, 2]), 32),
    "dense in evaluation": Case(lambda _: DenseBlock(16, 2, 8).eval(), 16),
    "fold": Case(lambda _: GemvFold(64, 10, bias=False, reduction="mean"), 64, 2),
    "learnt fold": Case(learnt_fold, 64, 2),
}


def step(layer, x):
    """A forward and a backward pass; gives the output and x's gradient."""
    x = x.detach().requires_grad_()
    output = layer(x)
    output.backward(torch.empty_like(output))
    return output, x.grad
