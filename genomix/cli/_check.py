"""`genomix check`: read input files as training would, and print what was understood."""

import argparse
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from genomix import InputError
from genomix.data import Genome, Labels, Track, read_regions
from genomix.data._encoding import N
from genomix.data._genes import read_genes
from genomix.data._regions import RegionSet
from genomix.data._splits import labelled_groups, split_overlaps
from genomix.data._target_table import read_target_rows
from genomix.data._targets import describe_tracks, scan_track
from genomix.data._text import listed, shown
from genomix.data._variants import MISMATCH, Variants

_CHUNK_BASES = 1 << 22


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fasta", required=True, help="the genome, or the short sequences that have labels")
    parser.add_argument(
        "--regions", metavar="BED", help="regions, with or without splits in the fourth column"
    )
    parser.add_argument("--blacklist", metavar="BED", help="regions to leave out")
    parser.add_argument(
        "--targets",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="a target table, or bigWig, bedGraph or peak BED files",
    )
    parser.add_argument("--labels", metavar="TSV", help="a table of labels for the FASTA's records")
    parser.add_argument(
        "--columns", nargs="+", action="extend", metavar="NAME", help="the label columns (default: all)"
    )
    parser.add_argument("--task", help="regression, binary or classes (default: from the labels)")
    parser.add_argument("--vcf", help="variants, whose REF alleles are compared with the genome")
    parser.add_argument("--genes", metavar="GTF", help="gene annotation")


def run(arguments: argparse.Namespace) -> None:
    if (arguments.columns or arguments.task) and arguments.labels is None:
        raise InputError("--columns and --task need --labels")
    genome = Genome(arguments.fasta)
    print(*_genome(genome), sep="\n", flush=True)
    reports: dict[str, Callable[[Any, Genome], Iterator[str]]] = {
        "regions": _regions,
        "blacklist": _blacklist,
        "targets": _targets,
        "labels": functools.partial(_labels, columns=arguments.columns, task=arguments.task),
        "vcf": _variants,
        "genes": _genes,
    }
    errors = []
    for option, report in reports.items():
        if (path := getattr(arguments, option)) is None:
            continue
        try:
            for line in report(path, genome):
                print(line, flush=True)
        except InputError as error:  # Go on, so that one run shows every file's first fault.
            errors.append(error)
    if len(errors) > 1:
        raise InputError(f"{len(errors)} files have faults" + "".join(f"\n  {error}" for error in errors))
    if errors:
        raise errors[0]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _genome(genome: Genome) -> Iterator[str]:
    unknown = sum(
        int(np.count_nonzero(genome.fetch(name, start, min(start + _CHUNK_BASES, length)) == N))
        for name, length in genome.lengths.items()
        for start in range(0, length, _CHUNK_BASES)
    )
    bases = _count(sum(genome.lengths.values()), "base")
    yield f"FASTA: {_count(len(genome.names), 'record')}, {bases}, {unknown:,} of them N"
    yield f"  {listed(genome.names, 25 if len(genome.names) < 1000 else 3)}"


def _regions(path: str, genome: Genome) -> Iterator[str]:
    regions = read_regions(path, genome)
    yield f"Regions: {_count(len(regions), 'interval')} covering {_count(RegionSet(regions).bases, 'base')}"
    groups = labelled_groups(regions, path)
    for label, rows in groups.items():
        yield f"  {label}: {_count(len(rows), 'interval')} covering {_count(RegionSet(rows).bases, 'base')}"
    overlaps = {pair: bases for pair, bases in split_overlaps(groups).items() if bases}
    for (first, second), bases in overlaps.items():
        yield f"  overlap: {first} and {second} share {_count(bases, 'base')}"
    if len(groups) > 1 and not overlaps:
        yield "  no overlap between splits"


def _blacklist(path: str, genome: Genome) -> Iterator[str]:
    regions = read_regions(path, genome, skip_unknown=True)
    yield f"Blacklist: {_count(len(regions), 'interval')} covering {_count(RegionSet(regions).bases, 'base')}"


def _settings(track: Track) -> str:
    parts = [track.kind, track.sum_stat]
    numbers = {"scale": track.scale != 1 and track.scale, "clip_soft": track.clip_soft, "clip": track.clip}
    parts += [f"{name} {number:g}" for name, number in numbers.items() if number]
    if track.partner:
        parts.append(f"strand {track.strand or 'unknown'}, partner {shown(track.partner)}")
    return ", ".join(parts)


def _targets(paths: list[str], genome: Genome) -> Iterator[str]:
    rows = read_target_rows(paths[0] if len(paths) == 1 else paths)
    summaries = [scan_track(row, genome) for row in rows]
    tracks = describe_tracks(rows, summaries)
    yield f"Targets: {_count(len(tracks), 'track')}"
    for track, summary in zip(tracks, summaries, strict=True):
        total = f"{summary.total:,.0f}" if abs(summary.total) >= 1e6 else f"{summary.total:,.7g}"
        records = f"{len(genome.names) - len(summary.absent):,} of {_count(len(genome.names), 'record')}"
        yield f"  {shown(track.identifier)}: total {total} on {records} ({_settings(track)})"


def _labels(path: str, genome: Genome, columns: list[str] | None, task: str | None) -> Iterator[str]:
    labels = Labels(path, genome, columns=columns, task=task)
    yield f"Labels: {_count(len(labels), 'sequence')} of up to {_count(labels.length, 'base')}, {labels.task}"
    for name, values in zip(labels.names, labels.values.T, strict=True):
        given = values[~np.isnan(values)].astype(np.float64)
        summary = (
            f"mean {given.mean():.6g}" if labels.task == "regression" else f"{given.sum():,.0f} positive"
        )
        yield f"  {shown(name)}: {_count(len(given), 'value')}, {summary}"
    labels.split()  # Its notices give the splits' sizes and the sequences that they share.


def _variants(path: str, genome: Genome) -> Iterator[str]:
    variants = Variants(path, genome, skip_mismatches=True)
    kinds: Counter[str] = Counter()
    for variant in variants:
        growth = len(variant.alt) - len(variant.ref)
        substitution = "SNV" if len(variant.ref) == 1 else "MNV"
        kinds["insertion" if growth > 0 else "deletion" if growth < 0 else substitution] += 1
    yield f"Variants: {_count(variants.records, 'record')}, {_count(kinds.total(), 'scorable allele')}"
    if kinds:
        yield "  " + ", ".join(_count(number, kind) for kind, number in kinds.most_common())
    for reason, number in variants.skipped.items():
        yield f"  {reason}: {_count(number, 'allele')}{'' if reason == MISMATCH else ' skipped'}"
    if variants.first_mismatch:
        raise variants.first_mismatch
    yield f"  no {MISMATCH}"


def _genes(path: str, genome: Genome) -> Iterator[str]:
    genes = read_genes(path, genome)
    bases = sum(end - start for gene in genes for start, end in gene.exons)
    yield f"Genes: {_count(len(genes), 'gene')} with {_count(bases, 'base')} of exons"
