"""Registers a layer's forward and backward as custom operators, and joins them for autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from genomix import jit
from genomix.ops._results import Gradients, conformed, empty_gradients

_MAX_PLANS = 1024

_library = torch.library.Library("genomix", "DEF")
_plans: dict[tuple[Any, ...], jit.Plan] = {}


def _run(draw: Callable[..., Sequence[Tensor]], tensors: list[Tensor], *settings: Any) -> list[Tensor]:
    """Replay the launches of `draw(tensors, *settings)`, planning them first if these shapes are new."""
    key = (
        draw,
        jit.target_of(tensors[0].device),
        *[tuple(setting) if isinstance(setting, list) else setting for setting in settings],
        *[(t.shape, t.stride(), t.dtype, t.device, t.data_ptr() % 16) for t in tensors],
    )
    plan = _plans.get(key)
    if plan is None:
        if len(devices := {str(tensor.device) for tensor in tensors}) > 1:
            raise RuntimeError(
                f"the input and parameters must be on one device, not {' and '.join(sorted(devices))}"
            )
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        plan = _plans[key] = jit.Plan(lambda stand_ins: draw(stand_ins, *settings), tensors)
    return plan.run(tensors)


class Operator:
    """`genomix::<name>` and `genomix::<name>_backward`, over one input, parameters and plain `settings`.

    describe(x, parameters, save, *settings) gives the output and what else to keep for the backward, as empty
        tensors in the layouts that PyTorch will see.
    forward(x, parameters, save, *settings) computes them, in any layout.
    backward(gradient, x, parameters, kept, wanted, *settings) gives the gradients of x and the parameters,
        in any layout; those not `wanted` may be None. With `keeps_output`, `kept` starts with the output.
    """

    def __init__(
        self,
        name: str,
        settings: str,
        describe: Callable[..., list[Tensor]],
        forward: Callable[..., list[Tensor]],
        backward: Callable[..., Gradients],
        *,
        keeps_output: bool = False,
    ) -> None:
        def draw_forward(tensors: list[Tensor], *values: Any) -> list[Tensor]:
            x, *parameters = tensors
            expected = describe(x, parameters, *values)
            return conformed(forward(x, parameters, *values), expected) if x.numel() else expected

        def draw_backward(tensors: list[Tensor], wanted: list[bool], *values: Any) -> list[Tensor]:
            gradient, x, *rest = tensors
            parameters, kept = rest[: len(wanted) - 1], rest[len(wanted) - 1 :]
            found = backward(gradient, x, parameters, kept, wanted, *values)
            found = [some for some, needed in zip(found, wanted, strict=True) if needed]
            return conformed(found, empty_gradients([x, *parameters], wanted))

        def run_forward(x: Tensor, parameters: list[Tensor], *values: Any) -> list[Tensor]:
            return _run(draw_forward, [x, *parameters], *values)

        def run_backward(
            gradient: Tensor,
            x: Tensor,
            parameters: list[Tensor],
            kept: list[Tensor],
            wanted: list[bool],
            *values: Any,
        ) -> list[Tensor]:
            if not x.numel():
                return [empty.zero_() for empty in empty_gradients([x, *parameters], wanted)]
            return _run(draw_backward, [gradient, x, *parameters, *kept], wanted, *values)

        def describe_backward(
            gradient: Tensor,
            x: Tensor,
            parameters: list[Tensor],
            kept: list[Tensor],
            wanted: list[bool],
            *_: Any,
        ) -> list[Tensor]:
            return empty_gradients([x, *parameters], wanted)

        self.keeps_output = keeps_output
        self.forward = _register(
            name, f"Tensor x, Tensor[] parameters, bool save, {settings}", run_forward, describe
        )
        self.backward = _register(
            f"{name}_backward",
            f"Tensor gradient, Tensor x, Tensor[] parameters, Tensor[] kept, bool[] wanted, {settings}",
            run_backward,
            describe_backward,
        )

    def __call__(self, x: Tensor, parameters: list[Tensor], *settings: Any) -> Sequence[Tensor]:
        """The output, followed by what is kept for the backward."""
        if torch.is_grad_enabled() and (x.requires_grad or any(p.requires_grad for p in parameters)):
            return _Differentiable.apply(self, settings, x, *parameters)
        return self.forward(x, parameters, False, *settings)


def _register(name: str, arguments: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    _library.define(
        f"{name}({arguments.removesuffix(', ')}) -> Tensor[]", tags=(torch.Tag.needs_exact_strides,)
    )
    _library.impl(name, real, "CompositeExplicitAutograd")
    # Autograd is _Differentiable's job; its fallback for operators that lack it would only cost time.
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"genomix::{name}", fake, lib=_library)
    registered = getattr(torch.ops.genomix, name).default

    def call(first: Tensor, *rest: Any) -> Any:
        # The dispatcher costs a tenth of a small layer's time, and only tracers and subclasses need it.
        watched = (
            torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or torch.jit.is_tracing()
        )
        return (registered if watched or type(first) is not Tensor else real)(first, *rest)

    return call


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, operator: Operator, settings: tuple[Any, ...], x: Tensor, *parameters: Tensor
    ) -> Any:
        results = operator.forward(x, list(parameters), True, *settings)
        ctx.operator, ctx.settings, ctx.count = operator, settings, len(parameters)
        ctx.save_for_backward(x, *parameters, *results[0 if operator.keeps_output else 1 :])
        ctx.mark_non_differentiable(*results[1:])
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: Any) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "genomix's fused layers have no second derivative. Build them with backend='reference', "
                "or run the model inside genomix.nn.use_backend(model, 'reference')."
            )
        x, *saved = ctx.saved_tensors
        wanted = [needed and gradient is not None for needed in ctx.needs_input_grad[2:]]
        found = []
        if any(wanted):
            found = ctx.operator.backward(
                gradient, x, saved[: ctx.count], saved[ctx.count :], wanted, *ctx.settings
            )
        remaining = iter(found)
        return None, None, *(next(remaining) if needed else None for needed in wanted)
