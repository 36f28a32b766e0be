"""Accuracy on yeast transcription starts: the `small` preset and two peers, through one trainer.

    python -m benchmarks.yeast DATA benchmarks/results/yeast.json MODELS

DATA holds genome.fa.gz and targets.tsv. All models get `small`'s recipe. With the first seed, each tries
every learning rate, and then a second dropout at the best rate. It trains the other seeds as scored best on
chromosome XIV. Only then is XVI scored, for those runs alone. The score is the mean over tracks of Pearson r
between log1p counts. The JSON is saved after every run, and keeps what it has on other models.
"""

import argparse
import csv
import gc
import json
import logging
import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch

from benchmarks.measure import provenance
from genomix._storage import published
from genomix.cli._compose import compose_runs
from genomix.models import load_model
from genomix.training import evaluate, train

PEERS = {"basenji2": "benchmarks.peers.Basenji2", "enformer-pytorch": "benchmarks.peers.Enformer"}
MODELS = {"small": ["model=small"]} | {
    name: ["model=custom", f"model._target_={target}"] for name, target in PEERS.items()
}
# The first and the second. The peers' published ones may be too much beside the recipe's weight decay.
DROPOUTS = {"small": (["model.dropout=0.1"], ["model.dropout=0.2"])} | {
    name: ([], ["+model.dropout=0.1"]) for name in PEERS
}
_SMALL = compose_runs(MODELS["small"], multirun=False, config_dir=None)[0][1]
PROTOCOL = [
    f"optimizer.weight_decay={_SMALL['optimizer']['weight_decay']}",
    *(
        f"trainer.{key}={_SMALL['trainer'][key]}"
        for key in ("max_steps", "val_check_interval", "log_every_n_steps")
    ),
    "data.train=[I,II,III,IV,V,VI,VII,VIII,IX,X,XI,XII,XIII,XV]",
    "data.valid=XIV",
    "data.test=XVI",
    "test=false",
    "trainer.cuda_graph=true",
    "trainer.enable_progress_bar=false",
]
QUICK = ["data.train=[III]", "data.valid=I", "data.test=VI", "data.batch_size=2", "trainer.max_steps=2"]

Row = dict[str, Any]


def data_overrides(folder: Path) -> list[str]:
    return [f"data.fasta={folder / 'genome.fa.gz'}", f"data.targets={folder / 'targets.tsv'}"]


def history(run_folder: Path) -> list[dict[str, str]]:
    with (run_folder / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def machine() -> Row:
    return provenance() if torch.cuda.is_available() else {"card": None, "torch": torch.__version__}


def record(path: Path, key: str, entry: Row) -> None:
    """Set one entry of a JSON file, with the machine that it was measured on."""
    entries = json.loads(path.read_text()) if path.exists() else {}
    entries[key] = {"machine": machine(), **entry}
    with published(path) as partial:
        partial.write_text(json.dumps(entries, indent=1) + "\n")


def train_once(data: Path, overrides: Sequence[str], model_file: Path) -> Row:
    """`training_seconds` is the loop with its validations; `total_seconds` adds setting up and saving."""
    gc.collect()  # The last run's CUDA graph must not be freed while the next one is captured.
    with tempfile.TemporaryDirectory() as scratch:
        texts = [*data_overrides(data), *overrides, f"output_dir={scratch}"]
        ((_, config),) = compose_runs(texts, multirun=False, config_dir=None)
        started = time.monotonic()
        run = train(config)
        seconds = time.monotonic() - started
        shutil.copyfile(run.output_dir / "model.safetensors", model_file)
        rows = history(run.output_dir)
    model = load_model(model_file, trust=PEERS.values())
    return {
        "file": model_file.name,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "valid_r": round(run.valid.score, 5),
        "valid_r_by_step": {
            row["step"]: round(float(row["valid_score"]), 4) for row in rows if row["valid_score"]
        },
        "training_seconds": round(float(rows[-1]["seconds"]), 1),
        "total_seconds": round(seconds, 1),
    }


def score_test_split(data: Path, model_file: Path) -> float:
    model = load_model(model_file, trust=PEERS.values()).to("cuda" if torch.cuda.is_available() else "cpu")
    return round(evaluate(model, data / "genome.fa.gz", data / "targets.tsv").score, 5)


def spread(values: Sequence[float]) -> Row:
    deviation = round(statistics.stdev(values), 5) if len(values) > 1 else None
    return {
        "mean": round(statistics.mean(values), 5),
        "sd": deviation,
        "min": min(values),
        "max": max(values),
    }


def follow_protocol(name: str, arguments: argparse.Namespace) -> None:
    overrides = [*MODELS[name], *PROTOCOL, *QUICK * arguments.quick, *arguments.set]
    runs: list[Row] = []
    entry: Row = {"overrides": overrides, "runs": runs}

    def add_run(rate: float, extra: list[str], seed: int) -> Row:
        model_file = arguments.folder / f"{name}_{len(runs)}.safetensors"
        settings = [*overrides, *extra, f"optimizer.lr={rate}", f"seed={seed}"]
        found = train_once(arguments.data, settings, model_file)
        runs.append({"lr": rate, "extra": extra, "seed": seed, **found})
        record(arguments.output, name, entry)
        print(
            f"{model_file.stem}: validation r {found['valid_r']}, {found['training_seconds']} s", flush=True
        )
        return runs[-1]

    first_seed, *other_seeds = dict.fromkeys(arguments.seeds)
    for rate in dict.fromkeys(arguments.rates):
        add_run(rate, DROPOUTS[name][0], first_seed)
    add_run(max(runs, key=itemgetter("valid_r"))["lr"], DROPOUTS[name][1], first_seed)
    best = max(runs, key=itemgetter("valid_r"))
    chosen = [best, *(add_run(best["lr"], best["extra"], seed) for seed in other_seeds)]
    if not arguments.validation_only:
        for run in chosen:
            run["test_r"] = score_test_split(arguments.data, arguments.folder / run["file"])
    figures = [figure for figure in ("valid_r", "test_r", "training_seconds") if figure in best]
    entry["summary"] = {key: best[key] for key in ("lr", "extra", "parameters")} | {
        figure: spread([run[figure] for run in chosen]) for figure in figures
    }
    record(arguments.output, name, entry)
    print(name, json.dumps(entry["summary"]), flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("output", type=Path, metavar="JSON")
    parser.add_argument("folder", type=Path, metavar="MODELS", help="where the model files are kept")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rates", nargs="+", type=float, default=[0.005, 0.01, 0.02])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for all models")
    parser.add_argument("--validation-only", action="store_true", help="leave the test chromosome unscored")
    parser.add_argument("--quick", action="store_true", help="check the script: 2 steps, small chromosomes")
    arguments = parser.parse_args(argv)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        follow_protocol(name, arguments)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("genomix.training._train").setLevel(logging.INFO)  # It names the device and backend.
    main()
