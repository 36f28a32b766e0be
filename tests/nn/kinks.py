"""The accuracy rule for gradients that pass through ReLU.

A value rounded across the kink changes a gradient by its whole size, and on a small input it is luck which
side of the comparison has the worst such value. So each side is set against float64 with its own gates,
which leaves only the error of its arithmetic.
"""

import copy
from contextlib import nullcontext

from torch import nn

from benchmarks.accuracy import MODES, TINY, AlwaysTF32, Comparison, Error, evaluate


class Gate(nn.Module):
    def __init__(self, is_open):
        super().__init__()
        self.is_open = is_open

    def forward(self, x):
        return x * self.is_open


def twin_on(block, backend):
    twin = copy.deepcopy(block)
    twin.backend = backend
    return twin


def multiply_add(a, b, c):
    return (a.double() * b.double() + c.double()).float()


def fused_gates(block, x, mode, backend):
    """From the output and the moments, rounded as in the kernel, since one gate in millions would show."""
    with mode.context():
        output = twin_on(block, backend)(x.detach().requires_grad_())
    gates = []
    for norm, moments in zip(block.norms, output.grad_fn.saved_tensors[-len(block.norms) :], strict=True):
        mean, variance = moments.unsqueeze(2).unbind(1)
        scale = (variance + norm.eps).rsqrt()
        normal = multiply_add(output[:, : norm.num_features], scale, -mean * scale)
        gates.append(multiply_add(normal, norm.weight[:, None], norm.bias[:, None]) > 0)
    return gates


def gradient_errors(block, x, mode, backend, context=None):
    twin, gates = twin_on(block, backend), []
    if backend == "reference":
        for activation in twin.activations:
            activation.register_forward_hook(lambda _, inputs, output: gates.append(output > 0))
    else:
        gates = fused_gates(block, x, mode, backend)
    with context or nullcontext():
        found = evaluate(twin, x, mode)
    gated = twin_on(block, "reference").double()
    gated.activations = nn.ModuleList(map(Gate, gates))
    truth = evaluate(gated, x.double(), mode)
    return {name: Error.of(found[name], true) for name, true in truth.items() if name.endswith(".grad")}


def compare_gradients(block, x, mode, backend):
    ours, stock = (gradient_errors(block, x, mode, path) for path in (backend, "reference"))
    with_tf32 = gradient_errors(block, x, mode, "reference", AlwaysTF32()) if mode == MODES["fp32"] else stock
    sizes = {"x.grad": x.numel()} | {f"{name}.grad": p.numel() for name, p in block.named_parameters()}
    return {
        name: Comparison(
            ours[name],
            Error(*map(max, stock[name], with_tf32[name])),
            (min(size, x.numel()) <= TINY) * mode.rounding_unit,
        )
        for name, size in sizes.items()
    }
