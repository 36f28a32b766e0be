"""Sequences, tracks, labels and regions, from files to batches. Importing this does not load torch."""

from genomix.data._encoding import one_hot
from genomix.data._genome import Genome
from genomix.data._labels import LabelledSequences, Labels
from genomix.data._regions import Region, read_regions
from genomix.data._splits import Splits, make_splits
from genomix.data._targets import Targets
from genomix.data._track import Track
from genomix.data._windows import EvaluationWindows, TrainingWindows

__all__ = [
    "EvaluationWindows",
    "Genome",
    "LabelledSequences",
    "Labels",
    "Region",
    "Splits",
    "Targets",
    "Track",
    "TrainingWindows",
    "make_splits",
    "one_hot",
    "read_regions",
]
