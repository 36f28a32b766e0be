"""The whole backbone on its fused path."""

import copy

import pytest
import torch

from benchmarks.accuracy import MODES, Error, evaluate, randomised
from genomix.data import one_hot
from genomix.models import Backbone
from genomix.nn import use_backend
from tests.nn.gpu_checks import kernels_run_by

pytestmark = pytest.mark.gpu


@pytest.fixture
def trunk():
    torch.manual_seed(0)
    return randomised(Backbone(bin_size=32)).cuda()


@pytest.fixture
def x():
    return one_hot(torch.randint(5, (4, 8192), dtype=torch.uint8, device="cuda"))


def results(trunk, x, backend, precise=False):
    twin = copy.deepcopy(trunk).double() if precise else copy.deepcopy(trunk)
    with use_backend(twin, backend):
        found = evaluate(twin, x.double() if precise else x, MODES["autocast"])

    def joined(wanted):
        return torch.cat([values.flatten() for name, values in found.items() if wanted(name)])

    return {
        "output": found["output"],
        "input gradient": found["x.grad"],
        "parameter gradients": joined(lambda name: name.endswith(".grad") and name != "x.grad"),
        "running statistics": joined(lambda name: "running" in name),
    }


@pytest.mark.parametrize("training", [True, False])
def test_it_meets_the_accuracy_rule(trunk, x, training):
    trunk.train(training)
    ours, stock = results(trunk, x, "fused"), results(trunk, x, "reference")
    for name, truth in results(trunk, x, "reference", precise=True).items():
        for found, allowed in zip(Error.of(ours[name], truth), Error.of(stock[name], truth), strict=True):
            assert found <= 2 * allowed, name


def test_no_stock_norm_or_convolution_is_left_and_attention_is_flash(trunk, x):
    def stock_operators(backend):
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities) as profile, use_backend(trunk, backend):
            evaluate(trunk, x, MODES["autocast"])
        return {event.name for event in profile.events()} & replaced

    replaced = {"aten::convolution", "aten::batch_norm", "aten::layer_norm"}
    assert stock_operators("reference") == replaced
    assert not stock_operators("auto")
    kernels = kernels_run_by(lambda: evaluate(trunk, x, MODES["autocast"]))
    assert {"genomix_column_moments", "genomix_norm_backward", "genomix_rotate"} <= set(kernels)
    assert any("flash" in name for name in kernels)


def test_checkpointing_saves_memory_and_changes_no_result(trunk, x):
    def run(checkpointing):
        trunk.checkpointing = checkpointing
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return results(trunk, x, "fused"), torch.cuda.max_memory_allocated() - before

    run(False)  # Libraries allocate their workspaces.
    (plain, plain_bytes), (recomputed, recomputed_bytes) = run(False), run(True)
    assert recomputed_bytes < plain_bytes
    for name in "output", "running statistics":
        assert torch.equal(recomputed[name], plain[name])
    for name in "input gradient", "parameter gradients":  # Attention's backward adds in no fixed order.
        assert Error.of(recomputed[name], plain[name].double()).norm < 0.02
