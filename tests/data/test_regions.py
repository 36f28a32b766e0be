import pytest

from genomix import InputError
from genomix.data import Region, read_regions
from genomix.data._genes import Gene, read_genes
from genomix.data._regions import parse_region


@pytest.mark.parametrize(
    ("text", "region"),
    [("chr1:1-400", ("chr1", 0, 400)), (" 2:7 ", ("chr2", 6, 7)), ("chr10", ("chr10", 0, 250))],
)
def test_region_strings_count_from_one(genome, text, region):
    assert parse_region(text, genome) == Region(*region)
    assert parse_region(str(Region(*region)), genome) == Region(*region)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("chr1:0-5", "count from 1"),
        ("chr1:9-5", "ends before it starts"),
        ("chr1:1-1,200", "past chr1's length 400"),
        ("chr1:1,2-30", "is not a region"),
        ("chr7:1-5", "chr7 is not in the genome"),
    ],
)
def test_bad_region_strings(genome, text, cause):
    with pytest.raises(InputError, match=cause):
        parse_region(text, genome)


def test_bed_keeps_names_and_strands(genome, inputs):
    assert read_regions(inputs / "bed/bed6.bed", genome)[1] == Region("chr1", 100, 164, 'site "1 #a', "+")


def test_whole_numbers_as_r_and_pandas_write_them(genome, write):
    assert read_regions(write("r.bed", '"chr1" 1e+02 164.0\n'), genome) == [Region("chr1", 100, 164)]
    for ambiguous in ("1.000", "1.2E+02", "1_0"):
        with pytest.raises(InputError, match="not a whole number"):
            read_regions(write("r.bed", f"chr1\t0\t{ambiguous}\n"), genome)


def test_an_empty_cell_does_not_shift_the_others(genome, write):
    with pytest.raises(InputError, match="start '' is not a whole number"):
        read_regions(write("gap.bed", "chr1\t\t64\t100\n"), genome)


def test_a_blacklist_may_name_other_contigs(genome, inputs, caplog):
    assert len(read_regions(inputs / "bed/unknown_chrom.bed", genome, skip_unknown=True)) == 4
    assert "skipped chr7" in caplog.text


def test_gtf_merges_the_exons_of_transcripts(genome, write):
    rows = [
        "#!genome-build toy",
        '1\t.\tgene\t1\t90\t.\t-\t.\tgene_id "g1";',
        '1\t.\texon\t61\t90\t.\t-\t.\thavana_gene_id "x"; gene_id "g1"; gene_name "My gene";',
        '1\t.\texon\t1\t20\t.\t-\t.\tgene_id "g1";',
        '1\t.\texon\t11\t30\t.\t-\t.\tgene_id "g1";',
        "2\t.\texon\t300\t300\t.\t+\t.\tgene_id g2",
        'patch\t.\texon\t1\t9\t.\t+\t.\tgene_id "g3";',
    ]
    genes = read_genes(write("genes.gtf", "\n".join(rows)), genome)
    assert genes == [
        Gene("g1", "My gene", "chr1", "-", ((0, 30), (60, 90))),
        Gene("g2", "g2", "chr2", "+", ((299, 300),)),
    ]
    assert (genes[0].start, genes[0].end) == (0, 90)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("chr1 . exon 1 9 . + . Parent=t1", "GFF3"),
        ("chr1 . exon 0 9 . + . gene_id g", "count from 1"),
        ("chr1 . exon 1 401 . + . gene_id g", "past chr1's length"),
        ("chr1 . CDS 1 9 . + . gene_id g", "no exon rows"),
        ("chr1 1 9", "too few columns"),
    ],
)
def test_gtf_faults(genome, write, row, cause):
    with pytest.raises(InputError, match=cause):
        read_genes(write("fault.gtf", row), genome)
