"""Every file under inputs/ behaves as its folder's cases.tsv says."""

import csv
import re
from pathlib import Path

import pytest
from Bio import SeqIO

from genomix import InputError
from genomix.data import Genome, Targets, read_regions
from genomix.data._encoding import decode
from genomix.data._target_table import read_target_rows
from genomix.data._variants import Variants

INPUTS = Path(__file__).parent / "inputs"


def fasta(path, _):
    genome = Genome(path)
    return [(name, decode(genome.fetch(name))) for name in genome.names]


def bed(path, genome):
    return [region[:3] for region in read_regions(path, genome)]


def vcf(path, genome):
    return list(Variants(path, genome))


def targets(path, genome):
    rows, tracks = read_target_rows(path), Targets(path, genome, 8).tracks
    return [
        (track.identifier, row.file.resolve(), track.clip, track.scale, track.sum_stat, track.partner)
        for row, track in zip(rows, tracks, strict=True)
    ]


def bedgraph(path, genome):
    track = Targets([path], genome, 1)
    return {name: track.fetch(name, 0, bins=length)[0].tolist() for name, length in genome.lengths.items()}


def clean_rows(name):
    return [line.split() for line in (INPUTS / name).read_text().splitlines() if line[0] != "#"]


def clean_values():
    values = {"chr1": [0.0] * 400, "chr2": [0.0] * 300, "chr10": [0.0] * 250}
    for chrom, start, end, value in clean_rows("bedgraph/clean.bedgraph"):
        values[chrom][int(start) : int(end)] = [float(value)] * (int(end) - int(start))
    return values


READERS = {reader.__name__: reader for reader in (fasta, bed, vcf, targets, bedgraph)}
with (INPUTS / "fasta/clean.fa").open() as file:
    RECORDS = [(record.id, str(record.seq)) for record in SeqIO.parse(file, "fasta")]
CLEAN = {
    "fasta": RECORDS,
    "bed": [(chrom, int(start), int(end)) for chrom, start, end in clean_rows("bed/clean.bed")],
    "vcf": [(row[0], int(row[1]), *row[2:5]) for row in clean_rows("vcf/clean.vcf")],
    "targets": [
        ("open", (INPUTS / "bedgraph/clean.bedgraph").resolve(), 32, 2, "mean", None),
        ("rna+", (INPUTS / "targets/tracks/plus.bedgraph").resolve(), 384, 1, "sum", "rna-"),
        ("rna-", (INPUTS / "targets/tracks/minus.bedgraph").resolve(), 384, 1, "sum", "rna+"),
    ],
    "bedgraph": clean_values(),
}
# What the message must say, by the file's stem. Line numbers come from the notes in cases.tsv.
CAUSES = {
    "bad_clip": "clip high is not a number",
    "bad_pos": "POS 1,20 is not a whole number",
    "bad_stat": "unknown sum_stat meen",
    "cut": "truncated gzip",
    "cut_line": "too few columns",
    "dash": "invalid ALT -",
    "decimal_comma": "value 1,5 is not a number",
    "digits": "invalid character '6'",
    "duplicate": r"duplicate (name chr1|identifier rna\+)",
    "empty": "empty file",
    "fraction": "start 100.5 is not a whole number",
    "glued": "'>' inside a sequence",
    "header_only": "no targets",
    "inf": "infinite",
    "missing_file": "tracks/absent.bedgraph not found",
    "na": "end NA is not a whole number",
    "negative": "negative start",
    "negative_start": "negative start",
    "no_bases": "chr2 has no sequence",
    "no_file_column": "column file missing",
    "no_header": "sequence before any header|columns identifier and file missing",
    "no_identifier": "empty identifier",
    "no_shared_chrom": "no chromosome name is shared.*seq1.*chr1",
    "only_comment": "no intervals",
    "other_build": "chr1 has length 420 here but 400",
    "overlap": "overlaps",
    "partner_absent": "strand_pair 2 is not in the table",
    "past_end": "3(01|10) is past chr2's length 300",
    "protein": "not DNA: invalid character 'E'",
    "reversed": r"end \d+ is before start",
    "space_for_tab": "7 cells, but the header has 8",
    "swapped": "REF mismatch.*ALT matches the genome",
    "three_columns": "no value column",
    "two_columns": "fewer than 3 columns",
    "unknown_chrom": "chr7 is not in the genome",
    "wiggle": "wiggle, not BED or bedGraph",
    "wrong_ref": "REF is G but the genome has T at chr1:120",
    "zero_based": "POS 0.*count from 1",
    "zero_length": "empty interval",
    "zero_scale": "scale is 0",
}


def cases(expect):
    return [
        pytest.param(folder, row["file"], row["note"], id=f"{folder}/{row['file']}")
        for folder in READERS
        for row in csv.DictReader((INPUTS / folder / "cases.tsv").read_text().splitlines(), delimiter="\t")
        if row["expect"] == expect
    ]


@pytest.mark.parametrize(("folder", "name", "note"), cases("same"))
def test_gives_the_clean_result(folder, name, note, genome):
    assert READERS[folder](INPUTS / folder / name, genome) == CLEAN[folder], note


@pytest.mark.parametrize(("folder", "name", "note"), cases("error"))
def test_is_refused_with_file_line_and_cause(folder, name, note, genome):
    path = INPUTS / folder / name
    with pytest.raises(InputError, match=CAUSES[name.split(".")[0]]) as caught:
        READERS[folder](path, genome)
    line = re.search(r"line \d+", note)
    assert str(caught.value).startswith(f"{path}, {line[0]}:" if line else str(path))
