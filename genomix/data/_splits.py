"""Which parts of a genome train a model, choose it and test it."""

import dataclasses
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from genomix._errors import InputError
from genomix.data._genome import Genome
from genomix.data._regions import Region, read_regions, shared_bases
from genomix.data._text import FilePath, listed, name_list, shown

_log = logging.getLogger(__name__)

SPLITS = ("train", "valid", "test")
_SYNONYMS = {"training": "train", "val": "valid", "validation": "valid", "testing": "test"}
_FOLD = re.compile(r"fold\d{1,9}")
_HELD_OUT_SHARE = 0.1


def split_label(text: str) -> str | None:
    """`train`, `valid`, `test` or `foldN` if the text is a way to write one."""
    label = _SYNONYMS.get(text.lower(), text.lower())
    return label if label in SPLITS or _FOLD.fullmatch(label) else None


def _bases(regions: Iterable[Region]) -> int:
    return sum(region.end - region.start for region in regions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Splits:
    """The regions for training, validation and testing."""

    train: tuple[Region, ...]
    valid: tuple[Region, ...]
    test: tuple[Region, ...]
    _lengths: dict[str, int] = dataclasses.field(repr=False)

    def describe(self) -> dict[str, list[str]]:
        """Each split as chromosome names or region strings, or as a count where it has many regions."""
        return {name: self._described(getattr(self, name)) for name in SPLITS}

    def _described(self, regions: tuple[Region, ...]) -> list[str]:
        whole = [region.end - region.start == self._lengths[region.chrom] for region in regions]
        if whole.count(False) <= 20:
            return [
                each.chrom if is_whole else str(each) for each, is_whole in zip(regions, whole, strict=True)
            ]
        labels = {split_label(region.name) for region in regions}
        folds = sorted(label for label in labels if label and label not in SPLITS)
        chroms = list(dict.fromkeys(region.chrom for region in regions))
        return [
            f"{len(regions):,} regions {f'of {listed(folds, 30)}' if folds else f'on {listed(chroms, 30)}'}"
        ]


def split_overlaps(groups: dict[str, Sequence[Region]]) -> dict[tuple[str, str], int]:
    """The number of bases that each two groups share."""
    return {(a, b): shared_bases(groups[a], groups[b]) for a, b in itertools.combinations(groups, 2)}


def whole_chromosomes(genome: Genome, names: Iterable[str]) -> list[Region]:
    chroms = dict.fromkeys(genome.resolve(name) for name in name_list(names))
    return [Region(chrom, 0, genome.lengths[chrom]) for chrom in chroms]


def labelled_groups(regions: Sequence[Region], path: FilePath | None) -> dict[str, Sequence[Region]]:
    """The rows of a sequences.bed by label, or nothing if the file is a plain BED."""
    groups: dict[str | None, list[Region]] = {}
    for region in regions:
        groups.setdefault(split_label(region.name), []).append(region)
    if None in groups:
        if len(groups[None]) * 2 > len(regions):
            return {}
        odd = groups[None][0]
        cause = f"the row {odd.chrom} {odd.start} {odd.end} has the unknown split {shown(odd.name)}"
        raise InputError(cause, path, remedy="Use train, valid, test or fold0, fold1 and so on")
    folds = sorted(
        (label for label in groups if label and label not in SPLITS), key=lambda fold: int(fold[4:])
    )
    return {label: groups[label] for label in (*SPLITS, *folds) if label in groups}


def _held_out(rows: list[Region], wanted: float) -> tuple[list[Region], list[Region]]:
    """About `wanted` bases of the rows, and the rest: whole chromosomes if some fit, else the rows' tail."""
    sizes: Counter[str] = Counter()
    for row in rows:
        sizes[row.chrom] += row.end - row.start
    chosen: set[str] = set()
    total = 0
    for chrom in sorted(sizes, key=lambda chrom: abs(sizes[chrom] - wanted)):
        if total < wanted / 2 and sizes[chrom] <= 3.5 * wanted and len(chosen) + 1 < len(sizes):
            chosen.add(chrom)
            total += sizes[chrom]
    if total >= wanted / 2:
        return [row for row in rows if row.chrom in chosen], [row for row in rows if row.chrom not in chosen]
    # By size, so that a bacterium's plasmids do not make up its test set.
    rest = sorted(rows, key=lambda row: (sizes[row.chrom], row))
    taken: list[Region] = []
    while rest and wanted >= 1:
        row = rest.pop()
        if row.end - row.start > 2 * wanted and not taken:
            rest.append(row._replace(end=row.end - int(wanted)))
            row = row._replace(start=row.end - int(wanted))
        taken.append(row)
        wanted -= row.end - row.start
    return sorted(taken), sorted(rest)


def make_splits(
    genome: Genome,
    *,
    chroms: Iterable[str] | None = None,
    regions: FilePath | None = None,
    train: Sequence[str] | None = None,
    valid: Sequence[str] | None = None,
    test: Sequence[str] | None = None,
) -> Splits:
    """Divide a genome, or the rows of the BED file `regions`, keeping to `chroms` if they are given.

    `train`, `valid` and `test` list chromosomes, or labels from the BED file's fourth column. Left as None,
    `valid` and `test` follow those labels or else take about a tenth each, and `train` takes the rest.
    """
    rows = whole_chromosomes(genome, genome.names) if regions is None else read_regions(regions, genome)
    given = {
        split: name_list(names)
        for split, names in zip(SPLITS, (train, valid, test), strict=True)
        if names is not None
    }
    labels = list(labelled_groups(rows, regions))
    if chroms is not None:
        kept = {genome.resolve(name) for name in name_list(chroms)}
        rows = [row for row in rows if row.chrom in kept]

    if labels and all(split_label(name) for names in given.values() for name in names):
        groups = [split_label(row.name) for row in rows]
        given = {split: [split_label(name) or name for name in names] for split, names in given.items()}
        given = _with_default_labels(given, labels)
    else:
        groups = [row.chrom for row in rows]
        given = {split: [genome.resolve(name) for name in names] for split, names in given.items()}

    owners = _owners(given, set(groups), regions)
    chosen: dict[str, list[Region]] = {split: [] for split in given}
    rest: list[Region] = []
    for row, group in zip(rows, groups, strict=True):
        (chosen[owners[group]] if group in owners else rest).append(row)
    automatic = [split for split in ("test", "valid") if split not in chosen]
    for split in automatic:
        # With nothing else left, what is held out has to come from the training regions.
        if not rest and "train" in chosen:
            chosen[split], chosen["train"] = _held_out(chosen["train"], _HELD_OUT_SHARE * _bases(rows))
        else:
            chosen[split], rest = _held_out(rest, _HELD_OUT_SHARE * _bases(rows))
    chosen.setdefault("train", rest)
    if not chosen["train"]:
        raise InputError("nothing is left to train on", regions, remedy="Hold out less, or give more regions")

    splits = Splits(**{split: tuple(chosen[split]) for split in SPLITS}, _lengths=genome.lengths)
    for split, names in splits.describe().items():
        how = ", chosen automatically" if split in automatic else ""
        _log.info(
            "%s: %s (%s bases%s)", split, listed(names, 30) or "nothing", f"{_bases(chosen[split]):,}", how
        )
    for (first, second), bases in split_overlaps({split: chosen[split] for split in SPLITS}).items():
        if bases:
            _log.warning("The %s and %s regions share %s bases", first, second, f"{bases:,}")
    return splits


def _with_default_labels(given: dict[str, list[str]], labels: list[str]) -> dict[str, list[str]]:
    """Rows labelled test and valid are just that; failing those, the first two free folds are."""
    free = [label for label in labels if not any(label in names for names in given.values())]
    folds = [label for label in free if label not in SPLITS]
    for split in ("test", "valid"):
        if split not in given and split in free:
            given[split] = [split]
        elif split not in given and len(folds) > 1:
            given[split] = [folds.pop(0)]
    if "train" not in given:  # Even when `test=[]`, rows labelled test do not train.
        given["train"] = folds + ["train"] * ("train" in free)
    return given


def _owners(
    given: dict[str, list[str]], present: set[str | None], path: FilePath | None
) -> dict[str | None, str]:
    owners: dict[str | None, str] = {}
    for split, names in given.items():
        for name in names:
            if owners.setdefault(name, split) != split:
                raise InputError(f"{shown(name)} is in both {owners[name]} and {split}")
            if name not in present:
                remedy = f"There are data for {listed(sorted(filter(None, present)), 30)}"
                raise InputError(
                    f"{split} names {shown(name)}, which has no regions with data", path, None, remedy
                )
    return owners
