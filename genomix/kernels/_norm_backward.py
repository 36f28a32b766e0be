"""Launches stream/norm_backward.cu, for each way of grouping a norm's statistics."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from genomix.kernels._catalog import empty, kernel
from genomix.kernels._norm import Normalised, pool_pairs
from genomix.kernels._strip import THREADS, lanes_sharing, lanes_spanning, strip_grid
from genomix.kernels._sum_partials import Partials, sum_partials


class Outputs(NamedTuple):
    """Where the results go. Any may be left out, and each may overwrite an input of its own type."""

    activated: Tensor | None = None  # the forward's result again
    input_gradient: Tensor | None = None
    total: Tensor | None = None  # the input's gradient plus the addends
    addends: Sequence[Tensor] = ()  # at most two


class _Launcher:
    def __init__(self, source: Normalised, gradient: Tensor, operand: torch.dtype, batch_norm: bool) -> None:
        rows, self.columns, stride = source.as_matrix()
        lanes = THREADS if source.window else (lanes_sharing if batch_norm else lanes_spanning)(self.columns)
        self.grid = strip_grid(rows, self.columns, lanes, 2)
        self._constants = {
            "Stream": source.rows.dtype,
            "Gradient": gradient.dtype,
            "Operand": operand,
            "Parameter": source.gamma.dtype,
            "Activation": source.activation,
            "kLanes": lanes,
            "kPool": source.pool,
            "kBatchNorm": batch_norm,
        }
        self._arguments = {
            "input": source.rows,
            "gradient": gradient,
            "moments": source.moments,
            "gamma": source.gamma,
            "beta": source.beta,
            "rows": rows,
            "columns": self.columns,
            "stream_stride": stride,
            "epsilon": source.epsilon,
        }

    def new_partials(self) -> dict[str, Tensor]:
        shape = self.grid[1], self.columns
        names = "gamma_partials", "beta_partials"
        return {name: empty(*shape) for name in names}

    def __call__(self, *, sums: bool, outputs: Outputs | None, **arguments: Any) -> None:
        if outputs is not None:
            arguments |= {name: getattr(outputs, name) for name in ("activated", "input_gradient", "total")}
            arguments |= zip(("first_addend", "second_addend"), outputs.addends, strict=False)
        kernel("stream/norm_backward", kSums=sums, kApply=outputs is not None, **self._constants).launch(
            self.grid, **self._arguments, **arguments
        )


def layer_norm_backward(
    source: Normalised, gradient: Tensor, operand: torch.dtype, outputs: Outputs, *, parameters: bool
) -> list[Partials | None]:
    """Fill `outputs`. With `parameters`, return the partial gradients of gamma and beta."""
    launch = _Launcher(source, gradient, operand, batch_norm=False)
    partials = launch.new_partials() if parameters else {}
    if source.window:
        batch = len(gradient)
        row_partials = empty(batch, launch.grid[0] * THREADS // 32, 2)
        row_means = empty(batch, 2)
        launch(sums=True, outputs=None, row_partials=row_partials, **partials)
        pool_pairs(row_partials, row_means, 1 / launch.columns, moments=False)
        launch(sums=False, outputs=outputs, row_means=row_means)
    else:
        launch(sums=True, outputs=outputs, **partials)
    return [Partials(sums) for sums in partials.values()] or [None, None]


def batch_norm_backward(
    source: Normalised,
    gradient: Tensor,
    operand: torch.dtype,
    outputs: Outputs,
    *,
    measured: bool,
    parameters: bool,
) -> list[Partials | None]:
    """As `layer_norm_backward`. `measured` says that the moments came from the batch itself.

    The second pass could ride on the next norm's first, but its small correction would then be lost in
    rounding a 16-bit total, which doubles the error of a bias's gradient.
    """
    launch = _Launcher(source, gradient, operand, batch_norm=True)
    partials = launch.new_partials() if parameters or measured else {}
    if not measured:
        launch(sums=bool(partials), outputs=outputs, **partials)
        return [Partials(sums) for sums in partials.values()] or [None, None]
    launch(sums=True, outputs=None, **partials)
    totals = [empty(1, launch.columns) for _ in partials]
    sum_partials([(Partials(sums), total) for sums, total in zip(partials.values(), totals, strict=True)])
    launch(sums=False, outputs=outputs, gamma_gradient=totals[0], beta_gradient=totals[1])
    return [Partials(total) for total in totals] if parameters else [None, None]
