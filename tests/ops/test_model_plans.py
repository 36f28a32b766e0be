"""What a whole backbone launches, recorded on the CPU."""

from collections import Counter

import pytest
import torch

from genomix import jit
from genomix.data import one_hot
from genomix.models import Backbone
from genomix.nn import use_backend

pytestmark = pytest.mark.nvrtc


def launches_of(trunk, batch=2, length=96, dtype=torch.bfloat16, contiguous=False):
    x = one_hot(torch.zeros(batch, length, dtype=torch.uint8))
    x = x.contiguous() if contiguous else x
    with jit.recording(90) as launches, torch.autocast("cpu", enabled=dtype != torch.float32):
        output = trunk(x)
        output.backward(torch.empty_like(output))
    return launches


@pytest.fixture
def trunk():
    trunk = Backbone(bin_size=6, tower_layers=0, attention_layers=1)
    with use_backend(trunk, "fused"):
        yield trunk


def test_norms_and_rotations_are_fused_and_no_activation_changes_layout(trunk):
    launches = launches_of(trunk)
    counts = Counter(variant.name for variant in launches)
    assert counts["stream/column_moments.cu"] == 3  # the stem's norm and each stage's
    assert counts["stream/row_moments.cu"] == 3  # two in the attention layer, and the last
    assert counts["stream/rotate.cu"] == 2
    assert (
        counts["stream/relayout.cu"] <= 3
    )  # the stem pads its four channels both ways, and cuts its gradient
    assert {dict(variant.constants).get("kPool") for variant in launches} == {None, 1, 2, 3}


def test_a_contiguous_input_costs_no_more_launches(trunk):
    assert launches_of(trunk, contiguous=True) == launches_of(trunk)


def test_fp32_keeps_the_stock_norms(trunk):
    assert not [variant for variant in launches_of(trunk, dtype=torch.float32) if "norm" in variant.name]


def test_a_new_batch_or_length_needs_no_new_kernel(trunk):
    known = set(launches_of(trunk))
    for batch, length in (1, 1026), (5, 6):
        assert set(launches_of(trunk, batch, length)) <= known


@pytest.mark.parametrize("training", [False, True])
def test_one_compiled_graph_launches_what_eager_mode_does(trunk, training):
    def without_copies(launches):
        return [variant for variant in launches if variant.name != "stream/relayout.cu"]

    torch.compiler.reset()
    try:
        traced = launches_of(torch.compile(trunk.train(training), fullgraph=True, backend="aot_eager"))
    finally:
        torch.compiler.reset()
    assert without_copies(traced) == without_copies(launches_of(trunk))
