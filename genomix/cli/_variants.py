"""`genomix variants`."""

import argparse
from pathlib import Path

from genomix.cli._model_options import (
    add_model_arguments,
    add_shard_argument,
    input_files,
    output_path,
    running,
)


def _file_name(text: str) -> Path:
    if text.endswith("/"):  # `predict` and `explain` take a folder here, and Path would drop the slash.
        raise argparse.ArgumentTypeError(f"{text!r} is a folder; give a file name, such as {text}scores.tsv")
    return output_path(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("vcf", metavar="VCF", type=Path, help="plain or gzipped")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE.tsv",
        type=_file_name,
        required=True,
        help="the table; .gz compresses it",
    )
    parser.add_argument(
        "--genes", metavar="GTF", type=Path, help="give logSED for each allele and gene in reach instead"
    )
    parser.add_argument(
        "--skip-mismatches", action="store_true", help="count and skip records whose REF is not the genome's"
    )
    add_shard_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    from genomix.inference._outputs import check_outputs
    from genomix.inference._shard import Shard
    from genomix.inference._variants import VariantTable

    check_outputs([arguments.output], input_files(arguments, arguments.vcf, arguments.genes))
    with running(arguments, differences=True) as runner:
        VariantTable(
            runner,
            arguments.fasta,
            arguments.vcf,
            tracks=arguments.tracks,
            genes=arguments.genes,
            skip_mismatches=arguments.skip_mismatches,
            shard=Shard(*arguments.shard),
        ).write(arguments.output.resolve())
    print(arguments.output)
