"""`genomix explain`."""

import argparse

from genomix import InputError
from genomix.cli._model_options import add_model_arguments, input_files, output_folder, output_path, running


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("region", metavar="REGION", help="such as XVI:1,001-1,200, or a BED file")
    parser.add_argument(
        "-o", "--output", metavar="DIR", type=output_path, required=True, help="folder to write to"
    )
    parser.add_argument(
        "--target", metavar="REGION", help="where the tracks are summed (default: the region itself)"
    )
    parser.add_argument(
        "--method", choices=("ism", "gradient"), default="ism", help="default: ism, saturation mutagenesis"
    )
    parser.add_argument(
        "--figures", metavar="N", type=int, default=10, help="draw the first N regions (default: 10)"
    )


def run(arguments: argparse.Namespace) -> None:
    from genomix.inference._explain import Explainer
    from genomix.inference._explanation_files import write_explanations

    if arguments.figures < 0:
        raise InputError(f"--figures must be at least 0, not {arguments.figures}")
    folder = output_folder(arguments.output)
    with running(arguments, differences=arguments.method == "ism") as runner:
        explainer = Explainer(
            runner,
            arguments.fasta,
            arguments.region,
            tracks=arguments.tracks,
            target=arguments.target,
            method=arguments.method,
        )
        paths = write_explanations(
            explainer, folder, arguments.figures, input_files(arguments, arguments.region)
        )
    for path in paths:
        print(path)
