"""The arguments that predict, evaluate, variants and explain share, and the model that they describe."""

import argparse
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from genomix import InputError
from genomix._storage import user_path

if TYPE_CHECKING:
    import torch

    from genomix.inference._runner import Runner

_log = logging.getLogger(__name__)


def positive(text: str) -> int:
    if not re.fullmatch(r"[0-9]+", text) or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if parts is None or not 1 <= int(parts[1]) <= int(parts[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 1/4")
    return int(parts[1]), int(parts[2])


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a model file, a run's folder or a bundled model's name"
    )
    parser.add_argument("fasta", metavar="FASTA", type=Path, help="plain or gzipped")
    parser.add_argument(
        "--tracks", metavar="ID", nargs="+", action="extend", help="tracks or labels to use (default: all)"
    )
    group = parser.add_argument_group("how the model runs")
    group.add_argument(
        "--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if there is one)"
    )
    group.add_argument(
        "--backend",
        choices=("auto", "fused", "portable", "reference"),
        default="auto",
        help="fused kernels or plain PyTorch (default: fused where possible)",
    )
    group.add_argument(
        "--precision",
        choices=("bf16", "fp16", "fp32"),
        help="default: fp32 on a CPU; on a GPU fp16 for variants and mutagenesis, else bf16",
    )
    group.add_argument(
        "--batch-size", metavar="N", type=positive, help="sequences at a time (default: by model and device)"
    )


def add_shard_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shard", metavar="I/N", type=_shard, default=(1, 1), help="do only part I of N, counted from 1"
    )


def output_path(text: str) -> Path:
    if text in ("", "-"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name; results go to files, not standard output")
    return user_path(text)


def input_files(arguments: argparse.Namespace, *others: str | Path | None) -> list[Path]:
    """The model's file, the FASTA, and those of `others` that name a file."""
    from genomix.models._file import find_model

    given = [user_path(name) for name in (arguments.fasta, *others) if name is not None]
    return [find_model(arguments.model), *filter(os.path.isfile, given)]


def output_folder(path: Path) -> Path:
    if path.exists() and not path.is_dir():
        raise InputError("is not a folder", path, remedy="Give -o a folder; it is made if need be")
    return path


def _device(name: str) -> "torch.device":
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise InputError(f"unknown device {name!r}", remedy="Use cpu, cuda or cuda:N")
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= (count := torch.cuda.device_count()):
            raise InputError(
                f"there is no device {name}: PyTorch sees {count} GPUs", remedy="See genomix info"
            )
        device = torch.device("cuda", device.index or 0)
        torch.cuda.set_device(device)
    return device


@contextmanager
def running(arguments: argparse.Namespace, *, differences: bool = False) -> Iterator["Runner"]:
    """Load the model on the chosen device and backend, and say which they are."""
    import torch

    from genomix.inference._runner import Runner
    from genomix.models import load_model
    from genomix.nn import describe_backend, use_backend
    from genomix.nn._backend import BackendError

    device = _device(arguments.device)
    if arguments.backend in ("fused", "portable") and device.type != "cuda":
        raise InputError(f"the {arguments.backend} backend needs an NVIDIA GPU", remedy="Use --backend auto")
    model = load_model(arguments.model).to(device)
    runner = Runner(model, arguments.precision, arguments.batch_size, progress=True, differences=differences)
    with use_backend(model, arguments.backend):
        _log.info("%s", describe_backend(model, device, runner.dtype))
        try:
            yield runner
        except torch.OutOfMemoryError:
            raise InputError("the GPU ran out of memory", remedy="Give a smaller --batch-size") from None
        except BackendError as error:  # Layers refuse a forced backend only when they are called.
            raise InputError(str(error)) from None
