"""The fused norms and rotary positions inside the model, against float64."""

import random
from functools import partial

import pytest
import torch

from benchmarks.accuracy import MODES, evaluate
from genomix.nn._norms import LayerNorm, PooledBatchNorm
from genomix.nn._rotary import Rotary, rotations
from tests.nn.gpu_checks import assert_accurate, kernels_run_by, prepared
from tests.nn.test_accuracy_gpu import draw_size, draw_width

pytestmark = pytest.mark.gpu
NARROW_MODES = ["bf16", "fp16", "autocast"]


class Turned(Rotary):
    def forward(self, x):
        return super().forward(x, rotations(x.shape[1], self.head_width, x))


def draw_batch_norm(draw):
    (batch, length), width, training = draw_size(draw), draw_width(draw), draw.random() < 0.7
    pool, gelu = draw.choice([1, 2, 2, 3, 5, 7]), draw.random() < 0.5

    def build():
        layer = PooledBatchNorm(width, pool, gelu=gelu)
        layer.norm.running_mean.normal_(0, 0.3), layer.norm.running_var.uniform_(0.5, 2)
        return layer.train(training)

    return build, (batch, width, pool * (length + 30)), draw.choice(NARROW_MODES)


def draw_layer_norm(draw):
    width = draw_width(draw)
    return partial(LayerNorm, width), (*draw_size(draw), width), draw.choice(NARROW_MODES)


def draw_rotary(draw):
    heads, head_width = draw.choice([1, 3, 8]), draw.choice([16, 48, 128])
    return partial(Turned, head_width), (*draw_size(draw), 3 * heads * head_width), draw.choice(list(MODES))


PARTS = {
    draw_batch_norm: "genomix_norm_backward",
    draw_layer_norm: "genomix_norm_backward",
    draw_rotary: "genomix_rotate",
}


def drawn_part(kind, seed):
    draw = random.Random(f"{kind.__name__} {seed}")
    return *kind(draw), draw.choice(["last", "first", "strided"])


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("kind", PARTS)
def test_drawn_shapes_types_and_layouts(kind, seed):
    build, shape, mode, layout = drawn_part(kind, seed)
    layer, x = prepared(build, shape, mode, layout, seed)
    assert_accurate(layer, x, mode)
    assert PARTS[kind] in kernels_run_by(lambda: evaluate(layer, x, MODES[mode]))


@pytest.mark.parametrize("build", [partial(PooledBatchNorm, 128, 2), partial(LayerNorm, 128)])
@pytest.mark.parametrize("offset", [0, 100])
def test_many_rows_and_a_mean_far_from_zero(build, offset):
    layer, x = prepared(build, (2048, 128, 128), "autocast")
    assert_accurate(layer, x + offset, "autocast")


def test_a_batch_norm_passes_nan_on():
    layer, x = prepared(partial(PooledBatchNorm, 16, 2, gelu=True), (2, 16, 64))
    layer.backend = "fused"
    x[1, 3, -1] = torch.nan
    assert layer(x).isnan().all(dim=(0, 2)).tolist() == [channel == 3 for channel in range(16)]
