"""`genomix predict`."""

import argparse

from genomix.cli._model_options import (
    add_model_arguments,
    add_shard_argument,
    input_files,
    output_folder,
    output_path,
    positive,
    running,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="DIR", type=output_path, required=True, help="folder to write to"
    )
    parser.add_argument(
        "--regions", metavar="BED", help="a BED file, or one region such as XVI:1,001-9,000 (default: all)"
    )
    parser.add_argument(
        "--format", choices=("bigwig", "h5"), help="default: one bigWig a track, or a table for a label model"
    )
    parser.add_argument(
        "--tile-size", metavar="BASES", type=positive, help="bases a tile, for a model without attention"
    )
    add_shard_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    from genomix.inference._predict import write_predictions
    from genomix.inference._shard import Shard

    folder = output_folder(arguments.output)
    with running(arguments) as runner:
        paths = write_predictions(
            runner,
            arguments.fasta,
            folder,
            regions=arguments.regions,
            tracks=arguments.tracks,
            file_format=arguments.format,
            tile_size=arguments.tile_size,
            shard=Shard(*arguments.shard),
            inputs=input_files(arguments, arguments.regions),
        )
    for path in paths:
        print(path)
