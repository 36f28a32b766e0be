"""A variant as an edit of the genome, the windows around it, and the exons in them."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from genomix.data import Genome
from genomix.data._encoding import encode
from genomix.data._genes import Gene
from genomix.data._variants import Variant
from genomix.models import Metadata

_RECORD_SHIFT = 40  # Puts all records on one axis, far apart, so that a batch needs a single search.


class Edit(NamedTuple):
    """`removed` bases from `position` on give way to `inserted`. The reference window begins at `start`."""

    chrom: str
    position: int
    removed: int
    inserted: str
    start: int

    @property
    def growth(self) -> int:
        return len(self.inserted) - self.removed


def as_edit(variant: Variant, genome: Genome, metadata: Metadata) -> Edit:
    """Bases that REF and ALT share are dropped, so that the padding in a VCF does not move the window."""
    ref, alt, position = variant.ref, variant.alt, variant.pos - 1
    if len(ref) > 1 or len(alt) > 1:
        tail = len(os.path.commonprefix([ref[::-1], alt[::-1]]))  # noqa: RUF071
        ref, alt = ref[: len(ref) - tail], alt[: len(alt) - tail]
        head = len(os.path.commonprefix([ref, alt]))  # noqa: RUF071
        ref, alt, position = ref[head:], alt[head:], position + head
    start = position + len(ref) // 2 - metadata.window // 2
    if metadata.pooled and (spare := metadata.window - genome.lengths[variant.chrom]) >= 0:
        start = -(spare // 2)  # A short record stays whole and in the middle, as in training.
    return Edit(variant.chrom, position, len(ref), alt, start)


def reference_windows(genome: Genome, edits: Sequence[Edit], window: int) -> np.ndarray:
    return np.stack([genome.fetch(edit.chrom, edit.start, edit.start + window) for edit in edits])


def anchored_windows(genome: Genome, edit: Edit, window: int) -> tuple[np.ndarray, np.ndarray]:
    """The edited sequence's windows that share the reference window's left end, and its right end."""
    before = genome.fetch(edit.chrom, edit.start - window, edit.position)
    after = genome.fetch(edit.chrom, edit.position + edit.removed, edit.start + 2 * window)
    edited = np.concatenate([before, encode(edit.inserted), after])
    return edited[window : 2 * window], edited[-2 * window : -window]


class ExonHits(NamedTuple):
    """Exons within the output of a batch's windows, cut to it. `edit` and `gene` are indices."""

    edit: np.ndarray
    gene: np.ndarray
    bounds: np.ndarray  # (exons, 2), in bases from the start of the reference window's output.


class ExonIndex:
    def __init__(self, genes: Sequence[Gene], genome: Genome, metadata: Metadata) -> None:
        self.margin, self.span = metadata.crop * metadata.bin_size, metadata.bins * metadata.bin_size
        self.offsets = {name: i << _RECORD_SHIFT for i, name in enumerate(genome.names)}
        exons = sorted(
            (self.offsets[gene.chrom] + start, self.offsets[gene.chrom] + end, i)
            for i, gene in enumerate(genes)
            for start, end in gene.exons
        )
        table = np.array(exons, np.int64).reshape(-1, 3)
        self.bounds, self.starts, self.gene = table[:, :2], table[:, 0].copy(), table[:, 2]
        self.furthest_end = np.maximum.accumulate(table[:, 1])

    def find(self, edits: Sequence[Edit]) -> ExonHits:
        origin = np.array([self.offsets[edit.chrom] + edit.start + self.margin for edit in edits], np.int64)
        first = np.searchsorted(self.furthest_end, origin, "right")
        counts = (np.searchsorted(self.starts, origin + self.span) - first).clip(0)
        edit = np.repeat(np.arange(len(edits)), counts)
        exon = np.arange(len(edit)) + (first - counts.cumsum() + counts)[edit]
        bounds = (self.bounds[exon] - origin[edit, None]).clip(0, self.span)
        inside = bounds[:, 0] < bounds[:, 1]
        return ExonHits(edit[inside], self.gene[exon[inside]], bounds[inside])

    def moved(self, hits: ExonHits, edits: Sequence[Edit]) -> tuple[np.ndarray, np.ndarray]:
        """Where the exons lie in the output of the left- and of the right-anchored alternate window."""
        table = np.array([(e.position - e.start - self.margin, e.removed, e.growth) for e in edits], np.int64)
        position, removed, growth = table[hits.edit].T[:, :, None]
        behind = hits.bounds >= position + removed
        left = np.where(behind, hits.bounds + growth, np.minimum(hits.bounds, position + removed + growth))
        return left.clip(0, self.span), (left - growth).clip(0, self.span)
