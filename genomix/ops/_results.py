"""The layouts that PyTorch expects of an operator's tensors, and how the kernels' results get into them."""

from collections.abc import Sequence

from torch import Tensor

from genomix.kernels._catalog import empty
from genomix.kernels._layout import relayout
from genomix.kernels._sum_partials import Partials, sum_partials

Gradients = Sequence[Tensor | None]


def empty_in_layout_of(x: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """Tensors come back as they went in: channels last, or else contiguous."""
    shape = x.shape if shape is None else shape
    if x.dim() > 1 and x.stride(-2) == 1 and x.stride(-1) != 1:  # Both are 1 if contiguous at length 1.
        return x.new_empty_strided(shape, (shape[-2] * shape[-1], 1, shape[-2])[-x.dim() :])
    return x.new_empty(shape)


def empty_gradients(tensors: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor]:
    (x, *parameters), found = tensors, []
    if wanted[0]:
        found.append(empty_in_layout_of(x))
    for parameter, needed in zip(parameters, wanted[1:], strict=True):
        if needed:
            found.append(
                parameter.new_empty(parameter.shape)
                if parameter.is_contiguous()
                else empty_in_layout_of(parameter)
            )
    return found


def conformed(results: Gradients, expected: Sequence[Tensor]) -> list[Tensor]:
    """Each result as its counterpart is laid out, copied only if it is not so already. Padding is cut off."""
    found = []
    for result, layout in zip(results, expected, strict=True):
        assert result is not None
        fits = result.shape == layout.shape and result.untyped_storage().nbytes() == layout.nbytes
        if fits and all(
            size == 1 or a == b
            for size, a, b in zip(layout.shape, result.stride(), layout.stride(), strict=True)
        ):
            found.append(result.as_strided(layout.shape, layout.stride()))
        else:
            found.append(relayout(result, layout))
    return found


def check_shapes(parameters: Sequence[Tensor], shapes: Sequence[tuple[int, ...]]) -> None:
    """Kernels take bare addresses, so what PyTorch's own operators would refuse must be refused here."""
    for parameter, shape in zip(parameters, shapes, strict=True):
        if parameter.shape != shape or parameter.dtype != parameters[0].dtype:
            raise RuntimeError(
                f"expected a parameter of shape {shape} in {parameters[0].dtype}, like the layer's others, "
                f"not one of shape {tuple(parameter.shape)} in {parameter.dtype}"
            )


def summed(partials: Sequence[Partials | None], parameters: Sequence[Tensor]) -> list[Tensor | None]:
    """Each parameter's gradient from its partial sums, in one launch."""
    totals = [
        None if some is None else empty(*p.shape, dtype=p.dtype)
        for some, p in zip(partials, parameters, strict=True)
    ]
    sum_partials(
        [(p, total) for p, total in zip(partials, totals, strict=True) if p is not None and total is not None]
    )
    return totals
