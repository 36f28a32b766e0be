import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pyBigWig
import pytest
import torch

from genomix.cli import main
from genomix.data import Track, one_hot
from genomix.inference import _bigwig, predict
from genomix.nn._backend import BackendError, FusedLayer
from tests.inference.support import (
    BIN,
    NAMES,
    called,
    label_model,
    random_dna,
    random_model,
    read_table,
    reverse_complement,
    saved,
    write_fasta,
)

MOTIF = "GATTACA"
RECORDS = {"z": random_dna(1003), "a": random_dna(20, 1), "m": random_dna(400, 2)}
SCRIPT = Path(__file__).parents[2] / "scripts" / "predict.py"


def run(*arguments):
    return main(["predict", "--device", "cpu", *map(str, arguments)])


def intervals(path):
    with pyBigWig.open(str(path)) as file:
        return [(chrom, *interval) for chrom in file.chroms() for interval in file.intervals(chrom)]


@pytest.fixture
def fasta(tmp_path):
    return write_fasta(tmp_path / "genome.fa", RECORDS)


@pytest.fixture
def model(tmp_path):
    return saved(random_model(), tmp_path)


@torch.no_grad()
def motif_detector(attention):
    """The real architecture, with weights that raise `tss+` in the bin of the motif's first base."""
    model = random_model(attention)
    for name, value in model.state_dict().items():
        value.fill_(value.dim() == 1 and name.endswith(("weight", "running_var", "spread")))
    stem = model.trunk.stages[0].conv
    stem.weight[0, :, 7:14] = 20 * one_hot(MOTIF)
    stem.bias[:2] = torch.tensor([-130.0, 5.0])
    model.trunk.pointwise.weight[0, [0, 2]] = torch.tensor([100.0, -100.0])
    model.head.linear.weight[0, 0] = 1
    model.head.linear.bias.fill_(-20)
    return model


@pytest.mark.parametrize("attention", [0, 1])
def test_a_planted_signal_lands_in_its_bin_on_both_strands_and_at_the_ends(tmp_path, attention):
    # Tiles meet at 192, and the last bin holds bases 1000 to 1006.
    planted = {"tss+": [0, 191, 384, 503, 1000], "tss-": [6, 191, 384, 504, 1006]}
    records = {}
    for track, bases in planted.items():
        sequence = ["C"] * 1007
        for base in bases:
            if track == "tss+":
                sequence[base : base + 7] = MOTIF
            else:
                sequence[base - 6 : base + 1] = reverse_complement(MOTIF)
        records[f"on_{track}"] = "".join(sequence)
    fasta = write_fasta(tmp_path / "planted.fa", records)
    assert run(saved(motif_detector(attention), tmp_path), fasta, "-o", tmp_path / "out") == 0
    for track, bases in planted.items():
        raised = [row[:3] for row in intervals(tmp_path / "out" / f"{track}.bw") if row[3] > 0.01]
        starts = [base // BIN * BIN for base in bases]
        assert raised == [(f"on_{track}", start, min(start + BIN, 1007)) for start in starts]


def test_bigwigs_hold_every_base_in_original_units_per_base(model, fasta, tmp_path, capsys):
    assert run(model, fasta, "-o", tmp_path / "out", "--batch-size", 2) == 0
    output = capsys.readouterr()
    assert output.out.split() == [str(tmp_path / "out" / f"{name}.bw") for name in NAMES]
    assert "cpu" in output.err and "reference" in output.err
    for prediction in predict(random_model(), fasta):
        chrom, _, length, *_ = prediction.region
        for name, values in zip(NAMES, prediction.values, strict=True):
            with pyBigWig.open(str(tmp_path / "out" / f"{name}.bw")) as file:
                assert file.chroms(chrom) == length
                np.testing.assert_allclose(
                    file.values(chrom, 0, length), values.repeat(BIN)[:length] / BIN, 1e-5
                )


def test_unsorted_and_overlapping_regions_give_a_bigwig_of_just_their_bases(model, fasta, tmp_path):
    (tmp_path / "r.bed").write_text("m\t5\t7\nz\t190\t300\nm\t1\t3\nz\t100\t200\nm\t5\t7\n")
    assert run(model, fasta, "-o", tmp_path / "all") == 0
    assert (
        run(model, fasta, "-o", tmp_path / "some", "--regions", tmp_path / "r.bed", "--tracks", "tss-") == 0
    )
    assert [path.name for path in (tmp_path / "some").iterdir()] == ["tss-.bw"]
    with (
        pyBigWig.open(str(tmp_path / "all/tss-.bw")) as whole,
        pyBigWig.open(str(tmp_path / "some/tss-.bw")) as part,
    ):
        for chrom, bases in (("z", list(range(100, 300))), ("m", [1, 2, 5, 6])):
            values = np.array(part.values(chrom, 0, 400))
            assert np.flatnonzero(~np.isnan(values)).tolist() == bases
            np.testing.assert_allclose(values[bases], np.take(whole.values(chrom, 0, 400), bases), 1e-5)


def test_hdf5_has_coordinates_and_names(model, fasta, tmp_path):
    (tmp_path / "r.bed").write_text("z\t990\t1003\tend\na\t9\t10\tbase\n")
    assert run(model, fasta, "-o", tmp_path, "--format", "h5", "--regions", tmp_path / "r.bed") == 0
    expected = np.hstack([found.values for found in predict(random_model(), fasta, tmp_path / "r.bed")])
    with h5py.File(tmp_path / "predictions.h5") as file:
        assert dict(file.attrs) == {"format_version": 1, "bin_size": BIN}
        assert file["tracks"].asstr()[:].tolist() == NAMES
        assert file["regions/name"].asstr()[:].tolist() == ["end", "base"]
        assert file["regions/chrom"].asstr()[:][file["region"][:]].tolist() == ["z", "z", "z", "a"]
        assert file["start"][:].tolist() == [984, 992, 1000, 8]
        assert file["end"][:].tolist() == [992, 1000, 1003, 16]
        np.testing.assert_array_equal(file["values"][:], expected.T)


@pytest.mark.parametrize("parts", [3, 12])
def test_shards_together_are_the_unsplit_result_bit_for_bit(model, fasta, tmp_path, parts):
    common = [model, fasta, "--batch-size", 4, "--tracks", "tss+"]
    for file_format in ("bigwig", "h5"):
        assert run(*common, "--format", file_format, "-o", tmp_path / "whole") == 0
        for number in range(1, parts + 1):
            assert (
                run(
                    *common, "--format", file_format, "-o", tmp_path / "parts", "--shard", f"{number}/{parts}"
                )
                == 0
            )
    joined = [row for path in sorted((tmp_path / "parts").glob("tss+.shard-*.bw")) for row in intervals(path)]
    assert sorted(joined) == sorted(intervals(tmp_path / "whole/tss+.bw"))

    def column(folder, name):
        found = []
        for path in sorted((tmp_path / folder).glob("*.h5")):
            with h5py.File(path) as file:
                found.append(file[name][:])
        return np.concatenate(found)

    for name in ("region", "start", "end", "values"):
        np.testing.assert_array_equal(column("parts", name), column("whole", name))


def test_a_label_model_writes_a_table(fasta, tmp_path, capsys):
    model, records = label_model(), {"b": random_dna(50), "=a": random_dna(47, 1)}
    path = saved(model, tmp_path)
    assert run(path, write_fasta(tmp_path / "short.fa", records), "-o", tmp_path) == 0
    rows = read_table(tmp_path / "predictions.tsv")
    assert [row["name"] for row in rows] == ["b", "'=a"]
    for row, sequence in zip(rows, (records["b"], f"N{records['=a']}NN"), strict=True):
        np.testing.assert_allclose([float(row["bend"]), float(row["twist"])], called(model, sequence), 1e-5)
    assert run(path, fasta, "-o", tmp_path / "long") == 1
    assert "genome.fa: z:1-1003 is longer than the label model's window of 50" in capsys.readouterr().err


def test_track_names_cannot_leave_the_folder(fasta, tmp_path):
    model = saved(random_model(tracks=(Track("../up"), Track("a/b"), Track("a:b"))), tmp_path)
    assert run(model, fasta, "-o", tmp_path / "out") == 0
    assert [path.parent for path in tmp_path.rglob("*.bw")] == [tmp_path / "out"] * 3


def test_an_interrupt_at_the_last_track_leaves_no_file(model, fasta, tmp_path, monkeypatch):
    real = _bigwig._Spool.read

    def read(spool, channel):
        yield from real(spool, channel)
        if channel == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(_bigwig._Spool, "read", read)
    assert run(model, fasta, "-o", tmp_path / "out") == 130
    assert list((tmp_path / "out").iterdir()) == []


def test_a_killed_script_leaves_nothing_that_looks_finished(model, tmp_path):
    fasta, out = write_fasta(tmp_path / "long.fa", {"c": "ACGT" * 2_000_000}), tmp_path / "out"
    command = [sys.executable, SCRIPT, model, fasta, "-o", out, "--format", "h5", "--device", "cpu"]
    with subprocess.Popen(command, env={**os.environ, "PYTHONPATH": str(SCRIPT.parents[1])}) as process:
        while process.poll() is None and not (out.exists() and any(out.iterdir())):
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert [path.suffix for path in out.iterdir()] == [".partial"]


def test_a_model_that_gives_nan_writes_nothing(fasta, tmp_path, capsys):
    model = random_model()
    model.head.linear.bias.data[1] = torch.nan
    assert run(saved(model, tmp_path), fasta, "-o", tmp_path / "out") == 1
    assert "not finite" in capsys.readouterr().err
    assert list((tmp_path / "out").iterdir()) == []


def test_more_records_than_a_bigwig_holds_are_refused(model, tmp_path, capsys):
    fasta = write_fasta(tmp_path / "many.fa", {f"s{i}": "ACGT" for i in range(65_536)})
    assert run(model, fasta, "-o", tmp_path / "out") == 1
    assert "--format h5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--device", "gpu"], "unknown device"),
        (["--device", "cuda:99"], "there is no device cuda:99"),
        (["--backend", "fused"], "needs an NVIDIA GPU"),
        (["--regions", "q:1-5"], "q is not in the genome"),
        (["-o", __file__], "is not a folder"),
    ],
)
def test_mistakes_get_one_message(model, fasta, tmp_path, capsys, options, message):
    assert run(model, fasta, "-o", tmp_path / "out", *options) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("shard", ["0/4", "5/4", "2", "a/b"])
def test_a_shard_counts_from_one(model, fasta, tmp_path, capsys, shard):
    with pytest.raises(SystemExit):
        run(model, fasta, "-o", tmp_path, "--shard", shard)
    assert "I from 1 to N" in capsys.readouterr().err


def test_a_measured_bigwig_is_never_replaced_but_a_prediction_is(model, fasta, tmp_path, capsys):
    measured = tmp_path / f"{NAMES[-1]}.bw"
    with pyBigWig.open(str(measured), "w") as file:
        file.addHeader([("z", 1003)])
        file.addEntries(["z"], [0], ends=[5], values=[7.0])
    assert run(model, fasta, "-o", tmp_path) == 1
    assert "is not a prediction by genomix" in capsys.readouterr().err
    assert list(tmp_path.glob("*.bw")) == [measured] and intervals(measured) == [("z", 0, 5, 7.0)]

    measured.unlink()
    for record in "za":
        assert run(model, fasta, "-o", tmp_path, "--regions", record) == 0
        assert {row[0] for row in intervals(measured)} == {record}


def test_a_layers_refusal_is_one_message(model, fasta, tmp_path, capsys, monkeypatch):
    def refuse(*_):
        raise BackendError("too narrow")

    monkeypatch.setattr(FusedLayer, "_fuses", refuse)
    assert run(model, fasta, "-o", tmp_path / "out") == 1
    assert capsys.readouterr().err.endswith("genomix: error: too narrow\n")


def test_no_file_appears_if_one_of_them_cannot(model, fasta, tmp_path, capsys):
    (blocked := tmp_path / "out" / f"{NAMES[0]}.bw").mkdir(parents=True)
    assert run(model, fasta, "-o", blocked.parent) == 1
    assert f"{blocked}: is not an ordinary file" in capsys.readouterr().err
    assert list(blocked.parent.iterdir()) == [blocked]


def test_a_table_does_not_replace_its_regions(fasta, tmp_path, capsys):
    (bed := tmp_path / "predictions.tsv").write_text("z\t0\t50\n")
    assert run(saved(label_model(), tmp_path), fasta, "-o", tmp_path, "--regions", bed) == 1
    assert "is also an input" in capsys.readouterr().err
    assert bed.read_text() == "z\t0\t50\n"
