import numpy as np
import pytest

from genomix.cli import main
from genomix.inference import Explanation, explain
from tests.inference.support import random_dna, random_model, read_table, saved, write_fasta

ARRAYS = {"sequences": "sequence", "attributions": "attributions", "effects": "effects"}


@pytest.fixture
def fasta(tmp_path):
    return write_fasta(tmp_path / "genome.fa", {"../c": random_dna(1500)})


@pytest.fixture
def run(tmp_path, fasta):
    inputs = [saved(random_model(), tmp_path), fasta, "-o", tmp_path / "out"]
    return lambda *arguments: main(["explain", "--device", "cpu", *map(str, [*inputs, *arguments])])


def test_a_region_gives_arrays_a_table_and_a_figure(run, fasta, tmp_path):
    region, target = "../c:1,001-1,020", "../c:1,041-1,056"
    assert run(region, "--target", target, "--tracks", "tss+") == 0
    (expected,) = explain(random_model(), fasta, region, target=target, tracks="tss+")
    for name, attribute in ARRAYS.items():
        found = np.load(tmp_path / "out" / f"{name}.npz")["arr_0"]
        assert found.shape == (1, 4, 20)
        np.testing.assert_array_equal(found[0], getattr(expected, attribute))
    (row,) = read_table(tmp_path / "out/regions.tsv")
    assert list(row.values())[:-1] == ["../c", "1000", "1020", "", "0", "1040", "1056"]
    assert float(row["total"]) == pytest.approx(expected.total)
    (figure,) = tmp_path.rglob("*.png")
    assert figure.parent == tmp_path / "out"
    assert figure.read_bytes().startswith(b"\x89PNG")


def test_regions_of_unequal_length_are_centred_in_the_arrays(run, fasta, tmp_path):
    (bed := tmp_path / "r.bed").write_text("../c\t100\t110\tshort\n../c\t0\t15\tlong\n")
    assert run(bed, "--method", "gradient", "--figures", 0) == 0
    short, long = explain(random_model(), fasta, bed, method="gradient")
    found = np.load(tmp_path / "out/attributions.npz")["arr_0"]
    np.testing.assert_array_equal(found, [np.pad(short.attributions, ((0, 0), (2, 3))), long.attributions])
    assert [row["offset"] for row in read_table(tmp_path / "out/regions.tsv")] == ["2", "0"]
    assert not list(tmp_path.rglob("*.png"))


def test_an_interrupt_leaves_no_file(run, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Explanation, "figure", interrupt)
    assert run("../c:1-5") == 130
    assert list((tmp_path / "out").iterdir()) == []


def test_the_table_does_not_replace_the_regions_that_it_came_from(run, tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (bed := tmp_path / "out/regions.tsv").write_text(rows := "../c\t100\t110\tmine\t0\t-\n")
    assert run(bed) == 1
    assert "regions.tsv: would be replaced, and is also an input" in capsys.readouterr().err
    assert [path.read_text() for path in bed.parent.iterdir()] == [rows]
