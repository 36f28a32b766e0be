import dataclasses
import json
import tracemalloc

import numpy as np
import pytest
import torch

from genomix import InputError
from genomix.data import Genome, Targets, Track, _limits, _targets
from genomix.data._track import TrackTransform, partner_indices

STATS = {
    "sum": lambda bins: bins.sum(1),
    "mean": lambda bins: bins.mean(1),
    "max": lambda bins: bins.max(1),
    "sum_sqrt": lambda bins: np.sqrt(1 + bins.sum(1)) - 1,
    "sum_exp75": lambda bins: (1 + bins.sum(1)) ** 0.75 - 1,
}
VALUES = np.random.default_rng(0).poisson(2, 400) * np.repeat([0, 0.01, 1, 30], 100)
RAMP = np.arange(400.0)


@pytest.mark.parametrize("per_base_gb", [0, 1])
def test_every_statistic_scales_bins_soft_clips_and_clips(
    genome, write, write_bigwig, per_base_gb, monkeypatch
):
    monkeypatch.setattr(_targets, "_CHUNK_BASES", 100)
    write_bigwig("values.bw", {"chr1": VALUES})
    rows = "".join(f"{stat}\tvalues.bw\t{stat}\t0.5\t4\t20\n" for stat in STATS)
    table = write("stats.tsv", "identifier\tfile\tsum_stat\tscale\tclip_soft\tclip\n" + rows)
    targets = Targets(table, genome, 32, per_base_gb=per_base_gb)
    assert targets.per_base == bool(per_base_gb)
    bins = np.pad(VALUES, (32, 48)).reshape(15, 32)
    binned = np.array([stat(0.5 * bins) for stat in STATS.values()])
    expected = np.minimum(np.where(binned > 4, 3 + np.sqrt(np.maximum(binned - 3, 0)), binned), 20)
    found = TrackTransform(targets.tracks, 32).forward(targets.fetch("chr1", -32, bins=15))
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert not targets.fetch("chr1", -640, bins=3).any() and not targets.fetch("chr1", 640, bins=3).any()


@pytest.mark.parametrize("form", [np.float32, torch.Tensor])
def test_inverse_undoes_all_but_the_hard_clip(form):
    tracks = [Track(stat, sum_stat=stat, scale=3, clip_soft=5) for stat in STATS] + [Track("plain", clip=9)]
    transform, row = TrackTransform(tracks, 32), [-700, 0, 1e-6, 0.5, 4, 700]
    found = transform.inverse(transform.forward(form([[row] * 6] * 2)))
    np.testing.assert_allclose(found[1], [row] * 5 + [np.clip(row, -9, 9)], rtol=1e-5)
    assert transform.per_base(form([[32]] * 6)).ravel().tolist() == [1, 32, 32, 1, 1, 1]


def test_inverse_has_the_right_gradient_after_use_in_inference():
    transform = TrackTransform([Track("a", sum_stat="sum_sqrt", clip_soft=2), Track("b", scale=2)], 8)
    values = torch.tensor([[0.0, 1, 5], [0, -3, 5]], dtype=torch.float64, requires_grad=True)
    with torch.inference_mode():
        assert transform.inverse(values.detach().half()).dtype == torch.float32
        transform.inverse(values.detach())
    assert torch.autograd.gradcheck(transform.inverse, values)


def test_track_survives_json():
    track = Track("a+", sum_stat="max", clip=3.0, partner="a-", strand="+")
    assert Track(**json.loads(json.dumps(dataclasses.asdict(track)))) == track


def test_chromosome_that_a_bigwig_lacks_is_unmeasured(genome, write_bigwig, inputs, caplog):
    path = write_bigwig("partial.data", {"1": RAMP, "scaffold": [1]})
    assert Targets(path, genome, 8).chroms == ("chr1",)
    assert "partial: no data on chr2, chr10, so left out" in caplog.text
    assert "skipped scaffold" in caplog.text
    both = Targets([path, inputs / "targets/tracks/minus.bedgraph"], genome, 8)
    assert both.measured("chr2").tolist() == [False, True]


@pytest.mark.parametrize(
    ("chroms", "cause"),
    [
        ({"chr1": RAMP[:399]}, "chr1 has length 399 here but 400 in the genome, so this is another assembly"),
        ({"seq1": RAMP}, "no chromosome name is shared"),
        ({"chr1": RAMP, "1": RAMP}, "are the same chromosome"),
        ({"chr1": np.where(RAMP == 6, np.inf, 1)}, "infinite value at chr1:7"),
    ],
)
def test_unusable_bigwig(genome, write_bigwig, chroms, cause):
    with pytest.raises(InputError, match=rf"bad\.bw: .*{cause}"):
        Targets(write_bigwig("bad.bw", chroms), genome, 8)


@pytest.mark.parametrize("size", [4, 100, 500])
def test_truncated_bigwig(genome, write, write_bigwig, size):
    content = write_bigwig("whole.bw", {"chr1": RAMP}).read_bytes()
    with pytest.raises(InputError, match="truncated bigWig"):
        Targets(write("cut.bw", content[:size]), genome, 8)


def test_nan_is_no_data(genome, write, write_bigwig):
    files = [
        write_bigwig("nan.bw", {"chr1": np.where(RAMP < 4, np.nan, 1)}),
        write("gap.bg", "chr1\t0\t4\tnan\nchr1\t4\t8\t1\n"),
    ]
    assert Targets(files, genome, 8).fetch("chr1", 0, bins=1).tolist() == [[4], [4]]


@pytest.mark.parametrize("per_base_gb", [0, 1])
def test_kinds_follow_from_the_files(genome, write, caplog, per_base_gb):
    write("negated.bg", "chr1\t0\t4\t-2\n")
    write("mixed.bg", "chr1\t0\t4\t-2\nchr1\t8\t16\t1\n")
    write("sites.bed", "chr1\t9\t12\nchr1\t10\t11\n")
    rows = "a,negated.bg,max,\nb,negated.bg,sum,signed\nc,mixed.bg,,\nd,sites.bed,sum,\n"
    table = write("kinds.csv", "identifier,file,sum_stat,kind\n" + rows)
    targets = Targets(table, genome, 8, per_base_gb=per_base_gb)
    assert [track.kind for track in targets.tracks] == ["counts", "signed", "signed", "peaks"]
    assert targets.fetch("chr1", 0, bins=2).tolist() == [[2, 0], [-8, 0], [-1, 1], [0, 1]]
    assert "a: no value is positive" in caplog.text
    with pytest.raises(InputError, match="both negative and positive"):
        Targets(write("kinds.csv", "identifier,file,kind\na,mixed.bg,counts\n"), genome, 8)


def test_bed_with_a_numeric_fourth_column_needs_its_kind(genome, write):
    path = write("depth.bed", "chr1\t0\t4\t7\n")
    with pytest.raises(InputError, match="values or peak names"):
        Targets(path, genome, 8)
    table = write("depth.csv", "identifier,file,kind\na,depth.bed,counts\nb,depth.bed,peaks\n")
    assert Targets(table, genome, 8).fetch("chr1", 0, bins=1).tolist() == [[28], [1]]


def test_listed_files_are_paired_by_name(genome, write):
    names = ["rna.rev.bg", "atac.bg", "rna.fwd.bg", "cd4_pos.bg", "cd8_neg.bg"]
    files = [write(name, "chr1\t0\t4\t1\n") for name in names]
    tracks = Targets(files, genome, 8).tracks
    assert partner_indices(tracks) == [2, 1, 0, 3, 4]
    assert [track.strand for track in tracks] == ["-", None, "+", None, None]
    assert Targets(write("files.txt", "# mine\n" + "\n".join(names)), genome, 8).tracks == tracks


@pytest.mark.parametrize("names", [("CD4+", "CD4-"), ("dox_plus", "dox_minus"), ("a.pos", "a.neg")])
def test_names_that_may_be_strands_or_samples_are_not_guessed(genome, write, names):
    files = [write(f"{name}.bg", "chr1\t0\t4\t1\n") for name in names]

    def table(column, *cells):
        rows = (f"{name},{name}.bg,{cell}\n" for name, cell in zip(names, cells, strict=True))
        return write("marks.csv", f"identifier,file,{column}\n" + "".join(rows))

    for source in (files, table("strand", "", "")):
        with pytest.raises(InputError, match="could be two strands of one sample, or two samples"):
            Targets(source, genome, 8)
    assert partner_indices(Targets(table("strand", "+", "-"), genome, 8).tracks) == [1, 0]
    assert partner_indices(Targets(table("strand", ".", "."), genome, 8).tracks) == [0, 1]
    assert partner_indices(Targets(table("strand_pair", 0, 1), genome, 8).tracks) == [0, 1]
    known = tuple(map(Track, names))  # A model has settled it already.
    assert Targets(files, genome, 8, tracks=known).tracks == known


def test_strands_of_sorted_cells_pair_within_their_sample(genome, write):
    names = ["CD4+.fwd", "CD4-.fwd", "CD4-.rev", "CD4+.rev", "x_plus_strand", "x_minus_strand"]
    files = [write(f"{name}.bg", "chr1\t0\t4\t1\n") for name in names]
    assert partner_indices(Targets(files, genome, 8).tracks) == [3, 2, 1, 0, 5, 4]
    names = ["dox_plus_fwd", "dox_plus_rev", "dox_minus_fwd", "dox_minus_rev"]
    with pytest.raises(InputError, match="cannot tell which of dox_plus_fwd"):
        Targets([write(f"{name}.bg", "chr1\t0\t4\t1\n") for name in names], genome, 8)


def test_partners_must_be_binned_alike(genome, write):
    write("t.bg", "chr1\t0\t4\t1\n")
    table = write("unlike.csv", "identifier,file,strand_pair,sum_stat\na,t.bg,1,mean\nb,t.bg,0,\n")
    with pytest.raises(InputError, match="line 2: a is mean but its strand partner is sum"):
        Targets(table, genome, 8)


def test_strand_pair_refers_to_the_index_column(genome, write):
    write("t.bg", "chr1\t0\t4\t1\n")
    header = "index,identifier,file,strand_pair,strand\n"
    table = write("pairs.csv", header + "7,a,t.bg,9,\n8,b,t.bg,8,\n9,c,t.bg,7,plus\n")
    found = [(track.partner, track.strand) for track in Targets(table, genome, 8).tracks]
    assert found == [("c", "-"), (None, None), ("a", "+")]
    with pytest.raises(InputError, match="line 2: strand_pair names b, which does not name this track back"):
        Targets(write("pairs.csv", header + "0,a,t.bg,1,\n1,b,t.bg,1,\n"), genome, 8)


def test_a_models_tracks_choose_rows_and_transforms(genome, inputs):
    table = inputs / "targets/clean.tsv"
    model = [Track("rna-", sum_stat="max", partner="rna+"), Track("other"), Track("open", scale=5)]
    targets = Targets(table, genome, 400, tracks=model)
    assert targets.tracks == (model[0], model[2])
    assert targets.fetch("chr1", 0, bins=1).tolist() == [[6], [132.5]]
    with pytest.raises(InputError, match="none of open, rna"):
        Targets(table, genome, 400, tracks=model[1:2])


def test_track_limit(genome, write):
    rows = "".join(f"t{number}\tt.bg\n" for number in range(_limits.MAX_TRACKS + 1))
    write("t.bg", "chr1\t0\t4\t1\n")
    with pytest.raises(InputError, match="line 20002: more than the limit of 20,000 tracks"):
        Targets(write("many.tsv", "identifier\tfile\n" + rows), genome, 8)


def test_caching_holds_one_track_at_a_time(write):
    genome, peaks = Genome(write("wide.fa", ">a\n" + "A" * 100_000)), {}
    for count in (10, 100):
        files = [write(f"wide{number}.bg", f"a\t0\t100000\t{number + 1}\n") for number in range(count)]
        tracemalloc.start()
        assert Targets(files, genome, 1).fetch("a", 99_999, bins=1)[-1] == count
        peaks[count] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peaks[100] < 1.5 * peaks[10]
