"""The depthwise-separable block.

Parameters are the weight and bias of the pointwise, depthwise and projecting convolutions. The backward needs
only the input. Blocks that do not fit on the chip go through memory, a kernel for each convolution.
"""

import torch
from torch import Tensor

from genomix.kernels import _separable as on_chip
from genomix.kernels._catalog import empty
from genomix.kernels._conv import convolve
from genomix.kernels._depthwise import Filter, depthwise, depthwise_backward
from genomix.kernels._geometry import Conv, plan_conv
from genomix.kernels._layout import readable, relayout, to_operand, to_rows
from genomix.kernels._pack_weights import Weights, for_conv, pack_weights
from genomix.kernels._precision import Operand, Precision
from genomix.kernels._sum_partials import Partials
from genomix.kernels._weight_gradient import weight_gradient
from genomix.ops._operator import Operator
from genomix.ops._results import Gradients, check_shapes, empty_in_layout_of, summed


def _plan(x: Tensor, parameters: list[Tensor], portable: bool) -> tuple[Conv, Filter, Conv, bool]:
    narrow, (wide, _, taps) = x.shape[1], parameters[2].shape
    check_shapes(
        parameters, [(wide, narrow, 1), (wide,), (wide, 1, taps), (wide,), (narrow, wide, 1), (narrow,)]
    )
    pointwise, projection = plan_conv(portable, narrow, wide), plan_conv(portable, wide, narrow)
    return pointwise, Filter(*parameters[1:4]), projection, on_chip.fits_on_chip(pointwise, taps)


def _expand(source: Operand, weights: Weights, precision: Precision) -> Tensor:
    return convolve(
        source, weights, empty(*source.rows.shape[:2], weights.conv.outputs, dtype=precision.inner)
    )


def _describe(x: Tensor, *_: object) -> list[Tensor]:
    return [empty_in_layout_of(x)]


def _forward(
    x: Tensor, parameters: list[Tensor], save: bool, operand: torch.dtype, portable: bool
) -> list[Tensor]:
    precision, parameters = Precision(x.dtype, operand), [readable(p) for p in parameters]
    pointwise, filter, projection, fits = _plan(x, parameters, portable)
    source, output = to_operand(x, precision), empty(*x.mT.shape, dtype=x.dtype)
    # Rather than transpose x a second time, for the residual, add it while transposing the output.
    adds_last = x.dtype != operand and x.stride() == empty(*x.shape).stride()
    residual = None if adds_last else source.rows if x.dtype == operand else to_rows(x, x.dtype)
    if fits:
        packings = [
            on_chip.expansion_packing(pointwise, parameters[0], backward=False),
            on_chip.projection_packing(projection, parameters[4], parameters[5], x.dtype),
        ]
        expanding, projecting = pack_weights(packings, precision)
        on_chip.separable(source, expanding, parameters[0], filter, projecting, residual, output)
    else:
        packings = [
            for_conv(pointwise, parameters[0], parameters[1], precision.inner),
            for_conv(projection, parameters[4], parameters[5], x.dtype),
        ]
        expanding, projecting = pack_weights(packings, precision)
        hidden = depthwise(_expand(source, expanding, precision), filter)
        convolve(to_operand(hidden.mT, precision), projecting, output, residual=residual)
    return [relayout(output.mT, empty_in_layout_of(x), addend=x) if adds_last else output.mT]


def _backward(
    gradient: Tensor,
    x: Tensor,
    parameters: list[Tensor],
    kept: list[Tensor],
    wanted: list[bool],
    operand: torch.dtype,
    portable: bool,
) -> Gradients:
    precision, trains, parameters = (
        Precision(x.dtype, operand),
        any(wanted[1:]),
        [readable(p) for p in parameters],
    )
    pointwise, filter, projection, fits = _plan(x, parameters, portable)
    residual = to_rows(gradient, x.dtype)
    source, upstream = to_operand(x, precision), to_operand(residual.mT, precision)
    fits = fits and not precision.scaled
    if fits:
        packings = [
            on_chip.expansion_packing(pointwise, parameters[0], backward=True),
            on_chip.expansion_packing(projection.backward(), parameters[4], backward=True),
        ]
    else:
        packings = [
            for_conv(pointwise, parameters[0], parameters[1], precision.inner),
            for_conv(projection.backward(), parameters[4], None, precision.inner),
        ]
    packings.append(for_conv(pointwise.backward(), parameters[0], None, x.dtype))
    expanding, unprojecting, contracting = pack_weights(packings, precision)
    if fits:
        middle = on_chip.separable_backward(
            source.rows, upstream.rows, expanding, filter, unprojecting, parameters=trains
        )
    else:
        middle = depthwise_backward(
            _expand(source, expanding, precision),
            _expand(upstream, unprojecting, precision),
            filter,
            parameters=trains,
        )

    partials: list[Partials | None] = [None, None, middle.taps, middle.bias, None, None]
    if middle.hidden is not None and any(wanted[5:]):
        partials[4:] = weight_gradient(projection, to_operand(middle.hidden.mT, precision), upstream)
    expanded_gradient = to_operand(middle.expanded.mT, precision)
    if any(wanted[1:3]):
        partials[:2] = weight_gradient(pointwise, source, expanded_gradient)
    x_gradient = None
    if wanted[0]:
        x_gradient = convolve(
            expanded_gradient,
            contracting,
            empty(*residual.shape, dtype=x.dtype),
            residual=residual,
            reverse=True,
        ).mT
    return [x_gradient, *summed(partials, parameters)]


separable = Operator("separable", "ScalarType operand, bool portable", _describe, _forward, _backward)
