"""Every layer's outputs and gradients against float64, on both fused paths."""

import random
from functools import partial

import pytest
import torch

from benchmarks.accuracy import MODES, evaluate
from genomix.nn import Conv1d, DenseBlock, DepthwiseSeparableBlock, DilatedResidualTower, GemvFold
from tests.nn.gpu_checks import LAYERS, PATHS, assert_accurate, prepared

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", LAYERS)
def test_every_mode(name, mode, backend):
    layout = "first" if mode == "fp32" else "last"
    assert_accurate(*prepared(*LAYERS[name], mode, layout), mode, backend)


def draw_size(draw):
    return draw.choice([1, 1, 2, 3, 7]), draw.choice([1, 2, 5, 63, 64, 65, 127, 129, 300, 1026, 2114])


def draw_width(draw):
    return draw.choice([8, 24, 32, 40, 64, 72, 128, 136, 192, 200, 256, 264, 384, 520, 768, 1536])


def draw_tower(draw):
    (batch, length), width = draw_size(draw), draw_width(draw)
    options = {"norm": draw.choice(["window", "channel"]), "residual": draw.choice(["input", "layer"])}
    taps, power = draw.choice([1, 3, 3, 5, 7]), draw.choice([0, 1, 2, 3, 8] if width <= 256 else [0, 2])
    return partial(DilatedResidualTower, width, length, taps, power, **options), (batch, width, length)


def draw_block(draw):
    (batch, length), width = draw_size(draw), draw_width(draw)
    expanded, taps = (
        draw.choice([width, 2 * width, draw_width(draw)]),
        draw.choice([1, 3, 5, 7, 9, 9, 15, 31]),
    )
    return partial(DepthwiseSeparableBlock, width, expanded, taps), (batch, width, length)


def draw_conv(draw):
    (batch, length), inputs, outputs = (
        draw_size(draw),
        *(draw.choice([1, 4, 13, 32, 64, 100, 256, 300]) for _ in "io"),
    )
    taps, stride, dilation = (
        draw.choice([1, 2, 3, 5, 8, 15]),
        draw.choice([1, 1, 2, 3]),
        draw.choice([1, 1, 2, 7]),
    )
    padding = draw.choice([0, 2, 20, "same" if stride == 1 else "valid"])
    options = {"bias": draw.random() < 0.7, "activation": draw.choice([None, "gelu", "relu"])}
    shape = batch, inputs, length + dilation * (taps - 1)
    return partial(Conv1d, inputs, outputs, taps, stride, padding, dilation, **options), shape


def draw_dense_block(draw):
    (batch, length), width, training = draw_size(draw), draw.choice([8, 24, 64, 256]), draw.random() < 0.7
    sizes = width, draw.choice([1, 2, 4]), draw.choice([8, 32, 48]), draw.choice([1, 3, 5])
    dilation = draw.choice([1, 3])

    def build():
        block = DenseBlock(*sizes, dilation=dilation)
        for norm in block.norms:
            norm.running_mean.normal_(0, 0.3), norm.running_var.uniform_(0.5, 2)
        return block.train(training)

    return build, (batch, width, length + 30)


def draw_gemv_fold(draw):
    features, outputs, rows = draw_width(draw), draw.choice([1, 7, 300, 5313]), draw_size(draw)
    kind, bias = draw.choice(["sum", "mean", "fixed", "learnt"]), draw.random() < 0.7

    def build():
        weights = {"fixed": torch.randn(outputs), "learnt": torch.nn.Parameter(torch.randn(outputs))}
        return GemvFold(features, outputs, bias, reduction=weights.get(kind, kind), scale=0.5)

    return build, (*rows, features)


DRAWS = [draw_tower, draw_block, draw_conv, draw_dense_block, draw_gemv_fold]


def drawn_case(kind, seed):
    draw = random.Random(f"{kind.__name__} {seed}")
    return *kind(draw), draw.choice(list(MODES)), draw.choice(["last", "last", "first", "strided"])


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("kind", DRAWS)
def test_drawn_shapes_types_and_layouts(kind, seed, backend):
    build, shape, mode, layout = drawn_case(kind, seed)
    assert_accurate(*prepared(build, shape, mode, layout, seed), mode, backend)


@pytest.mark.parametrize("norm", ["window", "channel"])
@pytest.mark.parametrize("residual", ["input", "layer"])
def test_tower_with_several_tiles_for_each_block(norm, residual):
    build = partial(DilatedResidualTower, 256, 4099, 3, 8, norm=norm, residual=residual)
    assert_accurate(*prepared(build, (11, 256, 4099)))


def test_block_with_several_tiles_for_each_block():
    assert_accurate(*prepared(LAYERS["block"][0], (11, 256, 4099)))


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("mode", ["fp32", "bf16"])
@pytest.mark.parametrize("name", ["window_tower", "channel_tower", "dense_block"])
def test_mean_a_hundred_times_the_spread(name, mode, backend):
    layer, x = prepared(*LAYERS[name], mode)
    assert_accurate(layer, x + 100, mode, backend)


@pytest.mark.parametrize("scale", [1e-12, 1e9])
@pytest.mark.parametrize("name", ["window_tower", "block", "strided_conv"])
def test_fp32_far_outside_the_range_of_fp16(name, scale):
    layer, x = prepared(*LAYERS[name], "fp32")
    assert_accurate(layer, x, "fp32", gradient_scale=scale)
    assert_accurate(layer, x * scale, "fp32", gradient_scale=None)


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("name", LAYERS)
def test_parameters_that_are_misaligned_or_strided(name, backend):
    layer, x = prepared(*LAYERS[name])
    layer.backend = backend
    expected = evaluate(layer, x, MODES["bf16"])
    for index, parameter in enumerate(layer.parameters()):
        step = 1 + index % 2
        memory = parameter.new_empty(step * parameter.numel() + 1)
        parameter.data = memory[1::step].view(parameter.shape).copy_(parameter.data)
    found = evaluate(layer, x, MODES["bf16"])
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("norm", ["window", "channel"])
@pytest.mark.parametrize("mode", ["bf16", "fp32", "autocast"])
@pytest.mark.parametrize("width", [72, 264, 520, 2048])
def test_tower_with_a_partly_filled_last_tile(width, mode, norm):
    layer, x = prepared(partial(DilatedResidualTower, width, 150, 3, 2, norm=norm), (3, width, 150), mode)
    assert_accurate(layer, x + 3, mode)
