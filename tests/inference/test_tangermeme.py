import copy
import pickle

import numpy as np
import pytest
import torch

from genomix.data import Track, one_hot
from genomix.inference import TrackSum, explain
from genomix.nn import use_backend
from tests.inference.support import (
    BIN,
    CROP,
    TRACKS,
    WINDOW,
    by_definition,
    label_model,
    random_dna,
    random_model,
    write_fasta,
)

pytest.importorskip("tangermeme")

from tangermeme.deep_lift_shap import deep_lift_shap
from tangermeme.predict import predict
from tangermeme.saturation_mutagenesis import saturation_mutagenesis

SEQUENCE = random_dna(WINDOW)


def test_predict_gives_the_sum_in_original_units():
    model = random_model()
    summed = pickle.loads(
        pickle.dumps(copy.deepcopy(TrackSum(model, tracks=["tss+", "open"], bins=slice(3, 9))))
    )
    found = predict(summed, one_hot(SEQUENCE)[None], device="cpu")
    assert found.shape == (1, 1)
    assert found.item() == pytest.approx(by_definition(model, SEQUENCE)[:2, 3:9].sum(), rel=1e-5)
    assert not any(module.training for module in summed.modules())


def test_mutagenesis_equals_tangermemes(tmp_path):
    model, fasta = random_model(), write_fasta(tmp_path / "g.fa", {"c": SEQUENCE})
    (ours,) = explain(model, fasta, "c:105-152", tracks="tss+")
    assert ours.span.start == CROP * BIN
    summed = TrackSum(model, tracks="tss+", bins=slice(104 // BIN - CROP, 152 // BIN - CROP))
    x = one_hot(SEQUENCE)[None]
    theirs = saturation_mutagenesis(summed, x, start=104, end=152, target=0, hypothetical=True, device="cpu")
    assert theirs.abs().max() > 0.01
    np.testing.assert_allclose(ours.attributions, theirs[0], atol=1e-5)


MIXED = (*TRACKS, Track("peak", kind="peaks"), Track("ratio", kind="signed", clip_soft=0.1))


@pytest.mark.filterwarnings("error:Convergence deltas")
@pytest.mark.parametrize("make", [lambda: random_model(0, tracks=MIXED), lambda: label_model("classes")])
def test_deeplift_converges_without_attention(make):
    model = make()
    length, tracks = model.metadata.window, ["bend"] if model.metadata.pooled else None
    x, references = (one_hot(torch.randint(4, shape)) for shape in ((2, length), (2, 3, length)))
    summed = TrackSum(model, tracks=tracks)
    with use_backend(model, "reference"):
        attributions = deep_lift_shap(summed, x, references=references, device="cpu")
    with torch.no_grad():
        change = summed(x)[:, 0] - summed(references.flatten(0, 1)).view(2, 3).mean(1)
    torch.testing.assert_close(attributions.sum((1, 2)), change, atol=1e-4, rtol=1e-3)
