import shutil
from pathlib import Path

from genomix.cli import main
from genomix.data._packaged import packaged_folder

INPUTS = Path(__file__).parents[1] / "data/inputs"


def check(**files):
    options = [f"--{option}={INPUTS / path}" for option, path in {"fasta": "fasta/clean.fa", **files}.items()]
    return main(["check", *options])


def test_prints_what_it_understood(capsys):
    assert check(regions="bed/clean.bed", targets="targets/clean.tsv", vcf="vcf/symbolic.vcf") == 0
    assert capsys.readouterr().out.splitlines() == [
        "FASTA: 3 records, 950 bases, 10 of them N",
        "  chr1, chr2, chr10",
        "Regions: 5 intervals covering 320 bases",
        "Targets: 3 tracks",
        "  open: total 357.5 on 3 of 3 records (counts, mean, scale 2, clip 32)",
        "  rna+: total 196 on 3 of 3 records (counts, sum, clip 384, strand +, partner rna-)",
        "  rna-: total 290 on 2 of 3 records (counts, sum, clip 384, strand -, partner rna+)",
        "Variants: 8 records, 7 scorable alleles",
        "  4 SNVs, 1 insertion, 1 deletion, 1 MNV",
        "  symbolic ALT: 1 allele skipped",
        "  no REF mismatch",
    ]


def test_reports_overlap_between_splits(tmp_path, capsys):
    (tmp_path / "sequences.bed").write_text("chr1\t0\t100\ttrain\nchr1\t90\t200\ttest\nchr2\t0\t9\tvalid\n")
    assert check(regions=tmp_path / "sequences.bed") == 0
    assert "overlap: train and test share 10 bases" in capsys.readouterr().out


def test_reports_each_faulty_file_and_fails(capsys):
    assert check(regions="bed/past_end.bed", vcf="vcf/wrong_ref.vcf") == 1
    output, errors = capsys.readouterr()
    assert "REF mismatch: 1 allele" in output
    assert "past_end.bed, line 4" in errors and "wrong_ref.vcf, line 7" in errors


def test_labels(tmp_path, capsys):
    (tmp_path / "labels.csv").write_text("id,y\nchr1,1\nchr2,4\nchr10,NA\n")
    assert check(labels=tmp_path / "labels.csv") == 0
    assert "y: 2 values, mean 2.5" in capsys.readouterr().out


def test_a_repeated_option_adds_to_its_list(capsys):
    options = [f"--targets={INPUTS}/bedgraph/{name}.bedgraph" for name in ("clean", "shuffled")]
    assert main(["check", f"--fasta={INPUTS}/fasta/clean.fa", *options]) == 0
    assert "Targets: 2 tracks" in capsys.readouterr().out


def test_a_tilde_is_the_home_folder_or_else_part_of_a_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(INPUTS))
    shutil.copy(INPUTS / "fasta/clean.fa", "~old.fa")
    shutil.copy(INPUTS / "bedgraph/clean.bedgraph", "~old.bedgraph")
    assert main(["check", "--fasta", "~old.fa", "--targets", "~old.bedgraph", "--vcf=~/vcf/clean.vcf"]) == 0
    assert "~old: total 357.5" in capsys.readouterr().out


def test_genes(capsys):
    samples = packaged_folder("data_samples")
    assert check(fasta=samples / "genome.fa.gz", genes=samples / "genes.gtf") == 0
    assert "Genes: 6 genes with 9,582 bases of exons" in capsys.readouterr().out


def test_numbered_classes_are_checked_as_training_reads_them(tmp_path, capsys):
    (tmp_path / "s.fa").write_text(">a\nAC\n>b\nGG\n>c\nTA\n")
    (tmp_path / "s.tsv").write_text("id\tstate\na\t2\nb\t5\nc\t5\n")
    command = ["check", "--fasta", str(tmp_path / "s.fa"), "--task", "classes"]
    assert main([*command, "--labels", str(tmp_path / "s.tsv")]) == 0
    assert "  5: 3 values, 2 positive" in capsys.readouterr().out.splitlines()
    assert main(command) == 1
