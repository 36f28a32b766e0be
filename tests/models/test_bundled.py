"""The bundled model is a file of format 1, which every later release must read with the same meaning."""

from pathlib import Path

import pytest
import torch

from genomix import load_model
from genomix.data import Genome, one_hot
from genomix.models._file import _BUNDLED

GENOME = Path(__file__).parents[2] / "data_samples" / "genome.fa.gz"
START = 907_136  # The window is centred on the promoter of RPO26, a plus-strand gene.


def test_yeast_tss_predicts_what_it_did_when_it_was_saved():
    model, x = load_model("yeast-tss"), one_hot(Genome(GENOME).fetch("XVI", START, START + 8192))
    with torch.no_grad():
        (tracks,) = model(x[None])
    assert tracks.sum(1).tolist() == pytest.approx([79.6457, 82.2140, 96.4605, 97.2817], rel=1e-4)
    assert tracks.argmax(1).tolist() == [96, 135, 96, 134]


def test_each_model_is_small_and_has_a_card():
    models = list(_BUNDLED.glob("*.safetensors"))
    assert models
    for model in models:
        assert model.stat().st_size < 5e6
        assert model.with_suffix(".md").is_file()
