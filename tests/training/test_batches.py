import numpy as np
import torch

from genomix.data import Genome, Region, Targets, TrainingWindows
from genomix.training._batches import load_batches


def test_targets_transformed_on_the_device_are_the_datasets_own(tmp_path):
    (tmp_path / "g.fa").write_text(">a\n" + "ACGGT" * 200 + "\n")
    (tmp_path / "t.bedgraph").write_text("".join(f"a\t{i}\t{i + 10}\t{i % 70}\n" for i in range(0, 1000, 10)))
    (tmp_path / "t.csv").write_text(
        "identifier,file,sum_stat,scale,clip_soft\nroot,t.bedgraph,sum_sqrt,3,9\nplain,t.bedgraph,mean,1,\n"
    )
    targets = Targets(tmp_path / "t.csv", Genome(tmp_path / "g.fa"), 8)
    windows = TrainingWindows(targets, [Region("a", 0, 1000)], window=96, crop=1)
    (loaded,) = load_batches(windows, [range(30)], torch.device("cpu"))
    expected = windows[range(30)]
    assert 9 < expected["targets"][:, 0].max() < 15  # Untransformed, a bin sums to 480.
    for name, values in expected.items():
        np.testing.assert_allclose(loaded[name], values, rtol=1e-6)
