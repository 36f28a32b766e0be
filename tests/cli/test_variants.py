import os
import threading

import pytest

from genomix.cli import main
from genomix.inference import _variants, score_variants
from tests.inference.support import (
    NAMES,
    random_dna,
    random_model,
    read_table,
    saved,
    write_fasta,
    write_gtf,
    write_vcf,
)

CHROM = random_dna(900)
RECORDS = [
    (
        "chr1",
        pos,
        f"v{pos}",
        CHROM[pos - 1],
        CHROM[pos - 1] + "GG" if pos % 3 else "ACGT".replace(CHROM[pos - 1], "")[0],
    )
    for pos in range(880, 0, -53)
]


@pytest.fixture
def run(tmp_path):
    inputs = [saved(random_model(), tmp_path), write_fasta(tmp_path / "genome.fa", {"1": CHROM})]
    return lambda *arguments: main(["variants", "--device", "cpu", *map(str, [*inputs, *arguments])])


@pytest.fixture
def vcf(tmp_path):
    return write_vcf(tmp_path / "in.vcf", RECORDS)


def test_the_table_has_the_functions_rows_in_input_order(run, vcf, tmp_path, capsys):
    assert run(vcf, "-o", tmp_path / "out.tsv", "--tracks", "tss-") == 0
    rows = read_table(tmp_path / "out.tsv")
    assert list(rows[0]) == ["chrom", "pos", "id", "ref", "alt", "SAD:tss-", "logSAD:tss-", "logD2:tss-"]
    assert [row["id"] for row in rows] == [record[2] for record in RECORDS]
    for row, expected in zip(rows, score_variants(random_model(), tmp_path / "genome.fa", vcf), strict=True):
        assert float(row["SAD:tss-"]) == pytest.approx(expected["SAD:tss-"], abs=1e-5)
    assert "17 alleles scored" in capsys.readouterr().err


@pytest.mark.parametrize("by_gene", [False, True])
def test_shards_together_are_the_unsplit_table_byte_for_byte(run, vcf, tmp_path, by_gene):
    genes = write_gtf(tmp_path / "g.gtf", {"a": ("1", "+", [(100, 300)]), "b": ("1", "-", [(200, 500)])})
    common = [vcf, "--batch-size", 4, *(["--genes", genes] if by_gene else [])]
    assert run(*common, "-o", tmp_path / "whole.tsv") == 0
    header, *rows = (tmp_path / "whole.tsv").read_text().splitlines()
    joined = []
    for number in (1, 2, 3):
        assert run(*common, "-o", tmp_path / "part.tsv", "--shard", f"{number}/3") == 0
        first, *rest = (tmp_path / "part.tsv").read_text().splitlines()
        assert first == header
        joined += rest
    assert joined == rows
    assert len(rows) == (16 if by_gene else 17)


def test_no_records_give_an_empty_table_and_a_notice(run, tmp_path, capsys):
    assert run(write_vcf(tmp_path / "none.vcf", []), "-o", tmp_path / "out.tsv") == 0
    (header,) = (tmp_path / "out.tsv").read_text().splitlines()
    assert header.endswith(f"logD2:{NAMES[-1]}")
    assert "none.vcf has no records" in capsys.readouterr().err


def test_a_mismatch_stops_the_run_unless_skipped(run, tmp_path, capsys):
    vcf = write_vcf(
        tmp_path / "bad.vcf", [*RECORDS, ("1", 5, ".", "ACGT".replace(CHROM[4], "")[0], CHROM[4])]
    )
    assert run(vcf, "-o", tmp_path / "out.tsv") == 1
    assert "bad.vcf, line 19: REF mismatch" in capsys.readouterr().err
    assert not (tmp_path / "out.tsv").exists()
    assert run(vcf, "-o", tmp_path / "out.tsv", "--skip-mismatches") == 0
    assert "1 allele skipped: REF mismatch" in capsys.readouterr().err
    assert len(read_table(tmp_path / "out.tsv")) == len(RECORDS)


def test_a_pipe_is_read_once(run, vcf, tmp_path, capsys):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert run(pipe, "-o", tmp_path / "out.tsv", "--shard", "1/2") == 1
    assert "a pipe cannot be split" in capsys.readouterr().err
    threading.Thread(target=pipe.write_bytes, args=[vcf.read_bytes()], daemon=True).start()
    assert run(pipe, "-o", tmp_path / "out.tsv") == 0
    assert len(read_table(tmp_path / "out.tsv")) == len(RECORDS)


def test_an_interrupt_keeps_the_earlier_table(run, vcf, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (out := tmp_path / "out").mkdir()
    (out / "scores.tsv").write_text("earlier")
    monkeypatch.setattr(_variants.VariantTable, "_report", interrupt)
    assert run(vcf, "-o", out / "scores.tsv") == 130
    assert [path.read_text() for path in out.iterdir()] == ["earlier"]


@pytest.mark.usefixtures("run")  # It writes the model and the genome.
def test_the_output_may_not_replace_an_input_or_a_folder(vcf, tmp_path, capsys):
    model = tmp_path / "model.safetensors"
    before = vcf.read_bytes(), model.read_bytes()
    by_folder = ["variants", "--device=cpu", *map(str, [tmp_path, tmp_path / "genome.fa", vcf])]
    for output, message in ((vcf, "also an input"), (model, "also an input"), (tmp_path, "not an ordinary")):
        assert main([*by_folder, f"--output={output}"]) == 1
        assert message in capsys.readouterr().err
    assert (vcf.read_bytes(), model.read_bytes()) == before


@pytest.mark.parametrize(("name", "message"), [("new/", "is a folder"), ("-", "not standard output")])
def test_what_is_no_file_name_is_not_taken_for_one(name, message, capsys):
    with pytest.raises(SystemExit):
        main(["variants", "model", "genome.fa", "a.vcf", "-o", name])
    assert message in capsys.readouterr().err
