"""What the operators launch, recorded on the CPU. The kernels' numbers are checked by the GPU tests."""

import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.accuracy import MODES
from genomix import jit
from genomix.nn import use_backend
from genomix.ops import _operator
from tests.ops.cases import CASES, step

pytestmark = pytest.mark.nvrtc
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
every_core = pytest.mark.parametrize("capability", [80, 90])

ALLOCATORS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


class Watcher(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.add(operator)
        return operator(*args, **(kwargs or {}))


@every_core
@every_case
def test_plans_only_allocate_view_and_launch(case, capability, monkeypatch):
    """A plan replays launches alone, so a copy or a fill among them would silently be lost."""
    watcher, make_plan = Watcher(), jit.Plan

    def watched_plan(function, inputs):
        def watched(stand_ins):
            with watcher:
                outputs = function(stand_ins)
            tensors = [*stand_ins, *outputs]
            assert len({tensor.untyped_storage() for tensor in tensors}) == len(tensors), (
                "an output is shared"
            )
            return outputs

        plan = make_plan(watched, inputs)
        filled = {len(inputs) + index for index, (shape, *_) in enumerate(plan._outputs) if shape.numel()}
        assert filled <= set(plan._bases), "no kernel is given one of the outputs"
        return plan

    monkeypatch.setattr(jit, "Plan", watched_plan)
    monkeypatch.setattr(_operator, "_plans", {})
    for mode, layout in itertools.product(MODES.values(), ["first", "last", "strided"]):
        layer, x = case.layer().to(mode.parameters), case.input(dtype=mode.input, layout=layout)
        with jit.recording(capability), mode.context("cpu"):
            step(layer, x)
            with torch.no_grad():
                layer(x)
    assert watcher.seen
    computing = [op for op in watcher.seen if not op.is_view and op.overloadpacket.__name__ not in ALLOCATORS]
    assert not computing


@every_case
@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_results_have_the_shape_and_type_of_the_references(case, mode):
    layer, x = case.layer().to(mode.parameters), case.input(dtype=mode.input)
    with mode.context("cpu"):
        with use_backend(layer, "reference"), torch.no_grad():
            expected = layer(x)
        with jit.recording(90):
            output, gradient = step(layer, x)
    assert (output.shape, output.dtype) == (expected.shape, expected.dtype)
    assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
    assert all(parameter.grad is not None for parameter in layer.parameters())
    assert output.dim() < 3 or output.mT.is_contiguous(), "channels last in must give channels last out"


@every_core
@every_case
@pytest.mark.parametrize("mode", ["bf16", "fp32"])
@pytest.mark.parametrize("layout", ["first", "last"])
def test_a_new_batch_or_length_needs_no_new_kernel(case, capability, mode, layout):
    def variants(batch, length):
        dtype = MODES[mode].input
        with jit.recording(capability) as launches:
            step(case.layer(length).to(dtype), case.input(batch, length, dtype, layout))
        return {(variant.name, variant.constants) for variant in launches}

    known = variants(2, 24)
    for batch, length in [(1, 1026), (3, 1), (1, 2), (7, 129), (40, 300)]:
        new = variants(batch, length) - known
        assert not new, (batch, length)


@every_core
@every_case
def test_frozen_parameters_cost_no_weight_gradient(case, capability):
    def launches_of(layer):
        with jit.recording(capability) as launches, MODES["autocast"].context("cpu"):
            step(layer, case.input(dtype=torch.bfloat16))
        return launches

    trained, frozen = launches_of(case.layer()), launches_of(case.layer().requires_grad_(False))
    assert len(frozen) < len(trained)
    assert not [variant for variant in frozen if "weight_gradient" in variant.name]
    assert not [variant for variant in frozen if dict(variant.constants).get("kParameterGradients")]


@every_case
def test_the_portable_backend_launches_no_hopper_kernel(case):
    with jit.recording(90) as launches:
        step(case.layer(backend="portable"), case.input())
    assert launches
    assert not [variant for variant in launches if variant.name.startswith("sm90/")]


@every_case
def test_an_empty_batch_launches_nothing_and_has_zero_gradients(case):
    layer = case.layer()
    with jit.recording(90) as launches:
        output, _ = step(layer, case.input(batch=0))
    assert len(output) == 0 and not launches
    assert not any(parameter.grad.any() for parameter in layer.parameters())


def test_a_second_derivative_names_the_remedy():
    case = CASES["block on chip"]
    x = case.input().requires_grad_()
    with jit.recording(90), pytest.raises(RuntimeError, match="backend='reference'"):
        torch.autograd.grad(case.layer()(x).sum(), x, create_graph=True)


def test_a_resized_parameter_is_refused_before_any_launch():
    case = CASES["block on chip"]
    layer = case.layer()
    layer.depthwise.bias.data = torch.zeros(7)
    with jit.recording(90) as launches, pytest.raises(RuntimeError, match=r"shape \(256,\)"):
        layer(case.input())
    assert not launches
