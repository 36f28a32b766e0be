import pytest
import torch
import yaml
from torch.utils._python_dispatch import TorchDispatchMode

from genomix import InputError, load_model
from genomix.cli import main
from genomix.data import one_hot
from genomix.training import evaluate, train
from genomix.training._loop import Loop
from genomix.training._metrics import Scores
from genomix.training._step import Step
from tests.training import toy

LEARN = ["trainer.max_steps=100", "trainer.val_check_interval=50", "optimizer.lr=0.02"]
OWN_MODEL = ["model=custom", "model._target_=tests.training.toy.OwnTrunk", *toy.SHAPE]


def scores(run):
    return toy.table((run / "test_metrics.tsv").read_text())


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    return toy.train(data, tmp_path_factory.mktemp("trained"), *LEARN)


def test_each_strand_learns_its_own_motif(trained):
    assert min(scores(trained)[name]["pearson_r"] for name in ("site+", "site-")) > 0.8
    background = "ACCT" * 30
    model = load_model(trained)
    for track, motif in enumerate((toy.MOTIF, toy.REVERSED)):
        predicted = model(one_hot(background + motif + background + "ACCTACCT")[None])[0]
        assert divmod(predicted.argmax().item(), 28) == (track, 120 // toy.BIN - 2)


def test_the_folder_describes_the_run_and_its_config_repeats_it(trained, tmp_path):
    assert (trained / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert load_model(trained).metadata.splits == {
        "train": ["chr1", "chr2"],
        "valid": ["chr3"],
        "test": ["chr4"],
    }
    run = train({**yaml.safe_load((trained / "config.yaml").read_text()), "output_dir": tmp_path})
    toy.assert_same_run(run.output_dir, trained)
    assert run.test.table() == (trained / "test_metrics.tsv").read_text()


@pytest.mark.parametrize(
    "settings", [["optimizer=adamw", "loss=poisson_multinomial"], ["trainer.precision=bf16-mixed"]]
)
def test_other_recipes_learn(data, tmp_path, settings):
    assert scores(toy.train(data, tmp_path, *LEARN, *settings))["(mean)"]["pearson_r"] > 0.7


def test_counts_signed_values_and_peaks_learn_side_by_side(data, tmp_path):
    (tmp_path / "targets.tsv").write_text(
        f"identifier\tfile\tscale\nlarge\t{data}/plus.bedgraph\t1000\n"
        f"signed\t{data}/signed.bedgraph\t1\npeaks\t{data}/peaks.bed\t1\n"
    )
    settings = [f"data.targets={tmp_path}/targets.tsv", "data.reverse_complement=false"]
    run = toy.train(data, tmp_path / "run", *LEARN, *settings)
    assert [track.kind for track in load_model(run).metadata.tracks] == ["counts", "signed", "peaks"]
    assert min(scores(run)[name]["pearson_r"] for name in ("large", "signed")) > 0.7
    assert scores(run)["peaks"]["auprc"] > 0.6  # Chance is 0.3.


@pytest.mark.parametrize(
    ("column", "task", "figure"),
    [("amount", "regression", "pearson_r"), ("bound", "binary", "auprc"), ("family", "classes", "auprc")],
)
def test_labels_learn(data, tmp_path, column, task, figure):
    files = [f"data.fasta={data}/sequences.fa", f"data.labels={data}/labels.tsv", f"data.columns={column}"]
    small = ["model.widths=[16]", "model.tower_layers=1", "model.features=16", "data.batch_size=16"]
    assert main(["train", *files, *small, *LEARN, f"output_dir={tmp_path}"]) == 0
    model = load_model(tmp_path)
    assert (model.metadata.task, model.metadata.window, model.metadata.bin_size) == (task, 31, 2)
    assert min(row[figure] for row in scores(tmp_path).values()) > 0.9
    everything = evaluate(model, data / "sequences.fa", data / "labels.tsv")
    assert everything.score > 0.9
    assert {row["n"] for row in everything.tracks.values()} == {392 if task == "regression" else 400}
    if task == "regression":
        assert everything.tracks["amount"]["rmse"] < 60


def test_the_best_model_is_saved_and_patience_ends_the_run(data, tmp_path, monkeypatch):
    planned, weights = iter([0.2, 0.5, 0.4, 0.3, 0.0, 0.0]), []

    def scripted(loop, split):
        weights.append(loop.model.head.linear.weight.detach().clone())
        return Scores(tracks={"site+": {"n": 1, "pearson_r": next(planned)}}), 1.0

    monkeypatch.setattr(Loop, "score", scripted)
    toy.train(data, tmp_path, "trainer.val_check_interval=2", "trainer.patience=2")
    assert toy.history(tmp_path)[-1]["step"] == 8
    assert [torch.equal(load_model(tmp_path).head.linear.weight, w) for w in weights[:4]] == [
        False,
        True,
        False,
        False,
    ]


def test_epochs_replace_steps_and_no_split_need_be_held_out(data, tmp_path):
    toy.train(data, tmp_path, "trainer.max_epochs=1", "data.valid=[]", "data.test=[]")
    last = toy.history(tmp_path)[-1]
    assert last["step"] > 12 and 1 <= last["epoch"] < 1.05
    torch.testing.assert_close(load_model(tmp_path).state_dict(), toy.checkpoint(tmp_path)["weights"])


@pytest.mark.parametrize("frozen", [True, False])
def test_fine_tuning_on_new_tracks(data, trained, tmp_path, frozen):
    model = ["model=finetune", f"model.pretrained={trained}", f"model.freeze_trunk={frozen}"]
    settings = [f"data.targets=[{data}/peaks.bed]", "trainer.max_steps=30", "optimizer.lr=0.02"]
    run = toy.train(data, tmp_path, *settings, "trainer.val_check_interval=15", model=model)
    before, after = load_model(trained), load_model(run)
    assert (after.metadata.window, after.metadata.crop, len(after.metadata.tracks)) == (256, 2, 1)
    same = [
        torch.equal(value, after.trunk.state_dict()[name])
        for name, value in before.trunk.state_dict().items()
    ]
    assert all(same) if frozen else not any(same)
    assert scores(run)["peaks"]["auprc"] > 0.8


def test_fine_tuning_keeps_known_tracks_and_warns_of_leaks(data, trained, tmp_path, capsys):
    model = ["model=finetune", f"model.pretrained={trained}", "model.freeze_trunk=true"]
    run = toy.train(data, tmp_path, "optimizer.lr=1e-9", "data.test=chr2", model=model)
    assert "was trained on chr2" in capsys.readouterr().err
    torch.testing.assert_close(load_model(run).state_dict(), load_model(trained).state_dict())
    assert main(toy.arguments(data, trained, "overwrite=true", model=model)) == 1
    assert "its own pretrained model" in capsys.readouterr().err


def test_a_users_module_trains_and_loads_when_trusted(data, tmp_path):
    run = toy.train(data, tmp_path, *LEARN, "+model.width=10", model=OWN_MODEL)
    with pytest.raises(InputError, match="GENOMIX_TRUST"):
        load_model(run)
    model = load_model(run, trust=["tests.training.toy.OwnTrunk"])
    assert model.trunk.conv.out_channels == 10
    again = evaluate(model, data / "genome.fa", data / "targets.tsv")
    assert again.score > 0.6
    assert again.table() == (run / "test_metrics.tsv").read_text()


def test_tensorboard_gets_the_rows_of_the_csv(data, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    toy.train(data, tmp_path, "logger=tensorboard")
    logged = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train_loss")
    assert {e.step: e.value for e in logged} == pytest.approx(
        {r["step"]: r["train_loss"] for r in toy.history(tmp_path)}
    )


def test_a_step_reads_no_value_back_from_the_device(data, tmp_path, monkeypatch):
    operators, original = set(), Step.__call__

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            operators.add(operator.overloadpacket.__name__)
            return operator(*args, **(kwargs or {}))

    def recorded(step, batch):
        with Recording():
            original(step, batch)

    monkeypatch.setattr(Step, "__call__", recorded)
    toy.train(data, tmp_path, "trainer.max_steps=2", "loss=poisson_multinomial")
    assert "baddbmm" in operators
    assert not operators & {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh"}
