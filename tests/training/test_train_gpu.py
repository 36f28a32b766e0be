"""Training on a GPU, where a step is replayed as a CUDA graph unless told otherwise."""

import signal

import pytest
import torch

from genomix.cli import main
from genomix.training._step import GraphedStep
from tests.training import toy

pytestmark = pytest.mark.gpu

ON_GPU = [
    "trainer.accelerator=gpu",
    "trainer.deterministic=true",
    "model.backend=fused",
    "data.num_workers=0",
]
MODEL = ["model.tower_layers=2", "model.attention_layers=1", *toy.SHAPE]
FINE_TUNING = ["model=finetune", "model.pretrained=yeast-tss", "model.window=256", "model.crop=1"]


@pytest.fixture
def replays(monkeypatch):
    original, calls = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: calls.append(original(graph)))
    return calls


def assert_graph_changes_nothing(arguments_for, tmp_path, replays):
    assert main([*arguments_for(tmp_path / "eager"), "trainer.cuda_graph=false"]) == 0
    assert not replays
    assert main(arguments_for(tmp_path / "graphed")) == 0
    assert replays
    toy.assert_same_run(tmp_path / "eager", tmp_path / "graphed")


@pytest.mark.parametrize(
    "settings",
    [
        MODEL,
        [*MODEL, "optimizer=adamw", "loss=poisson_multinomial", "trainer.accumulate_grad_batches=2"],
        [*MODEL, "trainer.precision=32-true"],
        FINE_TUNING,
        [*FINE_TUNING, "model.freeze_trunk=true"],
    ],
    ids=["default", "accumulating", "fp32", "fine-tuning", "frozen"],
)
def test_a_graph_trains_tracks_as_eager_steps_do(data, tmp_path, replays, settings):
    assert_graph_changes_nothing(
        lambda run: toy.arguments(data, run, *ON_GPU, model=settings), tmp_path, replays
    )


@pytest.mark.parametrize("column", ["amount", "bound", "family"])
def test_a_graph_trains_labels_as_eager_steps_do(data, tmp_path, replays, column):
    files = [f"data.fasta={data}/sequences.fa", f"data.labels={data}/labels.tsv", f"data.columns={column}"]
    settings = ["train", *files, *toy.SHORT_RUN, *ON_GPU]
    assert_graph_changes_nothing(lambda run: [*settings, f"output_dir={run}"], tmp_path, replays)


def test_a_stopped_run_resumes_exactly(data, tmp_path, monkeypatch):
    unbroken, original = toy.train(data, tmp_path / "unbroken", *ON_GPU, model=MODEL), GraphedStep.__call__

    def stopping(step, batch):
        original(step, batch)
        if step._calls == 5:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(GraphedStep, "__call__", stopping)
        main(toy.arguments(data, tmp_path / "run", *ON_GPU, model=MODEL))
    toy.assert_same_run(toy.train(data, tmp_path / "run", *ON_GPU, "resume=true", model=MODEL), unbroken)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_it_learns(data, tmp_path, checkpointing):
    settings = ["trainer.accelerator=gpu", "model.backend=fused", "trainer.max_steps=100"]
    settings += ["trainer.val_check_interval=50", "optimizer.lr=0.004", "model.dropout=0"]
    run = toy.train(
        data, tmp_path, *settings, f"trainer.activation_checkpointing={checkpointing}", model=MODEL
    )
    assert toy.table((run / "test_metrics.tsv").read_text())["(mean)"]["pearson_r"] > 0.8
