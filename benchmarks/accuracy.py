"""The accuracy rule, shared by the benchmarks and the GPU tests.

A fused result may be at most twice as far from float64 as stock PyTorch's in the same mode, both by the norm
of the error and by the largest single error.
"""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from genomix.nn import use_backend

# Below this many values stock's error is luck, and one rounding unit of the matrix operands also passes.
TINY = 4096


class Mode(NamedTuple):
    input: torch.dtype
    parameters: torch.dtype
    autocast: torch.dtype | None = None

    def context(self, device: str = "cuda") -> torch.autocast:
        return torch.autocast(device, self.autocast, enabled=self.autocast is not None)

    @property
    def rounding_unit(self) -> float:
        operand = self.autocast or self.input
        return torch.finfo(
            torch.float16 if operand == torch.float32 else operand
        ).eps  # TF32 has fp16's digits


MODES = {
    "bf16": Mode(torch.bfloat16, torch.bfloat16),
    "fp16": Mode(torch.float16, torch.float16),
    "fp32": Mode(torch.float32, torch.float32),
    "autocast": Mode(torch.bfloat16, torch.float32, torch.bfloat16),
    "autocast_fp32_input": Mode(torch.float32, torch.float32, torch.bfloat16),
    "autocast_fp16": Mode(torch.float32, torch.float32, torch.float16),
}


class Error(NamedTuple):
    norm: float  # of the difference, over that of the truth
    largest: float  # difference, over the largest true value

    @staticmethod
    def of(found: Tensor, truth: Tensor) -> "Error":
        difference, smallest = found.double() - truth, torch.finfo(torch.float64).tiny
        return Error(
            (difference.norm() / truth.norm().clamp(min=smallest)).item(),
            (difference.abs().max() / truth.abs().max().clamp(min=smallest)).item(),
        )


class Comparison(NamedTuple):
    ours: Error
    stock: Error
    allowance: float

    @property
    def passes(self) -> bool:
        return all(
            ours <= max(2 * stock, self.allowance) for ours, stock in zip(self.ours, self.stock, strict=True)
        )


def _to_tf32(x: Tensor) -> Tensor:
    return (x.view(torch.int32) + 0x1000 & -0x2000).view(torch.float32)


class AlwaysTF32(TorchFunctionMode):
    """Rounds the operands of dense convolutions to TF32, forward and backward.

    cuDNN is allowed TF32 but declines it for some shapes. The fused fp32 path promises TF32's accuracy,
    so it is judged by stock's error with TF32 in use.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not torch.conv1d or args[-1] != 1:
            return function(*args, **kwargs or {})
        x, weight = (t + (_to_tf32(t.detach()) - t.detach()) for t in args[:2])
        product = function(x, weight, None, *args[3:])
        if product.requires_grad:
            product.register_hook(_to_tf32)
        return product if args[2] is None else product + args[2][:, None]


def randomised(layer: nn.Module) -> nn.Module:
    """Fresh norms are ones and zeros, which would hide a misplaced parameter."""
    with torch.no_grad():
        for name, parameter in layer.named_parameters():
            if "norm" in name or name.endswith("bias"):
                parameter.add_(0.2 * torch.randn_like(parameter))
    return layer


def channels_last(x: Tensor) -> Tensor:
    return x.mT.contiguous().mT


def evaluate(
    layer: nn.Module, x: Tensor, mode: Mode, gradient_scale: float | None = 1.0
) -> dict[str, Tensor]:
    """The output, buffers and, unless `gradient_scale` is None, gradients for a fixed upstream gradient."""
    x = x.detach().requires_grad_(gradient_scale is not None)
    with mode.context(x.device.type), torch.set_grad_enabled(x.requires_grad):
        output = layer(x)
    results = {"output": output.detach()}
    if hasattr(layer, "channels"):  # the residual would hide a wrong branch
        results["output - x"] = output.detach().double() - x.detach().double()
    if gradient_scale is not None:
        generator = torch.Generator(x.device).manual_seed(0)
        # Rounded as the mode would round it, so that float64 is given the same numbers.
        upstream = torch.randn(output.shape, generator=generator, device=x.device).to(mode.input)
        sources = {"x": x} | {name: p for name, p in layer.named_parameters() if p.requires_grad}
        upstream = torch.empty_like(output).copy_(upstream) * gradient_scale
        gradients = torch.autograd.grad(output, list(sources.values()), upstream)
        results |= {f"{name}.grad": gradient for name, gradient in zip(sources, gradients, strict=True)}
    return results | dict(layer.named_buffers())


def compare(
    layer: nn.Module, x: Tensor, mode: Mode, backend: str = "fused", gradient_scale: float | None = 1.0
) -> dict[str, Comparison]:
    """`layer` and `x` are already in the mode's types. The fused path is the first to run."""

    def run(backend: str, precise: bool = False) -> dict[str, Tensor]:
        twin = copy.deepcopy(layer)
        with use_backend(twin, backend):
            if precise:
                return evaluate(twin.double(), x.double(), mode, gradient_scale)
            return evaluate(twin, x, mode, gradient_scale)

    ours, stock, truth = run(backend), run("reference"), run("reference", precise=True)
    with AlwaysTF32():
        with_tf32 = run("reference") if mode == MODES["fp32"] else stock
    comparisons = {}
    for name, true in truth.items():
        if (ours[name].dtype, ours[name].shape) != (stock[name].dtype, stock[name].shape):
            raise AssertionError(f"{name} is {ours[name].dtype} {ours[name].shape}, unlike stock PyTorch's")
        tiny = min(true.numel(), x.numel()) <= TINY
        true = true.double()
        stock_error = Error(*map(max, Error.of(stock[name], true), Error.of(with_tf32[name], true)))
        comparisons[name] = Comparison(Error.of(ours[name], true), stock_error, tiny * mode.rounding_unit)
    return comparisons
