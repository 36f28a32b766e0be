"""Moves tensors between the user's layout and type and the kernels'."""

from collections.abc import Sequence

import torch
from torch import Tensor

from genomix.kernels._catalog import MAX_JOBS, ceil_div, empty, kernel, launches_of, multiprocessors
from genomix.kernels._precision import Operand, Precision


def _strides(tensor: Tensor) -> dict[str, int]:
    return dict(zip(("sample", "channel", "position"), tensor.stride(), strict=True))


def relayout(
    source: Tensor, destination: Tensor, *, magnitude: Tensor | None = None, addend: Tensor | None = None
) -> Tensor:
    """Copy between tensors of up to three dimensions, (batch, channels, length) at most.

    The destination's extra channels become zero. An `addend` has the destination's type and strides.
    """
    leading = (None,) * (3 - source.dim())
    source, target = source[leading], destination[leading]
    batch, channels, length = target.shape
    tile_channels = 16 if channels <= 16 else 64
    kernel(
        "stream/relayout",
        Source=source.dtype,
        Destination=target.dtype,
        kAdds=addend is not None,
        kChannels=tile_channels,
    ).launch(
        (batch * ceil_div(channels, tile_channels) * ceil_div(length, 4096 // tile_channels), 1),
        source=source,
        destination=target,
        addend=addend,
        magnitude=magnitude,
        source_strides=_strides(source),
        destination_strides=_strides(target),
        source_channels=source.shape[1],
        channels=channels,
        length=length,
    )
    return destination


def _is_readable(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and tensor.storage_offset() * tensor.itemsize % 16 == 0


def readable(tensor: Tensor) -> Tensor:
    """The tensor itself if kernels can read it in order, 16 bytes at a time, or else a copy."""
    return tensor if _is_readable(tensor) else relayout(tensor, empty(*tensor.shape, dtype=tensor.dtype))


def empty_rows(like: Tensor, dtype: torch.dtype) -> Tensor:
    batch, channels, length = like.shape
    return empty(batch, length, ceil_div(channels, 8) * 8, dtype=dtype)


def _copy_to_rows(x: Tensor, dtype: torch.dtype, magnitude: Tensor | None = None) -> Tensor:
    return relayout(x, empty_rows(x, dtype).mT, magnitude=magnitude).mT


def to_rows(x: Tensor, dtype: torch.dtype) -> Tensor:
    """(batch, channels, length) as rows, padded to a multiple of 8 channels. A view where one will do."""
    return (
        x.mT if x.dtype == dtype and x.shape[1] % 8 == 0 and _is_readable(x.mT) else _copy_to_rows(x, dtype)
    )


def to_operand(x: Tensor, precision: Precision) -> Operand:
    """As `to_rows`, in the operand type."""
    if not precision.scaled:
        return Operand(to_rows(x, precision.operand))
    if not (x.is_contiguous() or x.mT.is_contiguous()):
        x = to_rows(x, x.dtype).mT
    (magnitude,) = magnitudes([x])
    return Operand(_copy_to_rows(x, precision.operand, magnitude), magnitude, x)


def zeros(count: int) -> Tensor:
    values = empty(count)
    kernel("stream/clear").launch((1, 1), values=values, count=count)
    return values


def magnitudes(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """The largest finite magnitude in each dense fp32 tensor."""
    found = zeros(len(tensors)).unbind()
    jobs = [{"values": t, "magnitude": m, "count": t.numel()} for t, m in zip(tensors, found, strict=True)]
    blocks = min(ceil_div(max(t.numel() for t in tensors), 2048), 8 * multiprocessors())
    for some in launches_of(jobs):
        kernel("stream/magnitudes", kMaxJobs=MAX_JOBS).launch((blocks, len(some)), jobs=some)
    return found
