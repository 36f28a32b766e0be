"""Variant effects, streamed from a VCF file."""

import collections
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from genomix._errors import InputError
from genomix.data import Genome
from genomix.data._genes import Gene, read_genes
from genomix.data._genome import as_genome
from genomix.data._text import FilePath, is_pipe, shown
from genomix.data._variants import MISMATCH, Variant, Variants
from genomix.inference._alleles import Edit, ExonIndex, as_edit
from genomix.inference._inputs import warn_of_short_records
from genomix.inference._outputs import table_writer
from genomix.inference._readout import Readout
from genomix.inference._runner import Runner
from genomix.inference._scores import WINDOW_SCORES, Scorer
from genomix.inference._shard import WHOLE, Shard, batches
from genomix.models import SequenceModel

_log = logging.getLogger(__name__)

_TOO_LONG = "longer than half the model's window"
_NO_GENE = "no gene in reach"


def score_variants(
    model: SequenceModel,
    fasta: Genome | FilePath,
    vcf: FilePath,
    *,
    tracks: str | Sequence[str] | None = None,
    genes: FilePath | None = None,
    skip_mismatches: bool = False,
    precision: str | None = None,
    batch_size: int | None = None,
    progress: bool = False,
) -> Iterator[dict[str, str | int | float]]:
    """The rows of `genomix variants`, one dictionary each, in the VCF's order.

    A row has `chrom`, `pos`, `id`, `ref` and `alt`, then `SAD:TRACK`, `logSAD:TRACK` and `logD2:TRACK`. With
    `genes`, a GTF file, there is a row for each allele and gene in reach, with `gene_id`, `gene_name`,
    `gene_strand` and `logSED:TRACK`. A score that is not defined is NaN. Skipped alleles are logged.
    """
    runner = Runner(model, precision, batch_size, progress, differences=True)
    table = VariantTable(runner, fasta, vcf, tracks=tracks, genes=genes, skip_mismatches=skip_mismatches)
    return (
        dict(zip(table.header, (*fields, *numbers), strict=True))
        for rows, scores in table
        for fields, numbers in zip(rows, scores.tolist(), strict=True)
    )


def _alleles(count: int) -> str:
    return "1 allele" if count == 1 else f"{count:,} alleles"


class _Launched(NamedTuple):
    variants: list[Variant]
    kept: range
    keys: np.ndarray  # For each row of scores, the allele's place in the batch and the gene's index.


class VariantTable:
    """Iterates over batches of rows: their leading fields, and their scores."""

    def __init__(
        self,
        runner: Runner,
        fasta: Genome | FilePath,
        vcf: FilePath,
        *,
        tracks: str | Sequence[str] | None = None,
        genes: FilePath | None = None,
        skip_mismatches: bool = False,
        shard: Shard = WHOLE,
    ) -> None:
        self.runner, self.metadata, self.genome = runner, runner.model.metadata, as_genome(fasta)
        self.scorer = Scorer(runner, Readout(runner.model, tracks), self.genome)
        self.tracks, self.vcf, self.shard = self.scorer.readout.tracks, vcf, shard
        self.signed = np.array([track.kind == "signed" for track in self.tracks])
        self.header = ["chrom", "pos", "id", "ref", "alt"]
        self.genes: list[Gene] = []
        self.exons = None
        if genes is not None:
            self._check_gene_scores_exist()
            self.genes = read_genes(genes, self.genome)
            self.exons = ExonIndex(self.genes, self.genome, self.metadata)
            self.header += ["gene_id", "gene_name", "gene_strand"]
        scores = WINDOW_SCORES if genes is None else ("logSED",)
        self.header += [f"{score}:{track.identifier}" for score in scores for track in self.tracks]

        self.share = None
        self._records: set[str] = set()
        # `counted` is a reader that goes through the whole file, which a shard's scoring pass need not.
        self.variants = self.counted = Variants(vcf, self.genome, skip_mismatches=skip_mismatches)
        if not is_pipe(vcf):
            # Reading is quick beside scoring, so a fault on the last line need not cost the whole run.
            self.share = shard.share(sum(1 for _ in self._read()))
            self.variants = Variants(vcf, self.genome, skip_mismatches=skip_mismatches)
        elif shard.parts > 1:
            raise InputError("a pipe cannot be split into shards", vcf, remedy="Save it to a file first")

    def _read(self) -> Iterator[Variant]:
        try:
            yield from self.variants
        except InputError as error:
            if not error.cause.startswith(MISMATCH):
                raise
            remedy = f"{error.remedy}; --skip-mismatches scores the other records"
            raise InputError(error.cause, error.path, error.line, remedy) from None

    def _check_gene_scores_exist(self) -> None:
        if self.metadata.pooled:
            raise InputError("a label model has no bins to sum over exons", remedy="Leave out --genes")
        for track in self.tracks:
            if track.partner not in (None, track.identifier) and track.strand is None:
                raise InputError(
                    f"the model does not say which strand track {shown(track.identifier)} measures",
                    remedy="Choose other tracks, or train with a strand column in the targets table",
                )

    def __iter__(self) -> Iterator[tuple[list[Sequence[str | int]], np.ndarray]]:
        size = self.runner.batch_size(self.metadata.window, len(self.tracks))
        skipped: collections.Counter[str] = collections.Counter()
        launched = (self._launch(*batch, skipped) for batch in batches(self._read(), size, self.share))
        seen = 0
        with self.runner.progress("alleles", None if self.share is None else len(self.share)) as advance:
            for batch, scores in self.runner.download(launched):
                yield self._rows(batch, scores)
                seen += len(batch.kept)
                advance(len(batch.kept))
        self._report(seen, skipped)

    def _launch(
        self, variants: list[Variant], kept: range, skipped: collections.Counter[str]
    ) -> tuple[_Launched, Tensor]:
        edits = [as_edit(variant, self.genome, self.metadata) for variant in variants]
        self._records.update(edit.chrom for edit in edits)
        in_reach = range(len(edits)) if self.exons is None else set(self.exons.find(edits).edit.tolist())
        substitutions: list[int] = []
        indels: list[int] = []
        for place, edit in enumerate(edits):
            too_long = 2 * max(edit.removed, len(edit.inserted)) > self.metadata.window
            if not too_long and place in in_reach:
                (indels if edit.growth else substitutions).append(place)
            elif place in kept:
                skipped[_TOO_LONG if too_long else _NO_GENE] += 1
        with self.runner.computing():
            parts = [self._score(edits, places) for places in (substitutions, indels) if places]
        if not parts:
            columns = len(self.tracks) * (len(WINDOW_SCORES) if self.exons is None else 1)
            parts = [(np.empty((0, 2), np.int64), torch.empty(0, columns, device=self.runner.device))]
        keys, scores = zip(*parts, strict=True)
        return _Launched(variants, kept, np.concatenate(keys)), torch.cat(scores)

    def _score(self, edits: list[Edit], places: list[int]) -> tuple[np.ndarray, Tensor]:
        chosen = [edits[place] for place in places]
        if self.exons is None:
            return np.stack([places, np.zeros(len(places), np.int64)], 1), self.scorer.window_scores(chosen)
        pairs, scores = self.scorer.gene_scores(chosen, self.exons)
        return np.stack([np.take(places, pairs[:, 0]), pairs[:, 1]], 1), scores

    def _rows(self, batch: _Launched, scores: np.ndarray) -> tuple[list[Sequence[str | int]], np.ndarray]:
        places = batch.keys[:, 0]
        order = np.argsort(places, kind="stable")
        order = order[(places[order] >= batch.kept.start) & (places[order] < batch.kept.stop)]
        variants, scores = [batch.variants[place] for place in places[order].tolist()], scores[order]
        if self.exons is None:
            scores[:, len(self.tracks) :][:, np.tile(self.signed, len(WINDOW_SCORES) - 1)] = np.nan
            return list(variants), scores
        genes = [self.genes[i] for i in batch.keys[order, 1].tolist()]
        gene_strand = np.array([gene.strand for gene in genes], str)[:, None]
        track_strand = np.array([track.strand or "" for track in self.tracks])
        scores[self.signed | ((track_strand != "") & (track_strand != gene_strand))] = np.nan
        return [
            (*v, gene.id, gene.name, gene.strand) for v, gene in zip(variants, genes, strict=True)
        ], scores

    def _report(self, seen: int, skipped: collections.Counter[str]) -> None:
        part = "" if self.shard.parts == 1 else " in shard {} of {}".format(*self.shard)
        _log.info("%s scored%s", _alleles(seen - skipped.total()), part)
        for reason, count in skipped.items():
            _log.warning("%s skipped%s: %s", _alleles(count), part, reason)
        for reason, count in self.counted.skipped.items():
            _log.warning("%s skipped%s: %s", _alleles(count), part and " in the whole file", reason)
        warn_of_short_records(sorted(self._records), self.genome, self.metadata)
        if self.counted.first_mismatch is not None:
            _log.warning("the first mismatch: %s", self.counted.first_mismatch)
        if self.counted.records == 0:
            _log.warning("%s has no records, so the table is empty", self.vcf)

    def write(self, path: Path) -> None:
        with table_writer(path, self.header) as write:
            for rows, scores in self:
                write(rows, scores)
