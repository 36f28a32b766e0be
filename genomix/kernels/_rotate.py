"""Launches stream/rotate.cu."""

from torch import Tensor

from genomix.kernels._catalog import empty, kernel
from genomix.kernels._strip import lanes_sharing, strip_grid


def rotate(rows: Tensor, turns: Tensor, turned_columns: int, *, back: bool) -> Tensor:
    """`turns` holds the cosines and the sines, as (2, length, half a head)."""
    batch, length, columns = rows.shape
    lanes, output = lanes_sharing(columns), empty(*rows.shape, dtype=rows.dtype)
    kernel("stream/rotate", Value=rows.dtype, kLanes=lanes).launch(
        strip_grid(batch * length, columns, lanes, 16),
        input=rows,
        cosines=turns[0],
        sines=turns[1],
        output=output,
        rows=batch * length,
        columns=columns,
        turned_columns=turned_columns,
        length=length,
        half_head=turns.shape[2],
        direction=-1.0 if back else 1.0,
    )
    return output
