import io

import numpy as np
import pytest
import torch

from genomix import InputError
from genomix.data import Region, Track, one_hot
from genomix.inference import TrackSum, explain, predict
from tests.inference.support import (
    BIN,
    CROP,
    by_definition,
    called,
    cut,
    label_model,
    random_dna,
    random_model,
    reverse_complement,
    write_fasta,
)

CHROM = random_dna(500) + "N" + random_dna(499, 1)


@pytest.fixture
def fasta(tmp_path):
    return write_fasta(tmp_path / "genome.fa", {"c": CHROM, "d": "ACGT"})


def window_of(explanation):
    span = explanation.span
    start = span.start - CROP * BIN
    bins = slice((explanation.target.start - span.start) // BIN, (explanation.target.end - span.start) // BIN)
    return start, cut(CHROM, start, span.end - span.start + 2 * CROP * BIN), bins


@pytest.mark.parametrize(
    ("region", "target", "summed"),
    [
        ("c:498-503", "c:530-561", (528, 568)),
        ("c:1-4", None, (0, 8)),
        ("c:998-1,000", "c:900-910", (896, 912)),
    ],
)
@pytest.mark.parametrize("attention", [0, 1])
def test_mutagenesis_equals_editing_each_base(fasta, attention, region, target, summed):
    model = random_model(attention)
    (found,) = explain(model, fasta, region, tracks=["tss-", "open"], target=target, batch_size=6)
    assert found.target[1:3] == summed
    start, sequence, bins = window_of(found)

    def total(sequence):
        return by_definition(model, sequence)[1:, bins].sum()

    places = range(found.region.start - start, found.region.end - start)
    expected = [
        [total(sequence[:i] + base + sequence[i + 1 :]) - total(sequence) for i in places] for base in "ACGT"
    ]
    np.testing.assert_allclose(found.effects, expected, atol=5e-6)
    assert found.total == pytest.approx(total(sequence), rel=1e-5)
    assert not (found.effects * found.sequence).any()
    np.testing.assert_array_equal(found.sequence, one_hot(CHROM[found.region.start : found.region.end]))


def test_without_attention_a_long_region_is_explained_as_it_is_predicted(fasta):
    model = random_model(attention=0)
    (found,) = explain(model, fasta, "c:101-700", method="gradient")
    assert found.total == pytest.approx(next(predict(model, fasta, "c:101-700")).values.sum(), rel=1e-5)


def test_gradients_match_finite_differences_for_each_region_of_a_batch(fasta):
    model = random_model().double()
    for found in explain(
        model, fasta, ["c:101-104", "c:499-510", "c:1-3"], tracks="tss+", method="gradient", batch_size=2
    ):
        start, sequence, bins = window_of(found)
        x, summed = one_hot(sequence).double()[None], TrackSum(model, tracks="tss+", bins=bins)
        for base in range(4):
            step = torch.zeros_like(x)
            place = found.region.start - start + 2
            step[0, :, place] = 1e-5 * (torch.eye(4)[base] - x[0, :, place])
            slope = (summed(x + step) - summed(x - step)).item() / 2e-5
            assert found.effects[base, 2] == pytest.approx(slope, abs=1e-6)
        assert np.abs(found.effects).max() > 1e-3
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


def test_a_label_model_is_explained_on_the_regions_strand(fasta):
    model, sequence = label_model(), reverse_complement(CHROM[10:57])
    (found,) = explain(model, fasta, Region("c", 10, 57, "", "-"), tracks="twist")
    for base, effect in zip("ACGT", found.effects[:, 0], strict=True):
        change = called(model, f"N{base}{sequence[1:]}NN") - called(model, f"N{sequence}NN")
        assert effect == pytest.approx(change[1], abs=1e-6)
    assert found.figure().axes[2].get_xlim() == (57.5, 10.5)


def test_the_figure_shows_names_as_text_and_bases_at_their_positions(fasta):
    name = r"_$\broken{$"
    (found,) = explain(random_model(tracks=(Track(name),)), fasta, "c:101-120")
    figure = found.figure()
    figure.savefig(io.BytesIO())
    tracks, logo, heat = figure.axes
    assert tracks.get_legend().get_texts()[-1].get_text() == name
    assert logo.get_xlim() == heat.get_xlim() == (100.5, 120.5)
    for letter, glyphs in zip("ACGT", logo.collections, strict=True):
        centres = [round(path.get_extents().intervalx.mean()) for path in glyphs.get_paths()]
        assert centres == [i + 1 for i in range(100, 120) if CHROM[i] == letter]


@pytest.mark.parametrize(
    ("region", "options", "message"),
    [
        ("c:1-300", {}, "c:1-300 does not fit the model's window: 256 bases, of which the middle 192"),
        ("c:1-10", {"target": "c:800-810"}, "c:1-10 with c:800-810 does not fit"),
        ("c:1-10", {"target": "d:1-2"}, "does not fit"),
        ("c:1-10", {"method": "shap"}, "unknown method"),
    ],
)
def test_mistakes_are_refused_before_any_work(fasta, region, options, message):
    with pytest.raises(InputError, match=message):
        explain(random_model(), fasta, region, **options)


def test_the_sum_of_all_classes_is_not_explained(fasta):
    with pytest.raises(InputError, match="always sum to 1"):
        explain(label_model("classes"), fasta, "c:1-10")
