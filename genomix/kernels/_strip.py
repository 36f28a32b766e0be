"""Grids for the kernels built on common/strip.cuh."""

from genomix.kernels._catalog import ceil_div, multiprocessors

THREADS, ITEMS = 256, 8


def lanes_spanning(columns: int) -> int:
    """The threads that lie side by side to cover `columns`, or a whole block of them."""
    return min(1 << (ceil_div(columns, ITEMS) - 1).bit_length(), THREADS)


def lanes_sharing(columns: int) -> int:
    """For work by column, where a block need not span a row: equal strips, so that few threads idle."""
    needed = ceil_div(columns, ITEMS)
    return ceil_div(needed, ceil_div(needed, 32))


def strip_grid(rows: int, columns: int, lanes: int, blocks_each: int) -> tuple[int, int]:
    """About `blocks_each` blocks for each multiprocessor, or fewer if there are few rows."""
    strips = ceil_div(columns, ITEMS * lanes)
    shares = min(blocks_each * multiprocessors() // strips, ceil_div(rows, 4 * (THREADS // lanes)))
    return strips, max(shares, 1)
