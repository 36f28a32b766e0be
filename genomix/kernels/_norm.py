"""Launches the kernels that measure and apply a normalisation."""

from typing import NamedTuple

import torch
from torch import Tensor

from genomix.kernels._catalog import ceil_div, empty, kernel, row_stride
from genomix.kernels._strip import THREADS, lanes_sharing, lanes_spanning, strip_grid
from genomix.kernels._sum_partials import Partials, sum_partials

MAX_NORM_CHANNELS = 2048  # one block spans a row, and sm90/conv.cu holds this many gammas


class Normalised(NamedTuple):
    """`activation(gamma * normalised(rows) + beta)`, not yet computed."""

    rows: Tensor
    moments: Tensor | None  # means and variances; None if gamma and beta already include them
    gamma: Tensor
    beta: Tensor
    epsilon: float
    window: bool
    activation: str
    pool: int = 1  # so many neighbouring rows count as their mean; only for a batch norm

    def as_matrix(self) -> tuple[int, int, int]:
        """Rows, columns and stride of the view in which each row has its own moments."""
        batch, length, channels = self.rows.shape
        if self.window:
            return batch, length * channels, length * channels
        return batch * length // self.pool, channels, row_stride(self.rows)


def row_moments(rows: Tensor, moments: Tensor) -> None:
    batch, length, channels = rows.shape
    lanes = lanes_spanning(channels)
    kernel("stream/row_moments", Input=rows.dtype, kLanes=lanes).launch(
        strip_grid(batch * length, channels, lanes, 16),
        input=rows,
        moments=moments,
        rows=batch * length,
        columns=channels,
    )


def merge_moments(parts: Tensor, moments: Tensor, width: int, channels: int) -> None:
    rows, tiles, _ = parts.shape
    kernel("stream/merge_moments").launch(
        (ceil_div(rows, 256), 1),
        parts=parts,
        moments=moments,
        rows=rows,
        tiles=tiles,
        width=width,
        channels=channels,
    )


def pool_pairs(parts: Tensor, pooled: Tensor, weight: float, *, moments: bool) -> None:
    """Pool (batch, parts, 2) into (batch, 2); see stream/pool_pairs.cu."""
    batch, count, _ = parts.shape
    kernel("stream/pool_pairs", kMoments=moments).launch(
        (batch, 1), parts=parts, pooled=pooled, count=count, weight=weight
    )


def norm_activate(source: Normalised, operand: torch.dtype) -> Tensor:
    batch, length, channels = source.rows.shape
    output = empty(batch, length // source.pool, channels, dtype=operand)
    rows, columns, stride = source.as_matrix()
    lanes = THREADS if source.window else lanes_spanning(columns)
    kernel(
        "stream/norm_activate",
        Input=source.rows.dtype,
        Operand=operand,
        Parameter=source.gamma.dtype,
        Activation=source.activation,
        kLanes=lanes,
        kPool=source.pool,
    ).launch(
        strip_grid(rows, columns, lanes, 16),
        input=source.rows,
        moments=source.moments,
        gamma=source.gamma,
        beta=source.beta,
        output=output,
        rows=rows,
        columns=columns,
        input_stride=stride,
        epsilon=source.epsilon,
    )
    return output


def _column_sums(rows: Tensor, pool: int) -> Tensor:
    batch, length, channels = rows.shape
    lanes = lanes_sharing(channels)
    grid = strip_grid(batch * length // pool, channels, lanes, 4)
    partials = empty(grid[1], 2 * channels)
    kernel("stream/column_moments", Input=rows.dtype, kLanes=lanes, kPool=pool).launch(
        grid,
        input=rows,
        partials=partials,
        rows=batch * length // pool,
        columns=channels,
        input_stride=row_stride(rows),
    )
    sums = empty(2 * channels)
    sum_partials([(Partials(partials), sums)])
    return sums


def fold_batch_norm(
    rows: Tensor,
    gamma: Tensor,
    beta: Tensor,
    epsilon: float,
    known: Tensor | None,
    moments: Tensor,
    pool: int = 1,
) -> tuple[Tensor, Tensor]:
    """A batch norm's scale and shift. It fills `moments`, measuring the channels past those in `known`."""
    batch, length, channels = rows.shape
    known_channels = 0 if known is None else len(known)
    scale, shift = empty(channels), empty(channels)
    kernel("stream/batch_norm_fold", Input=rows.dtype, Parameter=gamma.dtype).launch(
        (ceil_div(channels, 128), 1),
        gamma=gamma,
        beta=beta,
        known=known,
        sums=_column_sums(rows[:, :, known_channels:], pool) if known_channels < channels else None,
        first_row=rows,
        moments=moments,
        scale=scale,
        shift=shift,
        channels=channels,
        known_channels=known_channels,
        rows=batch * length // pool,
        epsilon=epsilon,
    )
    return scale, shift
