import multiprocessing
from collections import Counter

import numpy as np
import pytest
from torch.utils.data import DataLoader

from genomix import InputError
from genomix.data import EvaluationWindows, Genome, Region, Targets, Track, TrainingWindows
from genomix.data._encoding import decode, encode

LENGTHS = {"a": 1003, "b": 37, "c": 400}
WHOLE = [Region(name, 0, length) for name, length in LENGTHS.items()]
SHAPE = {"window": 96, "crop": 2}
BIN, MARGIN = 8, 16
SEQUENCES = {
    name: decode(np.random.default_rng(length).integers(0, 4, length)) for name, length in LENGTHS.items()
}


@pytest.fixture(scope="module")
def make_targets(write, write_bigwig):
    """Tracks that can be checked from a window alone: A's on each strand, and each bin's place."""
    genome = Genome(write("windows.fa", "".join(f">{name}\n{bases}\n" for name, bases in SEQUENCES.items())))
    write_bigwig("plus.bw", {name: encode(bases) == 0 for name, bases in SEQUENCES.items()})
    write_bigwig("minus.bw", {name: encode(SEQUENCES[name]) == 3 for name in "ab"})
    write_bigwig("place.bw", {name: np.arange(LENGTHS[name]) + 1 + 2000 * i for i, name in enumerate("abc")})
    rows = "plus,plus.bw,sum,1\nminus,minus.bw,sum,0\nplace,place.bw,max,2\n"
    table = write("windows.csv", "identifier,file,sum_stat,strand_pair\n" + rows)
    return lambda per_base_gb=1: Targets(table, genome, BIN, per_base_gb=per_base_gb)


def counted(batch):
    """The end of each bin that counts, plus 2,000 on b and 4,000 on c."""
    return batch["targets"][:, 2][batch["mask"][:, 2]].astype(int).tolist()


def everything(windows):
    return windows[range(len(windows))]


def test_targets_follow_the_sequence_through_shifts_and_flips(make_targets):
    batch = TrainingWindows(make_targets(), WHOLE, **SHAPE)[range(600)]
    bins = batch["codes"][:, MARGIN:-MARGIN].reshape(600, -1, BIN)
    expected = np.stack([(bins == 0).sum(-1), (bins == 3).sum(-1)], 1)
    assert np.array_equal(batch["targets"][:, :2], expected * batch["mask"][:, :2])
    forward = np.array([decode(codes).strip("N") in "".join(SEQUENCES.values()) for codes in batch["codes"]])
    assert 250 < forward.sum() < 350
    # The minus track lacks c, so on a flipped window it is the plus track that is unknown.
    on_c = batch["targets"][:, 2].max(1) > 4000
    assert np.array_equal(batch["mask"][:, 1].any(1), ~(on_c & forward))
    assert np.array_equal(batch["mask"][:, 0].any(1), ~(on_c & ~forward))
    assert {end % BIN for end in counted(batch) if 100 < end < 900} == set(range(BIN))


def test_without_augmentation_each_epoch_is_the_same_windows_in_a_new_order(make_targets):
    windows = TrainingWindows(make_targets(), WHOLE, **SHAPE, max_shift=0, reverse_complement=False)
    size = len(windows)
    first, second = ([decode(row) for row in windows[range(n, n + size)]["codes"]] for n in (0, size))
    assert first != second and sorted(first) == sorted(second) and len(set(first)) == size
    assert [decode(sample["codes"]) for sample in windows] == first


def test_binned_cache_keeps_bins_aligned_and_jitters_the_sequence(make_targets):
    windows = TrainingWindows(make_targets(0), WHOLE[:1], **SHAPE, reverse_complement=False)
    batch, shifts = windows[range(300)], set()
    for codes, places in zip(batch["codes"], batch["targets"][:, 2], strict=True):
        if (codes < 4).all():
            assert places[0] % BIN == 0
            shifts.add(SEQUENCES["a"].index(decode(codes)) + MARGIN + BIN - int(places[0]))
    assert shifts == set(range(-3, 4))


def test_a_sample_depends_only_on_seed_and_number(make_targets):
    one, two, other = (TrainingWindows(make_targets(), WHOLE, **SHAPE, seed=seed) for seed in (1, 1, 2))
    batch = one[range(100)]
    for number in (99, 0, 57):
        assert all(np.array_equal(values, batch[key][number]) for key, values in two[number].items())
    assert not np.array_equal(other[range(100)]["codes"], batch["codes"])


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_change_nothing(make_targets, method):
    windows = TrainingWindows(make_targets(), WHOLE, **SHAPE)
    steps = {"batch_size": None, "sampler": [range(start, start + 5) for start in range(0, 200, 5)]}
    alone = list(DataLoader(windows, **steps))
    context = multiprocessing.get_context(method)
    shared = list(DataLoader(windows, **steps, num_workers=2, multiprocessing_context=context))
    assert len(shared) == 40
    for ours, theirs in zip(alone, shared, strict=True):
        assert all(ours[key].equal(theirs[key]) for key in ("codes", "targets", "mask"))


@pytest.mark.parametrize("per_base_gb", [0, 1])
def test_evaluation_counts_each_bin_once(make_targets, per_base_gb):
    regions = [*WHOLE, Region("a", 100, 700), Region("c", 200, 210)]
    batch = everything(EvaluationWindows(make_targets(per_base_gb), regions, **SHAPE))
    ends = [
        min(start + BIN, length) + 2000 * i
        for i, length in enumerate(LENGTHS.values())
        for start in range(0, length, BIN)
    ]
    assert counted(batch) == ends
    assert decode(batch["codes"][0]) == "N" * MARGIN + SEQUENCES["a"][:80]
    assert batch["targets"][:, 0].sum() == sum(bases.count("A") for bases in SEQUENCES.values())


@pytest.mark.parametrize("row", [(452, 548), (468, 532), (499, 501)], ids=["input", "output", "summit"])
def test_a_short_row_gets_a_centred_window(make_targets, row):
    regions = [Region("a", *row)]
    (sample,) = EvaluationWindows(make_targets(), regions, **SHAPE)
    assert decode(sample["codes"]) == SEQUENCES["a"][452:548] and sample["mask"].all()
    batch = TrainingWindows(make_targets(), regions, **SHAPE, reverse_complement=False)[range(100)]
    assert {SEQUENCES["a"].index(decode(codes)) for codes in batch["codes"]} == set(range(449, 456))
    assert batch["mask"].all()


def test_overlapping_rows_count_no_base_twice(make_targets):
    regions = [Region("a", start, start + 1) for start in (300, 305, 305, 331, 400)]
    ends = counted(everything(EvaluationWindows(make_targets(), regions, **SHAPE)))
    bases = Counter(base for end in ends for base in range(end - BIN, end))
    assert max(bases.values()) == 1 and {300, 305, 331, 400} <= set(bases)


@pytest.mark.parametrize("per_base_gb", [0, 1])
def test_training_never_counts_blacklisted_or_held_out_bases(make_targets, per_base_gb):
    targets, blacklist = make_targets(per_base_gb), [Region("chrA", 100, 301), Region("absent", 0, 9)]
    held_out = [Region("a", 500, 501), Region("a", 803, 1003)]

    def bases(batch):
        return {base for end in counted(batch) for base in range(max(end - BIN, 0), end)}

    tested = bases(everything(EvaluationWindows(targets, held_out, **SHAPE)))
    windows = TrainingWindows(targets, WHOLE[:1], **SHAPE, blacklist=blacklist, held_out=held_out)
    allowed = set(range(1003)) - tested - set(range(100, 301))
    trained = bases(windows[range(1000)])
    assert trained <= allowed and len(allowed - trained) <= BIN
    scored = bases(everything(EvaluationWindows(targets, WHOLE[:1], **SHAPE, blacklist=blacklist)))
    assert scored == set(range(1003)) - set(range(96, 304))


def test_unusable_settings(make_targets, caplog):
    with pytest.raises(InputError, match="no training windows"):
        TrainingWindows(make_targets(), WHOLE, **SHAPE, blacklist=WHOLE)
    with pytest.raises(InputError, match="whole 8 bp bins"):
        EvaluationWindows(make_targets(), WHOLE, window=100, crop=0)
    EvaluationWindows(make_targets(), WHOLE[2:], **SHAPE)
    assert "minus: no data in the regions for evaluation" in caplog.text


@pytest.mark.parametrize("tracks", [None, [Track("rna", partner="other"), Track("other", partner="rna")]])
def test_a_strand_without_its_partner_is_never_flipped(genome, write, tracks):
    write("t.bg", "chr1\t0\t4\t1\n")
    targets = Targets(write("lone.csv", "identifier,file,strand\nrna,t.bg,+\n"), genome, BIN, tracks=tracks)
    regions = [Region("chr1", 0, 400)]
    with pytest.raises(InputError, match="rna: on one strand and without a partner"):
        TrainingWindows(targets, regions, **SHAPE)
    assert len(TrainingWindows(targets, regions, **SHAPE, reverse_complement=False)) == 7
