"""From a run's files to its datasets, and to the metadata of a model that fits them."""

import dataclasses
import functools
import hashlib
import json
from typing import Any

import numpy as np

from genomix._errors import InputError
from genomix.data import (
    EvaluationWindows,
    Genome,
    LabelledSequences,
    Labels,
    Targets,
    Track,
    TrainingWindows,
    make_splits,
    read_regions,
)
from genomix.models import Metadata
from genomix.training._config import DataConfig


@dataclasses.dataclass(frozen=True)
class Datasets:
    """`held_out` has `valid` and `test`, unless they are empty."""

    metadata: Metadata
    train: Any
    held_out: dict[str, Any]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the tracks, splits, sizes and first samples, to notice files that changed mid-run."""
        tracks = [track.identifier for track in self.metadata.tracks]
        digest = hashlib.sha256(json.dumps([tracks, self.metadata.splits]).encode())
        for dataset in (self.train, *self.held_out.values()):
            batch = dataset[range(min(len(dataset), 8))]
            # Rounded, since a resumed run's processor may differ in a transform's last bit.
            size = np.square(batch["targets"], dtype=np.float64).sum()
            digest.update(f"{len(dataset)} {size:.4g}".encode() + batch["codes"].tobytes())
        return digest.hexdigest()[:12]


def open_datasets(data: DataConfig, window: int | None, bin_size: int, crop: int, seed: int) -> Datasets:
    assert data.fasta is not None
    if data.labels:
        return _labelled(data, Genome(data.fasta), window, bin_size, seed)
    if window is None:
        raise InputError("model.window is needed to train on tracks", remedy="Set it, in bases")
    # Checked before the targets are read, which can take minutes.
    shape = Metadata(window=window, bin_size=bin_size, crop=crop, tracks=(Track("placeholder"),))
    return _tracks(data, Genome(data.fasta), shape, seed)


def _tracks(data: DataConfig, genome: Genome, shape: Metadata, seed: int) -> Datasets:
    assert data.targets is not None
    blacklist = read_regions(data.blacklist, genome, skip_unknown=True) if data.blacklist else []
    targets = Targets(data.targets, genome, shape.bin_size, per_base_gb=data.per_base_gb)
    splits = make_splits(
        genome,
        chroms=targets.chroms,
        regions=data.regions,
        train=data.train,
        valid=data.valid,
        test=data.test,
    )
    both_strands = data.reverse_complement is not False
    metadata = dataclasses.replace(
        shape, tracks=targets.tracks, reverse_complement=both_strands, splits=splits.describe()
    )
    train = TrainingWindows(
        targets,
        splits.train,
        window=shape.window,
        crop=shape.crop,
        seed=seed,
        max_shift=data.max_shift,
        reverse_complement=both_strands,
        blacklist=blacklist,
        held_out=splits.valid + splits.test,
    )
    held_out = {
        name: EvaluationWindows(targets, regions, window=shape.window, crop=shape.crop, blacklist=blacklist)
        for name, regions in (("valid", splits.valid), ("test", splits.test))
        if regions
    }
    return Datasets(metadata, train, held_out)


def _labelled(data: DataConfig, genome: Genome, most: int | None, bin_size: int, seed: int) -> Datasets:
    assert data.labels is not None
    labels = Labels(data.labels, genome, columns=data.columns, task=data.task)
    if most is not None and labels.length > most:
        raise InputError(
            f"the longest labelled sequence has {labels.length:,} bp, and model.window allows {most:,}",
            data.fasta,
            remedy="Raise model.window",
        )
    rows = labels.split(valid_fraction=data.valid_fraction, test_fraction=data.test_fraction)
    kind = "signed" if labels.task == "regression" else "peaks"
    column = data.columns[0] if data.columns and labels.task == "classes" else ""  # For `evaluate` to find.
    metadata = Metadata(
        window=labels.length,
        bin_size=bin_size,
        tracks=tuple(Track(name, kind=kind, description=column) for name in labels.names),
        task=labels.task,
        reverse_complement=bool(data.reverse_complement),
        splits={name: [f"{len(chosen):,} sequences"] for name, chosen in rows.items()},
    )
    train = LabelledSequences(
        labels, rows["train"], seed=seed, reverse_complement=metadata.reverse_complement
    )
    held_out = {name: LabelledSequences(labels, rows[name]) for name in ("valid", "test") if len(rows[name])}
    return Datasets(metadata, train, held_out)
