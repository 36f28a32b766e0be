import gzip
import importlib.util
import json
import statistics

import numpy as np
import pytest
import torch

from benchmarks import models, peers, yeast
from genomix.data import Track, one_hot
from genomix.models import Metadata, SequenceModel, load_model
from genomix.training._config import OptimizerConfig
from genomix.training._optimizers import Optimizers

needs_enformer = pytest.mark.skipif(
    importlib.util.find_spec("enformer_pytorch") is None, reason="needs enformer-pytorch"
)
PEER_SIZES = [("basenji2", 1.0), pytest.param("enformer-pytorch", 2.0, marks=needs_enformer)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("yeast"), np.random.default_rng(0)
    chroms = ("I", "III", "VI")
    records = "".join(f">{chrom}\n{''.join(random.choice(list('ACGT'), 9600))}\n" for chrom in chroms)
    (folder / "genome.fa.gz").write_bytes(gzip.compress(records.encode()))
    rows = [f"{c}\t{at}\t{at + 32}\t{random.poisson(2)}\n" for c in chroms for at in range(0, 9600, 32)]
    (folder / "starts.bedGraph").write_text("".join(rows))
    (folder / "targets.tsv").write_text("identifier\tfile\nstarts\tstarts.bedGraph\n")
    return folder


@pytest.mark.parametrize(("name", "millions"), PEER_SIZES)
def test_a_peer_has_its_size_and_muon_takes_its_matrices(name, millions):
    metadata = Metadata(window=8192, bin_size=32, crop=32, tracks=(Track("a"),))
    model = SequenceModel(metadata, {"_target_": yeast.PEERS[name]})
    assert round(sum(p.numel() for p in model.parameters()) / 1e6, 1) == millions
    output = model(one_hot(torch.randint(4, (2, 8192), dtype=torch.uint8)))
    assert output.shape == (2, 1, 192)
    output.sum().backward()
    assert all(p.grad is not None for p in model.parameters())
    config = OptimizerConfig(name="muon", lr=0.004, weight_decay=0.1, warmup_fraction=0.1, decay="cosine")
    _, muon = Optimizers(model, config, torch.device("cpu"))._all
    matrices = {p for key, p in model.trunk.named_parameters() if key.endswith("weight") and p.dim() > 1}
    assert set(muon.param_groups[0]["params"]) == matrices


def test_basenji2_keeps_channels_last():
    assert peers.Basenji2(bin_size=32)(one_hot(torch.randint(4, (2, 512), dtype=torch.uint8))).stride(1) == 1


@needs_enformer
def test_remembered_positions_do_not_change_enformer():
    trunk = peers.Enformer(bin_size=32).eval()
    for key, parameter in trunk.named_parameters():
        if "to_out" in key:  # It starts at zero, which would hide attention.
            torch.nn.init.normal_(parameter, std=0.1)
    for length in 512, 1024, 512:
        x = one_hot(torch.randint(4, (2, length), dtype=torch.uint8))
        assert torch.equal(trunk(x), trunk.layers(x.mT).mT)


def test_only_the_best_setting_gets_more_seeds_and_a_test_score(data, tmp_path):
    output = tmp_path / "yeast.json"
    common = [str(data), str(output), str(tmp_path / "models"), "--quick"]
    yeast.main([*common, "--models", "basenji2", "--rates", "0.001", "0.02", "--seeds", "3", "4"])
    yeast.main([*common, "--models", "small", "--rates", "0.004", "--seeds", "0", "--validation-only"])
    results = json.loads(output.read_text())
    assert "test_r" not in json.dumps(results["small"])

    *search, repeat = results["basenji2"]["runs"]
    best = max(search, key=lambda run: run["valid_r"])
    best_rate = max(search[:2], key=lambda run: run["valid_r"])["lr"]
    tried = [(run["lr"], run["extra"], run["seed"]) for run in search]
    assert tried == [(0.001, [], 3), (0.02, [], 3), (best_rate, ["+model.dropout=0.1"], 3)]
    assert (repeat["lr"], repeat["extra"], repeat["seed"]) == (best["lr"], best["extra"], 4)
    assert [run for run in search if "test_r" in run] == [best]
    mean = statistics.mean([best["test_r"], repeat["test_r"]])
    assert results["basenji2"]["summary"]["test_r"]["mean"] == pytest.approx(mean, abs=1e-5)
    kept = load_model(tmp_path / "models" / best["file"], trust=yeast.PEERS.values())
    assert kept.metadata.splits == {"train": ["III"], "valid": ["I"], "test": ["VI"]}


def test_operations_are_counted_as_by_hand():
    found = models.size(lambda: torch.nn.Conv1d(4, 1000, 5, padding=2), 100_000)
    assert found["parameters"] == 21_000
    assert found["forward_gflop"] == 2 * models.BATCH * 100_000 * 4 * 5 * 1000 / 1e9


def test_overlapping_kernels_count_once():
    assert models.covered([(20, 30), (0, 10), (2, 4), (8, 12)]) == 22


@pytest.mark.parametrize("part", ["genomix", pytest.param("enformer-pytorch", marks=needs_enformer)])
def test_both_large_models_do_the_same_job(part, tmp_path):
    assert models.main([str(tmp_path / "models.json"), "--quick", "--parts", part]) == 0
    assert json.loads((tmp_path / "models.json").read_text())[part]["output"] == [2, 5313, 4]


def test_the_busy_share_is_a_share(data, tmp_path):
    output = tmp_path / "models.json"
    assert models.main([str(output), "--quick", "--parts", "conv", "busy", "--yeast", str(data)]) == 0
    results = json.loads(output.read_text())
    assert list(results["conv"]["lengths"]) == ["6400", "12800"]
    assert 0 < results["busy"]["busy_share"] <= 1
    assert 0 < results["busy"]["busy_share_between_validations"] <= 1
