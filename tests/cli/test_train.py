import pytest
import yaml

from genomix import load_model
from genomix.cli import main
from genomix.nn import BackendError
from genomix.nn._backend import FusedLayer
from tests.training import toy


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return toy.write_tracks(tmp_path_factory.mktemp("données (v=2)"))


def printed_config(capsys, *arguments):
    assert main(["train", "--cfg", "job", *arguments]) == 0
    return yaml.safe_load(capsys.readouterr().out)


def test_a_presets_recipe_gives_defaults_and_overrides_nothing(tmp_path, capsys):
    def settings(*arguments):
        config = printed_config(capsys, "--config-dir", str(tmp_path), *arguments)
        assert "recipe" not in config["model"]
        return config["optimizer"]["lr"], config["trainer"]["max_steps"]

    for group, base, text in ("trainer", "default", "max_steps: 77"), ("model", "small", "dropout: 0"):
        (tmp_path / group).mkdir()
        (tmp_path / group / "mine.yaml").write_text(f"defaults: [{base}, _self_]\n{text}\n")
    assert settings() == settings("model=mine") == (0.01, 3200)
    assert settings("model=enformer") == settings("model=finetune", "model.pretrained=m") == (0.004, 1600)
    assert settings("optimizer=adamw") == (0.002, 3200)
    assert settings("optimizer.lr=0.5", "trainer=mine") == (0.5, 77)


def test_the_sample_experiment_needs_nothing_else(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    smaller = [
        *toy.SMALL_MODEL,
        "model.attention_layers=0",
        "trainer.max_steps=80",
        "trainer.val_check_interval=80",
    ]
    assert main(["train", "experiment=sample", *smaller, "optimizer.lr=0.02"]) == 0
    output, notices = capsys.readouterr()
    (run,) = (tmp_path / "runs").iterdir()
    assert load_model(run).metadata.splits["test"] == ["XVI"]
    assert toy.table(output)["(mean)"]["pearson_r"] > 0.4
    assert "backend:" in notices and "80/80" in notices


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("trainer.max_stpes=3", "unknown config key trainer.max_stpes. Did you mean trainer.max_steps?"),
        ("+trainer.max_stpes=3", "Did you mean trainer.max_steps?"),
        ("data.window=512", "Did you mean model.window?"),
        ("experimnt=sample", "Did you mean experiment?"),
        ("+sead=1", "Did you mean seed?"),
        ("+model.widht=3", "widht"),
        ("~trainer.max_steps", "lacks trainer.max_steps"),
        ("data.fasta=~nobody.fa", "~nobody.fa"),
        ("model=huge", "Choose from conv, custom"),
        ("model=custom", "Pass an argument to your class"),
        ("model._target_=tests.training.toy.OwnTrunk", "model=custom"),
        ("model._target_=absent.Net", "cannot import absent.Net"),
        ("model.window=100", "not a whole number of 8 bp bins"),
        ("model.crop=16", "leaves none"),
        ("model.block_kernel=4", "must be odd"),
        ("model.stem_norm=no", "true or false"),
        ("model.backend=fused", "needs an NVIDIA GPU"),
        ("data.batch_size=0", "data.batch_size must be a whole number above 0, not 0"),
        ("data.batch_size=true", "not True"),
        ("optimizer.lr=nan", "optimizer.lr must be a number above 0"),
        ("optimizer.lr=0.1,0.2", "--multirun"),
        ("loss=mse", "poisson or poisson_multinomial"),
        ("data.targets=null", "either data.targets or data.labels"),
        ("data.task=binary", "does not apply"),
        ("data.valid=chr9", "chr9"),
        ("seed=1e30", "seed must be"),
        ("+model.architecture=3", "architecture"),
        ("seed", "KEY=VALUE"),
        ("seed=${nothing}", "nothing"),
        ("hydra.run.dir=x", "output_dir=DIR"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(data, tmp_path, capsys, mistake, message):
    assert main(toy.arguments(data, tmp_path / "run", mistake)) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("genomix: error: ") and message in last
    assert not (tmp_path / "run").exists()


def test_a_sweep_gives_each_run_its_own_folder(data, tmp_path, capsys):
    sweep = ["seed=0,1", "optimizer=muon,adamw", "trainer.max_steps=1"]
    assert main(toy.arguments(data, tmp_path, "--multirun", *sweep)) == 0
    header, *rows = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert (header[0], len({row[1] for row in rows})) == ("output_dir", 4)
    for number, (folder, overrides, score) in enumerate(rows):
        config = yaml.safe_load((tmp_path / str(number) / "config.yaml").read_text())
        assert (folder, overrides) == (
            config["output_dir"],
            f"seed={config['seed']} optimizer={config['optimizer']['name']}",
        )
        assert float(score) == pytest.approx(toy.history(tmp_path / str(number))[-1]["valid_score"], abs=1e-4)


def test_a_sweep_is_checked_before_its_first_run(data, tmp_path):
    assert main([*toy.arguments(data, tmp_path, "data.batch_size=4,0"), "-m"]) == 1
    assert not list(tmp_path.iterdir())


def test_a_users_experiment_file_is_found(tmp_path, capsys):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text(
        "# @package _global_\ndefaults:\n  - override /model: conv\nseed: 7\n"
    )
    config = printed_config(capsys, "--config-dir", str(tmp_path), "experiment=mine")
    assert (config["seed"], config["model"]["attention_layers"]) == (7, 0)


def test_labels_choose_the_short_model_unless_told_otherwise(capsys):
    assert printed_config(capsys, "data.labels=a.tsv")["model"]["bin_size"] == 2
    assert printed_config(capsys, "data.labels=a.tsv", "model=small")["model"]["bin_size"] == 32


def test_file_names_need_no_quoting(capsys):
    config = printed_config(capsys, "data.fasta=génome (1).fa", "data.targets=[é.bw, b=c.bw]")
    assert (config["data"]["fasta"], config["data"]["targets"]) == ("génome (1).fa", ["é.bw", "b=c.bw"])


def test_a_layers_refusal_is_one_message(data, tmp_path, capsys, monkeypatch):
    def refuse(*_):
        raise BackendError("too narrow")

    monkeypatch.setattr(FusedLayer, "_fuses", refuse)
    assert main(toy.arguments(data, tmp_path / "run")) == 1
    assert capsys.readouterr().err.endswith("genomix: error: too narrow\n")
