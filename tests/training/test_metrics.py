import math

import numpy as np
import pytest
import torch

from genomix.data import Track
from genomix.models import Metadata
from genomix.training._metrics import Scores, Tally
from tests.training import toy


def scores_of(tracks, outputs, targets, mask):
    tally = Tally(Metadata(window=8, bin_size=4, tracks=tuple(tracks)), torch.device("cpu"))
    for batch in zip(*(torch.from_numpy(a).split(7) for a in (outputs, targets * mask, mask)), strict=True):
        tally.add(*batch, torch.zeros(1))
    return tally.scores()


def test_figures_match_their_definitions():
    rng = np.random.default_rng(0)
    shape = (40, 3, 50)
    targets = rng.gamma(2, 1, shape)
    outputs = targets + rng.gamma(2, 1, shape)
    targets[:, 1] += 1e4  # A mean far above the spread.
    outputs[:, 1] += 1e4
    targets[:, 2] = rng.random((40, 50)) < 0.1
    outputs[:, 2] = 1 / (1 + np.exp(3 - 2 * targets[:, 2] - rng.normal(size=(40, 50))))
    mask = rng.random(shape) < 0.8
    tracks = [Track("c", sum_stat="sum_sqrt", scale=0.5), Track("s", kind="signed"), Track("p", kind="peaks")]
    scores = scores_of(tracks, outputs, targets, mask)

    pairs = [(outputs[:, t][mask[:, t]], targets[:, t][mask[:, t]]) for t in range(3)]
    for row, (x, y) in zip(scores.tracks.values(), pairs, strict=True):
        assert (row["n"], row["pearson_r"]) == pytest.approx((len(x), np.corrcoef(x, y)[0, 1]))
    counts = [((values + 1) ** 2 - 1) / 0.5 for values in pairs[0]]
    log1p_r = np.corrcoef(np.log1p(counts))[0, 1]
    assert scores.tracks["c"]["log1p_r"] == pytest.approx(log1p_r)
    assert scores.tracks["s"]["rmse"] == pytest.approx(np.sqrt(np.mean(np.subtract(*pairs[1]) ** 2)))
    hits = pairs[2][1][np.argsort(-pairs[2][0])]
    precision = (np.cumsum(hits) / np.arange(1, len(hits) + 1))[hits == 1].mean()
    assert scores.tracks["p"]["auprc"] == pytest.approx(precision, abs=1e-3)
    assert scores.score == pytest.approx(
        (log1p_r + scores.tracks["s"]["pearson_r"] + precision) / 3, abs=1e-3
    )


def test_undefined_figures_are_na_and_stay_out_of_the_means():
    values = np.random.default_rng(0).random((9, 4, 5))
    targets, mask = values.copy(), np.ones(values.shape, bool)
    targets[:, 1], mask[:, 2], targets[:, 3] = 0.3, False, 0
    tracks = [Track('a "b"\tc'), Track("constant"), Track("absent"), Track("no peak", kind="peaks")]
    scores = scores_of(tracks, values, targets, mask)
    assert math.isnan(scores.tracks["constant"]["pearson_r"])
    assert scores.score == pytest.approx(1)
    rows = toy.table(scores.table())
    assert rows['a "b" c']["pearson_r"] == rows["(mean)"]["pearson_r"] == 1
    assert (rows["absent"], rows["no peak"]) == ({"n": 0}, {"n": 45})


def test_names_stay_text_in_the_table_and_numbers_stay_numbers():
    scores = Scores(tracks={"=1+1": {"n": 3, "pearson_r": -0.5}, "a\tb": {"n": 1, "pearson_r": 0.0}})
    assert scores.table().splitlines()[1:] == ["'=1+1\t3\t-0.5000", "a b\t1\t0.0000", "(mean)\t4\t-0.2500"]
