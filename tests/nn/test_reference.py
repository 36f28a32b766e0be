"""Each layer's plain path against its definition, written here with loops and sums in float64."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from genomix.nn import Conv1d, DenseBlock, DepthwiseSeparableBlock, DilatedResidualTower, GemvFold
from genomix.nn._statistics import update_running_statistics


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randomised(layer):
    for parameter in layer.double().parameters():
        nn.init.normal_(parameter, std=0.4)
    return layer


def sample(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def gelu(x):
    return x * (1 + torch.erf(x / math.sqrt(2))) / 2


def standardised(x, axes):
    centred = x - x.mean(axes, keepdim=True)
    return centred / (centred.square().mean(axes, keepdim=True) + 1e-5).sqrt()


def convolved(x, weight, bias, dilation=1):
    """Centred taps, with zeros beyond the ends."""
    length, taps = x.shape[2], weight.shape[2]
    y = bias[:, None]
    for tap in range(taps):
        source = torch.arange(length) + (tap - taps // 2) * dilation
        y = y + weight[:, :, tap] @ (x[:, :, source % length] * ((source >= 0) & (source < length)))
    return y


def pair(layer, name):
    return layer.get_parameter(f"{name}.weight"), layer.get_parameter(f"{name}.bias")


def assert_same_function(layer, x, expected):
    found, leaves = layer(x), [x, *layer.parameters()]
    assert_close(found, expected)
    upstream = torch.randn_like(expected)
    assert_close(
        torch.autograd.grad(found, leaves, upstream), torch.autograd.grad(expected, leaves, upstream)
    )


@pytest.mark.parametrize("taps", [1, 3, 5])
@pytest.mark.parametrize("residual", ["input", "layer"])
@pytest.mark.parametrize("norm", ["window", "channel"])
def test_tower(norm, residual, taps):
    layer = randomised(DilatedResidualTower(6, 7, taps, 3, norm=norm, residual=residual))
    h = x = sample(2, 6, 7)
    for index in range(4):  # The last dilation is longer than the input.
        gamma, beta = (value.reshape(6, -1) for value in pair(layer, f"norms.{index}"))
        activated = gelu(gamma * standardised(h, (1, 2) if norm == "window" else 1) + beta)
        h = convolved(activated, *pair(layer, f"convs.{index}"), 2**index) + (x if residual == "input" else h)
    assert_same_function(layer, x, h)


@pytest.mark.parametrize(("taps", "length"), [(1, 5), (9, 20), (9, 1), (31, 12)])
def test_separable_block(taps, length):
    layer, x = randomised(DepthwiseSeparableBlock(3, 5, taps)), sample(2, 3, length)
    filters, bias = pair(layer, "depthwise")
    hidden = convolved(convolved(x, *pair(layer, "pointwise")), torch.eye(5)[:, :, None] * filters, bias)
    assert_same_function(layer, x, x + convolved(gelu(hidden), *pair(layer, "project_back")))


@pytest.mark.parametrize("training", [True, False])
def test_dense_block(training):
    layer = randomised(DenseBlock(3, 3, 2, dilation=[1, 2, 4]))
    layer(3 * sample(2, 3, 9) + 1)  # Moves the running statistics off their defaults.
    layer.train(training)
    h = x = sample(2, 3, 9)
    for index, norm in enumerate(layer.norms):
        stored = (h - norm.running_mean[:, None]) / (norm.running_var[:, None] + 1e-5).sqrt()
        scaled = norm.weight[:, None] * (standardised(h, (0, 2)) if training else stored) + norm.bias[:, None]
        h = torch.cat([h, convolved(scaled.clamp(min=0), *pair(layer, f"convs.{index}"), 2**index)], 1)
    assert layer.out_channels == 9
    assert_same_function(layer, x, h)


def test_dense_blocks_running_statistics_on_both_paths():
    plain, fused = (DenseBlock(3, 2, 2).double() for _ in range(2))
    output = plain(3 * sample(2, 3, 5) + 1).detach()
    read = output[:, :5]
    # What the kernels hand back: the last layer's means and biased variances.
    update_running_statistics(
        fused.norms, torch.stack([read.mean((0, 2)), read.var((0, 2), correction=0)], 1), 10
    )
    for layer in plain, fused:
        for norm, width in zip(layer.norms, (3, 5), strict=True):
            assert_close(norm.running_mean, 0.1 * output[:, :width].mean((0, 2)))
            assert_close(norm.running_var, 0.9 + 0.1 * output[:, :width].var((0, 2)))
            assert norm.num_batches_tracked == 1


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("reduction", ["sum", "mean", "fixed", "learnt"])
def test_gemv_fold(reduction, bias):
    given = {"fixed": torch.randn(4), "learnt": nn.Parameter(torch.randn(4))}.get(reduction, reduction)
    layer, x = randomised(GemvFold(6, 4, bias, reduction=given, scale=1.5)), sample(2, 3, 6)
    unfolded = x @ layer.weight.T + (layer.bias if bias else 0)
    weights = {"sum": 1, "mean": 1 / 4}.get(reduction, layer.reduction_weights)
    assert len(list(layer.parameters())) == 1 + bias + (reduction == "learnt")
    assert_same_function(layer, x, 1.5 * (unfolded * weights).sum(-1))


@pytest.mark.parametrize(
    ("activation", "function"), [(None, nn.Identity()), ("gelu", gelu), ("relu", torch.relu)]
)
@pytest.mark.parametrize(
    "settings",
    [
        (3,),
        (4, 3, 5, 2),
        (5, 1, "same", 2),
        ((3,), (2,), "valid"),
        (3, 1, 1, 1, 2, False),
        (3, 1, 2, 1, 1, True, "circular"),
    ],
)
def test_conv1d_is_interchangeable_with_torchs(settings, activation, function):
    torch.manual_seed(1)
    stock = nn.Conv1d(4, 6, *settings, dtype=torch.float64)
    torch.manual_seed(1)
    layer = Conv1d(4, 6, *settings, dtype=torch.float64, activation=activation)
    assert isinstance(layer, nn.Conv1d)
    assert_close(layer.state_dict(), stock.state_dict(), rtol=0, atol=0)
    for x in sample(2, 4, 17), sample(4, 17), sample(0, 4, 17):
        assert_close(layer(x), function(stock(x)))


@pytest.mark.parametrize(
    ("layer", "weights"),
    [
        (DilatedResidualTower(4, 7, 3, 0), {"norms.0": (4, 7), "convs.0": (4, 4, 3)}),
        (DilatedResidualTower(4, None, 3, 0, norm="channel"), {"norms.0": (4,), "convs.0": (4, 4, 3)}),
        (
            DepthwiseSeparableBlock(4, 6, 9),
            {"pointwise": (6, 4, 1), "depthwise": (6, 1, 9), "project_back": (4, 6, 1)},
        ),
        (DenseBlock(4, 1, 2), {"norms.0": (4,), "convs.0": (2, 4, 3)}),
        (nn.Sequential(GemvFold(4, 6)), {"0": (6, 4)}),
    ],
)
def test_parameter_names_and_shapes_are_those_of_saved_models(layer, weights):
    parameters = dict(layer.named_parameters())
    assert list(parameters) == [f"{name}.{kind}" for name in weights for kind in ("weight", "bias")]
    assert {name: parameters[f"{name}.weight"].shape for name in weights} == weights


def test_the_window_norm_stays_channels_last_through_loading_and_casting():
    layer = DilatedResidualTower(4, 7, 3, 1)
    state = {name: torch.randn(value.shape) for name, value in layer.state_dict().items()}
    layer.load_state_dict(state)
    assert_close(layer.state_dict(), state)
    assert {parameter.stride() for parameter in layer.bfloat16().norms.parameters()} == {(1, 4)}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: DilatedResidualTower(8, 9, 4, 1), "kernel_size must be odd"),
        (lambda: DilatedResidualTower(0, 9, 3, 1), "channels must be at least 1"),
        (lambda: DilatedResidualTower(8, None, 3, 1), "window norm needs seq_len"),
        (lambda: DilatedResidualTower(8, 9, 3, -1), "max_dilation_power must be at least 0"),
        (lambda: DilatedResidualTower(8, 9, 3, 1, norm="batch"), "'window', 'channel', not 'batch'"),
        (lambda: DilatedResidualTower(8, 9, 3, 1, residual=None), "'input', 'layer', not None"),
        (lambda: DepthwiseSeparableBlock(8, 16, 2), "kernel_size must be odd"),
        (lambda: DepthwiseSeparableBlock(8, 16, 3, backend="cuda"), "backend must be one of"),
        (lambda: Conv1d(8, 8, 3, activation="tanh"), "activation must be one of"),
        (lambda: DenseBlock(8, 2, 8, dilation=[1]), "1 values for 2 layers"),
        (lambda: DenseBlock(8, 2, 8, dilation=0), "dilation must be at least 1"),
        (lambda: GemvFold(8, 4, reduction="max"), "reduction must be one of"),
        (lambda: GemvFold(8, 4, reduction=torch.ones(8)), r"shape \(4,\)"),
    ],
)
def test_a_bad_argument_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("layer", "shape", "expected"),
    [
        (DilatedResidualTower(8, 9, 3, 1), (2, 8, 10), "(batch, 8, 9)"),
        (DilatedResidualTower(8, None, 3, 1, norm="channel"), (2, 9, 8), "(batch, 8, length >= 1)"),
        (DepthwiseSeparableBlock(8, 16, 3), (2, 8, 0), "(batch, 8, length >= 1)"),
        (Conv1d(8, 8, 3, dilation=4), (2, 8, 8), "(batch, 8, length >= 9)"),
        (DenseBlock(8, 2, 8), (1, 2, 8, 9), "(batch, 8, length >= 1)"),
        (GemvFold(8, 4), (8, 4), "(..., 8)"),
    ],
)
def test_a_wrong_shape_is_told_the_right_one(layer, shape, expected):
    with pytest.raises(ValueError) as raised:
        layer(torch.zeros(shape))
    assert f"{expected}, not {shape}" in str(raised.value)
