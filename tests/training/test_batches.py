import numpy as np
import pytest
import torch

from genomix.data import Genome, Region, Targets, TrainingWindows
from genomix.training._batches import load_batches


@pytest.mark.parametrize("partner", ["3,9", "0.25,9", "3,4"])
def test_loaded_targets_are_the_datasets_own_whatever_a_partners_transform(tmp_path, partner):
    (tmp_path / "g.fa").write_text(">a\n" + "ACGGT" * 200 + "\n")
    (tmp_path / "t.bedgraph").write_text("".join(f"a\t{i}\t{i + 10}\t{i % 70}\n" for i in range(0, 1000, 10)))
    (tmp_path / "t.csv").write_text(
        "identifier,file,sum_stat,scale,clip_soft,strand_pair\n"
        f"a+,t.bedgraph,sum_sqrt,3,9,1\na-,t.bedgraph,sum_sqrt,{partner},0\nplain,t.bedgraph,mean,1,,2\n"
    )
    targets = Targets(tmp_path / "t.csv", Genome(tmp_path / "g.fa"), 8)
    windows = TrainingWindows(targets, [Region("a", 0, 1000)], window=96, crop=1)
    (loaded,) = load_batches(windows, [range(30)], torch.device("cpu"))
    expected = windows[range(30)]
    assert 9 < expected["targets"][:, 0].max() < 15  # Untransformed, a bin sums to 480.
    for name, values in expected.items():
        np.testing.assert_allclose(loaded[name], values, rtol=1e-6)
