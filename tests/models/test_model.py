import pytest
import torch
from torch import nn

from genomix import InputError
from genomix.cli._compose import compose_runs
from genomix.data import Track, one_hot
from genomix.models import Backbone, Metadata, SequenceModel
from genomix.models._attention import TransformerLayer
from genomix.nn import DepthwiseSeparableBlock, DilatedResidualTower
from genomix.nn._rotary import rotations

SMALL = {"widths": [8, 8, 16], "tower_layers": 2, "attention_layers": 0, "features": 8}
TRACKS = (Track("c"), Track("s", kind="signed"), Track("p", kind="peaks"))


def build(bin_size=4, crop=1, task="tracks", tracks=TRACKS, **architecture):
    torch.manual_seed(0)
    metadata = Metadata(window=16 * bin_size, bin_size=bin_size, crop=crop, tracks=tracks, task=task)
    return SequenceModel(metadata, {**SMALL, **architecture}).eval()


def dna(length, batch=2):
    return one_hot(torch.randint(4, (batch, length), dtype=torch.uint8))


def test_each_kind_of_track_gets_its_own_activation():
    model, x = build(attention_layers=1, attention_width=24), dna(80)
    logits = model.head.linear(model.embed(x).mT).mT
    expected = torch.stack([nn.Softplus()(logits[:, 0]), logits[:, 1], logits[:, 2].sigmoid()], 1)
    assert expected.shape == (2, 3, 18)
    torch.testing.assert_close(model(x), expected)
    torch.testing.assert_close(model(x.contiguous(), [2, 0]), expected[:, [2, 0]])


@pytest.mark.parametrize("count", [3, 300])
def test_outputs_are_float32_under_autocast(count):
    model, x = build(tracks=tuple(Track(str(n)) for n in range(count)), attention_layers=1), dna(64)
    with torch.autocast("cpu", torch.bfloat16):
        reduced = model(x)
    torch.testing.assert_close(reduced, model(x), atol=0.03, rtol=0)


@pytest.mark.parametrize("count", [300, 304])
def test_a_wide_head_is_its_linear_layer_whether_or_not_it_is_padded(count):
    model, x = build(tracks=tuple(Track(str(n), kind="signed") for n in range(count))), dna(64)
    torch.testing.assert_close(model(x), model.head.linear(model.embed(x).mT).mT)


def test_a_class_model_takes_any_length_and_gives_probabilities():
    model, x = build(task="classes", tracks=tuple(Track(name, kind="peaks") for name in "abc")), dna(13)
    torch.testing.assert_close(model(x).sum(1), torch.ones(2))
    torch.testing.assert_close(model(x, [1]), model(x)[:, 1:2])
    assert model.embed(x).shape == (2, 8)


@pytest.mark.parametrize("bin_size", [4, 6, 25])
def test_reach_is_exactly_how_far_a_bin_sees(bin_size):
    model = build(bin_size, crop=0).double()
    x = dna(61 * bin_size, 1).double().requires_grad_()
    model(x)[0, 0, 30].backward()
    seen = x.grad.abs().sum((0, 1)).nonzero()
    assert (seen.min(), seen.max()) == (30 * bin_size - model.reach, 31 * bin_size - 1 + model.reach)
    assert build(attention_layers=1).reach is None


def test_stages_run_one_by_one_give_the_whole_model():
    model, x = build(attention_layers=1), dna(64)
    h = x
    for stage in model.trunk.stages:
        h = stage(h)
    torch.testing.assert_close(model.read_out(model.trunk.finish(h)[:, :, 1:-1]), model(x))


def test_blocks_are_handed_channels_last():
    model, strides = build(), []
    for layer in model.modules():
        if isinstance(layer, DepthwiseSeparableBlock):
            layer.register_forward_pre_hook(lambda _, inputs: strides.append(inputs[0].stride(1)))
            # As the fused kernels answer.
            layer.register_forward_hook(lambda _, inputs, output: output.mT.contiguous().mT)
    model(dna(64).contiguous())
    assert strides == [1, 1]


def test_attention_knows_distances_but_not_places():
    torch.manual_seed(0)
    layer, x = TransformerLayer(8, 2, 4, 0.0).double(), torch.randn(1, 6, 8, dtype=torch.float64)
    turns = rotations(50, 4, x)
    torch.testing.assert_close(layer(x, turns[:, :6]), layer(x, turns[:, 44:]))
    assert not torch.allclose(layer(x.flip(1), turns[:, :6]).flip(1), layer(x, turns[:, :6]), atol=1e-4)


def test_checkpointing_keeps_gradients_and_running_statistics():
    x, results = dna(64), []
    for checkpointing in (False, True):
        model = build(attention_layers=1, dropout=0.3).train()
        model.trunk.checkpointing = checkpointing
        model(x).sum().backward()
        results.append([p.grad for p in model.parameters()] + [b for b in model.buffers() if b.dim()])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("shape", [(4, 64), (1, 64, 4), (1, 4, 63), (1, 4, 8)])
def test_a_wrong_input_is_explained(shape):
    with pytest.raises(ValueError, match=r"expected one-hot|multiple of 4 above 8"):
        build()(torch.zeros(shape))


class Cropping(nn.Module):
    def __init__(self, bin_size, crop=0):
        super().__init__()
        self.pool, self.crop = nn.AvgPool1d(bin_size), crop

    def forward(self, x):
        return self.pool(x)[:, :, self.crop : -self.crop or None]


def test_a_users_trunk_may_crop_by_itself_but_not_wrongly():
    def embedding(crop):
        metadata = Metadata(window=64, bin_size=4, crop=2, tracks=TRACKS)
        return SequenceModel(metadata, {"_target_": f"{__name__}.Cropping", "crop": crop}).embed(x)

    x = dna(64)
    assert torch.equal(embedding(0), embedding(2))
    with pytest.raises(InputError, match=r"not \(batch, features, 16\)"):
        embedding(1)


@pytest.mark.parametrize("preset", ["tiny", "small", "conv", "short", "enformer"])
def test_presets_keep_the_fused_layers_at_widths_that_they_take(preset):
    ((_, config),) = compose_runs([f"model={preset}"], False, None)
    settings = config["model"]
    window, crop, *_ = (settings.pop(key) for key in ("window", "crop", "backend", "_target_"))
    with torch.device("meta"):
        trunk = Backbone(**settings)
    for kind in (DepthwiseSeparableBlock, DilatedResidualTower):
        widths = {layer.channels for layer in trunk.modules() if isinstance(layer, kind)}
        assert widths and widths <= {128, 256}
    if preset == "conv":
        assert trunk.reach <= crop * trunk.bin_size
    if preset == "enformer":
        assert (window, window // trunk.bin_size - 2 * crop, len(trunk.attention)) == (196_608, 896, 11)
        assert sum(parameter.numel() for parameter in trunk.parameters()) > 150e6
