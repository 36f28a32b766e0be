"""A layer norm over the last axis of (batch, length, channels).

Parameters are gamma and beta. The backward keeps each position's moments.
"""

import torch
from torch import Tensor

from genomix.kernels._catalog import empty
from genomix.kernels._layout import readable
from genomix.kernels._norm import Normalised, norm_activate, row_moments
from genomix.kernels._norm_backward import Outputs, layer_norm_backward
from genomix.ops._operator import Operator
from genomix.ops._results import Gradients, check_shapes, summed


def _source(x: Tensor, parameters: list[Tensor], moments: Tensor, epsilon: float) -> Normalised:
    check_shapes(parameters, [(x.shape[2],)] * 2)
    gamma, beta = map(readable, parameters)
    return Normalised(readable(x), moments, gamma, beta, epsilon, False, "Identity")


def _describe(x: Tensor, parameters: list[Tensor], save: bool, *_: object) -> list[Tensor]:
    return [x.new_empty(x.shape), x.new_empty((*x.shape[:2], 2), dtype=torch.float32)][: 1 + save]


def _forward(x: Tensor, parameters: list[Tensor], save: bool, epsilon: float) -> list[Tensor]:
    moments = empty(*x.shape[:2], 2)
    source = _source(x, parameters, moments, epsilon)
    row_moments(source.rows, moments)
    return [norm_activate(source, x.dtype), moments][: 1 + save]


def _backward(
    gradient: Tensor,
    x: Tensor,
    parameters: list[Tensor],
    kept: list[Tensor],
    wanted: list[bool],
    epsilon: float,
) -> Gradients:
    source, x_gradient = _source(x, parameters, kept[0], epsilon), empty(*x.shape, dtype=x.dtype)
    outputs = Outputs(input_gradient=x_gradient)
    partials = layer_norm_backward(source, readable(gradient), x.dtype, outputs, parameters=any(wanted[1:]))
    return [x_gradient, *summed(partials, parameters)]


layer_norm = Operator("layer_norm", "float epsilon", _describe, _forward, _backward)
