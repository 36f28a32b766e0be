"""Score a saved model against files of measured targets or labels."""

import contextlib
import logging
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from genomix._errors import InputError
from genomix.data import EvaluationWindows, Genome, LabelledSequences, Labels, Region, Targets, read_regions
from genomix.data._dataset import BatchedDataset
from genomix.data._genome import as_genome
from genomix.data._regions import parse_region, shared_bases
from genomix.data._splits import labelled_groups, whole_chromosomes
from genomix.data._table import column_key, find_column, read_table
from genomix.data._text import FilePath, listed, name_list, shown
from genomix.models import Metadata, SequenceModel
from genomix.models._precision import compute_dtype
from genomix.training._metrics import Scores
from genomix.training._scoring import score

logger = logging.getLogger(__name__)

_BASES_IN_A_BATCH = 1 << 17


def evaluate(
    model: SequenceModel,
    fasta: Genome | FilePath,
    targets: FilePath | Sequence[FilePath],
    *,
    chroms: str | Sequence[str] | None = None,
    regions: FilePath | None = None,
    split: str | None = None,
    blacklist: FilePath | None = None,
    tracks: str | Sequence[str] | None = None,
    precision: str | None = None,
    batch_size: int | None = None,
    progress: bool = False,
) -> Scores:
    """Score `model`, on the device that it is on, for each of its tracks or labels that `targets` has.

    Tracks are scored on `chroms`, on the BED file `regions`, or else on the model's own test split; `split`
    names another split of the model or of a sequences.bed. A label table is scored whole, or if it has a
    `split` column, on the rows marked test. Targets get the model's transforms, whatever their table says.
    """
    metadata, genome = model.metadata, as_genome(fasta)
    chroms = None if chroms is None else name_list(chroms)
    tracks = None if tracks is None else name_list(tracks)
    known = [track.identifier for track in metadata.tracks]
    if unknown := [name for name in tracks or () if name not in known]:
        raise InputError(f"the model has no track {listed(unknown)}", remedy=f"It has {listed(known)}")
    if metadata.pooled:
        if chroms or regions or blacklist or not isinstance(targets, str | os.PathLike):
            raise InputError(
                "a label model is scored on one table, with no chromosomes, regions or blacklist"
            )
        dataset = _labelled(metadata, genome, targets, split, tracks)
    else:
        chosen = _regions(metadata, genome, chroms, regions, split)
        masked = read_regions(blacklist, genome, skip_unknown=True) if blacklist else []
        measured = Targets(targets, genome, metadata.bin_size, tracks=metadata.tracks)
        # A row of a sequences.bed stands for a whole window, as in training; a plain region only for itself.
        centred = regions is None or bool(labelled_groups(chosen, regions))
        windows = EvaluationWindows(
            measured, chosen, window=metadata.window, crop=metadata.crop, blacklist=masked, centred=centred
        )
        dataset = _InModelOrder(windows, [track.identifier for track in measured.tracks], metadata)
    if absent := [name for name in tracks or () if name not in dataset.names]:
        raise InputError(f"the targets have no {listed(absent)}")

    dtype = compute_dtype(precision, model.head.linear.weight.device)
    batch_size = batch_size or max(1, _BASES_IN_A_BATCH // metadata.window)
    modes = {module: module.training for module in model.modules()}
    try:
        scores, loss = score(model, dataset, batch_size, dtype, progress=progress)
    finally:
        for module, training in modes.items():
            module.training = training
    if not math.isfinite(loss):
        raise InputError("the model gave a value that is not finite", remedy="Use the precision bf16 or fp32")
    scores = Scores(tracks={name: scores.tracks[name] for name in tracks or known if name in dataset.names})
    if not any(row["n"] for row in scores.tracks.values()):
        raise InputError("the targets have no data in the regions to score")
    return scores


class _InModelOrder(BatchedDataset):
    """A dataset of some of the model's outputs, widened to all of them, with the others masked."""

    def __init__(self, dataset: Any, names: Sequence[str], metadata: Metadata) -> None:
        place = {track.identifier: index for index, track in enumerate(metadata.tracks)}
        self.names = set(place if metadata.task == "classes" else names)
        self._dataset, self._metadata, self._places = dataset, metadata, [place[name] for name in names]

    def __len__(self) -> int:
        return len(self._dataset)

    def _batch(self, numbers: Sequence[int]) -> dict[str, np.ndarray]:
        batch = self._dataset[numbers]
        for key in ("targets", "mask"):
            given = batch[key]
            batch[key] = np.zeros((len(given), len(self._metadata.tracks), *given.shape[2:]), given.dtype)
            batch[key][:, self._places] = given
        if self._metadata.task == "classes":  # A class that never occurs is absent, not unmeasured.
            batch["mask"][:] = batch["mask"].any(1, keepdims=True)
        return batch


def _labelled(
    metadata: Metadata, genome: Genome, table: FilePath, split: str | None, wanted: Sequence[str] | None
) -> _InModelOrder:
    known = [track.identifier for track in metadata.tracks]
    header, _ = read_table(table)
    if metadata.task == "classes":
        columns = [column] if (column := metadata.tracks[0].description) else None
    else:
        present = set(map(column_key, header[1]))
        columns = list(
            dict.fromkeys(wanted or [name for name in known if column_key(name) in present] or known)
        )
    labels = Labels(table, genome, columns=columns, task=metadata.task)
    if unknown := [name for name in labels.names if name not in known]:
        raise InputError(f"the model has no class {listed(unknown)}", table, remedy=f"It has {listed(known)}")
    if find_column(header, "split", table) is not None:
        rows = labels.split(valid_fraction=0).get(split := split or "test")
        if rows is None or not len(rows):
            raise InputError(f"no row has the split {shown(split)}", table)
        logger.info("scoring the %d sequences marked %s", len(rows), split)
    elif split:
        raise InputError("there is no split column", table)
    else:
        rows = None
        logger.info("scoring all %d sequences, whether or not the model was trained on them", len(labels))
    return _InModelOrder(LabelledSequences(labels, rows, window=metadata.window), labels.names, metadata)


def _regions(
    metadata: Metadata, genome: Genome, chroms: Sequence[str] | None, bed: FilePath | None, split: str | None
) -> Sequence[Region]:
    chosen: Sequence[Region]
    if bed is not None:
        chosen = read_regions(bed, genome)
        groups = labelled_groups(chosen, bed)
        if groups or split:
            if (split := split or "test") not in groups:
                remedy = f"Choose a split from {listed(list(groups), 30)}" if groups else None
                raise InputError(f"no row is labelled {shown(split)}", bed, remedy=remedy)
            chosen = groups[split]
        if chroms:
            kept = {region.chrom for region in whole_chromosomes(genome, chroms)}
            chosen = [region for region in chosen if region.chrom in kept]
        what = f"{len(chosen):,} regions" + f" labelled {split}" * bool(split)
    elif chroms:
        if split:
            raise InputError("chromosomes and a split both say what to score", remedy="Give one of them")
        chosen = whole_chromosomes(genome, chroms)
        what = listed([region.chrom for region in chosen], 30)
    else:
        names = metadata.splits.get(split := split or "test", [])
        chosen, what = _recorded(names, genome), f"the model's {split} split ({listed(names, 30) or 'empty'})"
        if not chosen or len(chosen) < len(names):
            remedy = "Say what to score with --chroms or --regions"
            raise InputError(f"cannot find {what} in this genome", genome.path, remedy=remedy)
    logger.info("scoring %s", what)
    if seen := shared_bases(chosen, _recorded(metadata.splits.get("train", []), genome)):
        logger.warning("%s of these bases lie in the model's training split", f"{seen:,}")
    return chosen


def _recorded(names: Sequence[str], genome: Genome) -> list[Region]:
    """Those of a split's entries that name a place in this genome. A long split is recorded as a count."""
    found = []
    for name in names:
        with contextlib.suppress(InputError):
            found.append(parse_region(name, genome))
    return found
