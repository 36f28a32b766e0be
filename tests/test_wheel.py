"""The wheel holds all that the commands need, and they run from it with no help from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from genomix.cli import _COMMANDS

ROOT = Path(__file__).parents[1]
INSTALLED_AS = {"genomix": "genomix", "conf": "genomix/conf", "data_samples": "genomix/data_samples"}
# An editable install leaves the checkout on the path. Each Python that a command starts runs this first.
GUARD = f"""
import os, sys

def refuse_the_checkout(event, arguments):
    if event == "open" and not isinstance(arguments[0], int):
        path = os.path.abspath(os.fsdecode(arguments[0]))
        if path.startswith({tuple(f"{ROOT / name}{os.sep}" for name in INSTALLED_AS)!r}):
            raise SystemExit(f"read from the checkout: {{path}}")

sys.addaudithook(refuse_the_checkout)
"""
TRAIN = """train experiment=sample output_dir=run trainer.max_steps=2 test=false data.valid=[]
    model.tower_layers=1 model.attention_layers=0 model.bin_size=2"""
# In the folder where TRAIN has run: a command, and text that it prints.
COMMANDS = [
    ("check --fasta genome.fa.gz --targets targets.tsv --vcf variants.vcf", "7 scorable alleles"),
    ("info run", "tracks: 2"),
    ("predict run genome.fa.gz --regions genes.bed -o predicted", "predicted/cds-.bw"),
    ("predict yeast-tss genome.fa.gz --regions genes.bed -o bundled", "bundled/tss_ypd+.bw"),
    ("evaluate run genome.fa.gz targets.tsv --regions genes.bed", "pearson_r"),
    ("variants run genome.fa.gz variants.vcf -o scores.tsv", "scores.tsv"),
    ("explain run genome.fa.gz XVI:700,581-700,584 -o explained", "explained/XVI_700581-700584.png"),
    ("build run --arch 80 --precision bf16", "compiled now, 0 already there"),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Built from the source archive, as for a release, and installed beside this environment's packages."""
    dist, site = tmp_path_factory.mktemp("dist"), tmp_path_factory.mktemp("site")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", dist], cwd=ROOT, check=True
    )
    install = "-m pip install --quiet --no-deps --no-index --no-build-isolation --no-cache-dir --target"
    subprocess.run([sys.executable, *install.split(), site, *dist.iterdir()], check=True)
    (site / "sitecustomize.py").write_text(GUARD, encoding="utf-8")
    return site


@pytest.fixture(scope="module")
def run(site, tmp_path_factory):
    """Runs the installed program among copies of the wheel's samples, with an empty cache."""
    folder = shutil.copytree(site / "genomix/data_samples", tmp_path_factory.mktemp("user") / "work")
    settings = {"PYTHONPATH": str(site), "GENOMIX_CACHE_DIR": str(folder / "cache")}

    def run(command, **changes):
        program = [sys.executable, site / "bin/genomix", *command.split()]
        environment = os.environ | settings | changes
        return subprocess.run(program, cwd=folder, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def trained(run):
    result = run(TRAIN)
    assert result.returncode == 0, result.stderr


def files_in(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in paths if not any(part.startswith((".", "__pycache__")) for part in path.parts)}


def test_no_file_is_left_out(site):
    for source, installed in INSTALLED_AS.items():
        assert not files_in(ROOT / source) - files_in(site / installed)


def test_reading_the_checkout_stops_a_command(run, site):
    result = run("--version", PYTHONPATH=os.pathsep.join([str(ROOT), str(site)]))
    assert result.returncode == 1 and "read from the checkout" in result.stderr


def test_every_command_is_tried():
    assert {command.split()[0] for command in (TRAIN, *dict(COMMANDS))} == set(_COMMANDS)


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        pytest.param(*case, id=name, marks=pytest.mark.nvrtc if name == "build" else ())
        for case in COMMANDS
        for name in case[0].split()[:1]
    ],
)
@pytest.mark.usefixtures("trained")
def test_command(run, command, printed):
    result = run(command)
    assert result.returncode == 0, result.stderr
    assert printed in result.stdout
