import numpy as np
import pytest

from genomix import InputError
from genomix.data import Genome, LabelledSequences, Labels
from genomix.data._encoding import decode, reverse_complement


@pytest.fixture
def labels_of(write):
    genome = Genome(write("short.fa", ">a\nAAC\n>b\nGGGTTT\n>c\nCA\n"))
    return lambda text, **settings: Labels(write("labels.csv", text), genome, **settings)


def test_regression_batch(labels_of):
    labels = labels_of("x,id,y\n1.5,b,NA\n-2,a,3\n")
    assert (labels.task, labels.names, labels.length) == ("regression", ("x", "y"), 6)
    batch = LabelledSequences(labels)[[0, 1]]
    assert [decode(codes) for codes in batch["codes"]] == ["GGGTTT", "NAACNN"]
    assert batch["targets"].tolist() == [[1.5, 0], [-2, 3]]
    assert batch["mask"].tolist() == [[True, False], [True, True]]
    with pytest.raises(InputError, match="b has 6 bases, more than the window of 4"):
        LabelledSequences(labels, window=4)
    with pytest.raises(InputError, match="needs a seed"):
        LabelledSequences(labels, reverse_complement=True)


@pytest.mark.parametrize(
    ("text", "settings", "task", "names", "values"),
    [
        ("id,y\na,TRUE\nb,0\n", {}, "binary", ("y",), [[1], [0]]),
        ("id,y\na,weak\nb,none\nc,NA\n", {}, "classes", ("none", "weak"), [[0, 1], [1, 0], [np.nan] * 2]),
        ("id,y\na,2\nb,1\n", {"task": "classes"}, "classes", ("1", "2"), [[0, 1], [1, 0]]),
        ("id,y\na,é x\nb,e\u0301\xa0x\nc,z\n", {}, "classes", ("z", "é x"), [[0, 1], [0, 1], [1, 0]]),
        ("id,note,y\na,hi,2\n", {"columns": ["y"]}, "regression", ("y",), [[2]]),
        (",name,y\n0,a,2\n", {}, "regression", ("y",), [[2]]),
        ("#name\ty\na\t2\n", {}, "regression", ("y",), [[2]]),
    ],
)
def test_tasks(labels_of, text, settings, task, names, values):
    labels = labels_of(text, **settings)
    assert (labels.task, labels.names) == (task, names)
    np.testing.assert_array_equal(labels.values, values)


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        ("a,1\nb,2\n", {}, "line 1: no header"),
        ("id,y\n", {}, "no labels"),
        ("id,y\na,1\nz,2\n", {}, "line 3: z is not a record"),
        ("id,y\na,1\na,2\n", {}, "line 3: duplicate id a"),
        ("id;y\na;1,5\nb;2,5\n", {}, "line 2: y 1,5 is not a number"),
        ("id,y\na,1\nb,oops\nc,2\n", {}, "line 3: y oops is not a number"),
        ("id,y\na,1\nb,inf\n", {}, "line 3: y inf is infinite"),
        ("id,y\na,1\nb,2\n", {"task": "binary"}, "line 3: y is 2, not 0 or 1"),
        ("id,y,note\na,1,hi\n", {}, "Choose the columns"),
        ("id,y\na,1\n", {"columns": ["z"]}, "column z is missing"),
        ("id,y\na,heart\nb,Heart.\n", {}, "line 3: classes heart and Heart. differ only in spelling"),
        ("id,y\na,same\nb,same\n", {}, "1 classes"),
        ("id,y,split\na,1,tset\n", {}, "line 2: unknown split tset"),
    ],
)
def test_faults(labels_of, text, settings, cause):
    with pytest.raises(InputError, match=cause):
        labels_of(text, **settings)


def test_split_column(labels_of):
    rows = labels_of("id,y,split\na,1,test\nb,2,train\nc,3,val\n").split()
    assert {name: found.tolist() for name, found in rows.items()} == {"train": [1], "valid": [2], "test": [0]}


def test_hashed_split_keeps_both_strands_of_a_sequence_together(write):
    forward = np.random.default_rng(0).integers(0, 4, (500, 20), np.uint8)
    sequences = np.concatenate([forward, reverse_complement(forward)])
    genome = Genome(
        write("many.fa", "".join(f">s{i}\n{decode(codes)}\n" for i, codes in enumerate(sequences)))
    )
    labels = Labels(write("many.csv", "id,y\n" + "".join(f"s{i},{i}\n" for i in range(1000))), genome)
    rows = labels.split(valid_fraction=0.2, test_fraction=0.1)
    assert sorted(np.concatenate(list(rows.values()))) == list(range(1000))
    assert 150 < len(rows["valid"]) < 250 and 60 < len(rows["test"]) < 140
    assert all(set(found) == set((found + 500) % 1000) for found in rows.values())


def test_shuffled_and_flipped_sequences_keep_their_labels(labels_of):
    labels = labels_of("id,y\na,1\nb,2\nc,3\n")
    batch = LabelledSequences(labels, [0, 2], seed=0, reverse_complement=True)[range(40)]
    seen = {
        (decode(codes).strip("N"), y) for codes, (y,) in zip(batch["codes"], batch["targets"], strict=True)
    }
    assert seen == {("AAC", 1), ("GTT", 1), ("CA", 3), ("TG", 3)}
    assert batch["targets"].reshape(20, 2).sum(1).tolist() == [4] * 20
