import logging

import pytest

from genomix.inference import explain, predict, score_variants
from tests.inference.support import WINDOW, label_model, random_dna, random_model, write_fasta, write_vcf

RECORDS = {"whole": "A" + random_dna(WINDOW - 1), "100%": "A" + random_dna(40)}
TASKS = {
    "predict": lambda model, fasta, name: predict(model, fasta, name),
    "explain": lambda model, fasta, name: explain(model, fasta, f"{name}:1-2"),
    "variants": lambda model, fasta, name: score_variants(
        model, fasta, write_vcf(fasta.with_suffix(".vcf"), [(name, 1, ".", "A", "C")])
    ),
}


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_only_a_short_record_under_a_track_model_gets_a_warning(task, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("genomix"), "propagate", True)
    fasta = write_fasta(tmp_path / "g.fa", RECORDS)
    assert list(task(random_model(), fasta, "whole")) and list(task(label_model(), fasta, "100%"))
    assert "padded with N" not in caplog.text
    assert list(task(random_model(), fasta, "100%"))
    assert caplog.text.count("padded with N") == 1
    assert "100%" in caplog.text
