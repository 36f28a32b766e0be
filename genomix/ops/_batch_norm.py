"""Mean pooling, a batch norm and an activation. The pooled tensor is never stored.

Parameters are gamma and beta, then the (channels, 2) means and variances unless they are `measured` from the
batch. The backward keeps the moments that were used.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from genomix.kernels._catalog import empty
from genomix.kernels._layout import readable, to_rows
from genomix.kernels._norm import Normalised, fold_batch_norm, norm_activate
from genomix.kernels._norm_backward import Outputs, batch_norm_backward
from genomix.ops._operator import Operator
from genomix.ops._results import Gradients, check_shapes, empty_in_layout_of, summed


class _Settings(NamedTuple):
    pool: int
    epsilon: float
    measured: bool
    activation: str

    def normalised(self, rows: Tensor, moments: Tensor | None, gamma: Tensor, beta: Tensor) -> Normalised:
        return Normalised(rows, moments, gamma, beta, self.epsilon, False, self.activation, self.pool)


def _describe(x: Tensor, parameters: list[Tensor], save: bool, pool: int, *_: object) -> list[Tensor]:
    batch, channels, length = x.shape
    moments = x.new_empty((channels, 2), dtype=torch.float32)
    return [empty_in_layout_of(x, (batch, channels, length // pool)), moments]


def _forward(x: Tensor, parameters: list[Tensor], save: bool, *values: object) -> list[Tensor]:
    settings, channels = _Settings._make(values), x.shape[1]
    gamma, beta, *known = map(readable, parameters)
    check_shapes([gamma, beta], [(channels,)] * 2)
    check_shapes(known, [] if settings.measured else [(channels, 2)])
    rows, moments = to_rows(x, x.dtype), empty(channels, 2)
    scale, shift = fold_batch_norm(
        rows, gamma, beta, settings.epsilon, known[0] if known else None, moments, settings.pool
    )
    return [norm_activate(settings.normalised(rows, None, scale, shift), x.dtype).mT, moments]


def _backward(
    gradient: Tensor,
    x: Tensor,
    parameters: list[Tensor],
    kept: list[Tensor],
    wanted: list[bool],
    *values: object,
) -> Gradients:
    settings, (gamma, beta) = _Settings._make(values), map(readable, parameters[:2])
    source = settings.normalised(to_rows(x, x.dtype), kept[0], gamma, beta)
    x_gradient = empty(*source.rows.shape, dtype=x.dtype)
    partials = batch_norm_backward(
        source,
        to_rows(gradient, x.dtype),
        x.dtype,
        Outputs(input_gradient=x_gradient),
        measured=settings.measured,
        parameters=any(wanted[1:]),
    )
    return [x_gradient.mT, *summed(partials, [gamma, beta]), None][: len(wanted)]


batch_norm = Operator(
    "batch_norm", "int pool, float epsilon, bool measured, str activation", _describe, _forward, _backward
)
