import pytest

from genomix import InputError
from genomix.data._variants import Variant, Variants

HEADER = "#CHROM\tPOS\tID\tREF\tALT\n"


def test_unscorable_alleles_are_counted_by_reason(genome, write):
    text = HEADER + "chr1\t1\t.\tC\t*,<DEL>,C[chr2:5[,.C,N,c,t\nchr1\t1\t.\tC\t.\n"
    variants = Variants(write("odd.vcf", text), genome)
    assert list(variants) == [Variant("chr1", 1, ".", "C", "T")]
    assert variants.skipped == {
        "overlapping deletion (*)": 1,
        "symbolic ALT": 1,
        "breakend": 2,
        "ambiguous base in ALT": 1,
        "ALT equals REF": 1,
        "no ALT": 1,
    }


def test_mismatches_can_be_skipped(genome, inputs):
    variants = Variants(inputs / "vcf/wrong_ref.vcf", genome, skip_mismatches=True)
    assert len(list(variants)) == 6 and variants.skipped == {"REF mismatch": 1}


def test_alleles_come_before_the_rest_is_read(genome, inputs):
    alleles = iter(Variants(inputs / "vcf/cut_line.vcf", genome))
    assert next(alleles).id == "v1"


def test_no_records_is_no_error(genome, write):
    assert list(Variants(write("none.vcf", HEADER), genome)) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("chr1\t1\t.\tC\tT\n", "line 1: no #CHROM header"),
        ("##fileformat=VCFv4.2\n", "no #CHROM header"),
        ("#CHROM\tPOS\tID\tALT\tREF\n", "header must start with"),
        (HEADER + "chromosome9\t1\t.\tC\tT\n", "chromosome9 is not in the genome"),
        (HEADER + "chr2\t300\t.\tAA\tA\n", "REF at POS 300 ends past"),
        (HEADER + "chr1\t1\t.\t-\tA\n", "invalid REF -"),
        (HEADER + "chr1\t1\t.\tC\tA/T\n", "invalid ALT A/T"),
    ],
)
def test_faults(genome, write, text, cause):
    with pytest.raises(InputError, match=cause):
        list(Variants(write("fault.vcf", text), genome))
