"""The `genomix` program.

Each command is a module of this package with `add_arguments(parser)` and `run(arguments)`. Modules import
torch inside `run`, so that `--help` is instant.
"""

import argparse
import importlib
import io
import logging
import sys
from collections.abc import Sequence

from genomix import InputError, __version__

__all__ = ["main"]

_COMMANDS = {
    "train": "train a model; takes Hydra overrides",
    "predict": "predict tracks or labels for a FASTA file",
    "evaluate": "score a saved model against measured targets",
    "variants": "score the variants of a VCF file",
    "explain": "show which bases drive a prediction",
    "check": "validate input files without training",
    "info": "show the device and backend, or describe a model",
    "build": "compile the CUDA kernels ahead of time",
}


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="genomix", description="Model what DNA does.")
    parser.add_argument("--version", action="version", version=f"genomix {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        # No abbreviations: a flag added later would break scripts that relied on one.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"genomix.cli._{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    argv = sys.argv[1:] if argv is None else list(argv)
    # A name outside the locale's alphabet must not stop a table.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser(argv[0] if argv else None).parse_args(argv)
    notices, handler = logging.getLogger("genomix"), logging.StreamHandler(sys.stderr)
    notices.setLevel(logging.INFO)
    notices.addHandler(handler)
    try:
        arguments.run(arguments)
    except (InputError, OSError) as error:
        print(f"genomix: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("genomix: interrupted", file=sys.stderr)
        return 130
    finally:
        notices.removeHandler(handler)
    return 0
