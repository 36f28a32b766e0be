"""Seeded property tests: any content, saved in any ordinary way, reads back; damage gives an InputError."""

import contextlib
import csv
import gzip
import io
import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from genomix import InputError
from genomix.data import Genome, Labels, Targets, _targets, _text, read_regions
from genomix.data._encoding import decode
from genomix.data._genes import read_genes
from genomix.data._variants import Variants

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
LENGTHS = {"chr1": 400, "chr2": 300, "chr10": 250}
chroms = st.sampled_from(list(LENGTHS))
spellings = st.sampled_from([str, str.upper, lambda name: name[3:]])
names = st.text("abcXYZ019_.|é", min_size=1, max_size=8)


@st.composite
def intervals(draw):
    chrom = draw(chroms)
    start = draw(st.integers(0, LENGTHS[chrom] - 1))
    return chrom, start, draw(st.integers(start + 1, LENGTHS[chrom]))


@contextlib.contextmanager
def saved(data, write, name, lines):
    """The lines in a file with any line ends, encoding and compression, read in blocks of any size."""
    end = data.draw(st.sampled_from(["\n", "\r\n", "\r"]))
    text = end.join(lines) + end * data.draw(st.integers(0, 2))
    content = text.encode(data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    if data.draw(st.booleans()):
        cut = data.draw(st.integers(0, len(content)))
        content = gzip.compress(content[:cut]) + gzip.compress(content[cut:])
    with mock.patch.object(_text, "_BLOCK_BYTES", data.draw(st.sampled_from([8, 9, 31, 1 << 20]))):
        yield write(name, content)


def table_lines(data, rows):
    text, quoting = io.StringIO(), data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    csv.writer(text, delimiter=data.draw(st.sampled_from("\t,;")), quoting=quoting).writerows(rows)
    return text.getvalue().splitlines()


@seeded
@given(st.dictionaries(names, st.text("ACGTNacgtnRy", min_size=1, max_size=90), min_size=1), st.data())
def test_fasta(write, records, data):
    lines = []
    for name, bases in records.items():
        width = data.draw(st.integers(1, 70))
        lines.append(f">{name}" + data.draw(st.sampled_from(["", " a > b", "\tx"])))
        lines += [bases[start : start + width] for start in range(0, len(bases), width)]
    with saved(data, write, "any.fa", lines) as path:
        genome = Genome(path)
    assert genome.names == tuple(records)
    for name, bases in records.items():
        padded = "N" * 200 + "".join(base if base in "ACGT" else "N" for base in bases.upper()) + "N" * 200
        start, size = data.draw(st.integers(-100, 100)), data.draw(st.integers(0, 100))
        assert decode(genome.fetch(name, start, start + size)) == padded[200 + start : 200 + start + size]


@seeded
@given(st.integers(1, 30), st.sampled_from(["AC7T", "AC>x", "AC-T"]), st.data())
def test_fasta_fault_is_placed_on_its_line(write, before, fault, data):
    lines = [">a", *["ACGTA"] * before, fault, "ACGT"]
    with saved(data, write, "any.fa", lines) as path, pytest.raises(InputError) as caught:
        Genome(path)
    assert caught.value.line == before + 2


@seeded
@given(st.lists(intervals(), min_size=1), spellings, st.sampled_from(["\t", " ", "  ", ",", ";"]), st.data())
def test_bed(write, genome, rows, spell, separator, data):
    lines = [separator.join([spell(chrom), str(start), str(end)]) for chrom, start, end in rows]
    with saved(data, write, "any.bed", lines) as path:
        assert [region[:3] for region in read_regions(path, genome)] == rows


@seeded
@given(st.lists(st.integers(0, 400), min_size=2, unique=True), st.sampled_from([7, 1 << 20]), st.data())
def test_bedgraph(write, genome, edges, chunk, data):
    edges, expected, lines = sorted(edges), np.zeros(400, np.float32), []
    for start, end in itertools.pairwise(edges):
        expected[start:end] = value = data.draw(st.floats(0, 1e6, width=32))
        if value or not lines:
            lines.append(f"chr1\t{start}\t{end}\t{value!r}")
    lines = data.draw(st.permutations(lines))
    with (
        saved(data, write, "any.bedgraph", lines) as path,
        mock.patch.object(_targets, "_CHUNK_BASES", chunk),
    ):
        assert np.array_equal(Targets(path, genome, 1).fetch("chr1", 0, bins=400)[0], expected)


@seeded
@given(st.lists(intervals(), min_size=1), st.data())
def test_peaks_and_exons_are_the_union_of_their_rows(write, genome, rows, data):
    expected = {(chrom, base) for chrom, start, end in rows for base in range(start, end)}
    with saved(data, write, "any.bed", ["\t".join(map(str, row)) for row in rows]) as path:
        peaks = Targets(path, genome, 1)
    assert {(c, base) for c in LENGTHS for base in np.flatnonzero(peaks.fetch(c, 0, bins=400))} == expected
    lines = [f'{chrom}\t.\texon\t{start + 1}\t{end}\t.\t-\t.\tgene_id "g";' for chrom, start, end in rows]
    with saved(data, write, "any.gtf", lines) as path:
        genes = read_genes(path, genome)
    bases = [(gene.chrom, base) for gene in genes for exon in gene.exons for base in range(*exon)]
    assert sorted(bases) == sorted(expected)


alts = st.lists(st.text("ACGTacgt", min_size=1, max_size=4) | st.sampled_from(["*", "<DUP>"]), min_size=1)


@seeded
@given(st.lists(st.tuples(intervals(), alts)), spellings, st.data())
def test_vcf_alleles_are_yielded_or_counted(write, genome, sites, spell, data):
    lines, expected = ["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"], []
    for (chrom, start, end), alleles in sites:
        ref = decode(genome.fetch(chrom, start, min(end, start + 3)))
        lines.append(f"{spell(chrom)}\t{start + 1}\tv\t{ref.lower()}\t{','.join(alleles)}\t.\t.\ta b")
        scorable = [alt for alt in map(str.upper, alleles) if alt.isalpha() and alt != ref]
        expected += [(chrom, start + 1, "v", ref, alt) for alt in scorable]
    with saved(data, write, "any.vcf", lines) as path:
        variants = Variants(path, genome)
        assert list(variants) == list(variants) == expected
    assert variants.records == len(sites)
    assert len(expected) + variants.skipped.total() == sum(len(alleles) for _, alleles in sites)


@seeded
@given(st.dictionaries(names, st.text('ab,;"é #', max_size=9).map(str.strip), min_size=1), st.data())
def test_target_table(write, genome, inputs, tracks, data):
    rows = [("identifier", "description", "file", "scale")]
    rows += [(*track, inputs / "bedgraph/clean.bedgraph", 0.5) for track in tracks.items()]
    order = data.draw(st.permutations([1, 2, 3]))
    lines = table_lines(data, [[row[column] for column in (0, *order)] for row in rows])
    with saved(data, write, "any.tsv", lines) as path:
        found = Targets(path, genome, 8).tracks
    assert [(each.identifier, each.description, each.scale) for each in found] == [
        (*track, 0.5) for track in tracks.items()
    ]


@seeded
@given(st.dictionaries(chroms, st.floats(-1e6, 1e6, width=32), min_size=1), st.data())
def test_label_table(write, genome, values, data):
    with saved(data, write, "any.tsv", table_lines(data, [("name", "y"), *values.items()])) as path:
        labels = Labels(path, genome)
    assert dict(zip(labels.records, labels.values[:, 0].tolist(), strict=True)) == values


READERS = {
    "fasta/clean.fa": lambda path, genome: Genome(path).names,
    "bed/bed6.bed": read_regions,
    "bed/gzip.bed.gz": read_regions,
    "bedgraph/clean.bedgraph": lambda path, genome: Targets(path, genome, 8).tracks,
    "vcf/clean.vcf": lambda path, genome: [*Variants(path, genome), "end"],
    "table.tsv": lambda path, genome: Targets(path, genome, 8).tracks,
    "labels.tsv": lambda path, genome: Labels(path, genome).split(),
    "genes.gtf": read_genes,
}
TEXTS = {
    "table.tsv": b"identifier\tfile\tclip\tstrand_pair\na+\tone.bg\t3\t1\na-\tone.bg\t3\t0\n",
    "labels.tsv": b"id\ty\tsplit\nchr1\t1.5\ttrain\nchr2\t2\ttest\n",
    "genes.gtf": b'chr1\t.\texon\t5\t20\t.\t+\t.\tgene_id "a"; gene_name "b";\n',
}
damage = st.binary(max_size=3) | st.sampled_from([b"\t", b"\n", b'"', b"-", b"9" * 30, b",", b"#", b"e9"])


@pytest.mark.parametrize("name", READERS)
@settings(seeded, max_examples=150)
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), damage), min_size=1, max_size=3))
def test_damage_is_read_or_refused_by_name(write, genome, inputs, name, edits):
    content = TEXTS.get(name) or (inputs / name).read_bytes()
    for place, removed, inserted in edits:
        at = int(place * len(content))
        content = content[:at] + inserted + content[at + removed :]
    write("one.bg", "chr1\t0\t5\t1\n")
    path = write(name.replace("/", "_"), content)
    try:
        assert READERS[name](path, genome)
    except InputError as error:
        assert error.path == path
