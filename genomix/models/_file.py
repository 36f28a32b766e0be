"""The model file: safetensors weights, and one JSON record under the metadata key `genomix`."""

import dataclasses
import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

import genomix
from genomix._errors import InputError
from genomix._storage import published, user_path
from genomix.data import Track
from genomix.models._metadata import Metadata
from genomix.models._model import BACKBONE, SequenceModel

FORMAT_VERSION = 1
_BUNDLED = Path(__file__).parent / "bundled"


def save_model(model: SequenceModel, path: str | os.PathLike[str]) -> None:
    """Write `model` so that `load_model` can rebuild it."""
    record = {
        "format_version": FORMAT_VERSION,
        "written_by": genomix.__version__,
        "architecture": model.architecture,
        "metadata": dataclasses.asdict(model.metadata),
    }
    # Copies, since safetensors refuses strided tensors and tied weights.
    weights = {
        name: value.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, value in model.state_dict().items()
    }
    with published(user_path(path)) as partial:
        partial.write_bytes(safetensors.torch.save(weights, {"genomix": json.dumps(record)}))


def load_model(path_or_name: str | os.PathLike[str], *, trust: Collection[str] = ()) -> SequenceModel:
    """Load a model file, or a bundled model by name, on the CPU and in evaluation mode.

    A file that names a trunk class of its own is refused, since importing it runs code, unless the class is
    listed in `trust` or in the comma-separated environment variable `GENOMIX_TRUST`.
    """
    path = find_model(path_or_name)
    metadata, architecture = read_description(path)
    trusted = {BACKBONE, *([trust] if isinstance(trust, str) else trust)}
    trusted.update(name.strip() for name in os.environ.get("GENOMIX_TRUST", "").split(","))
    if (target := architecture["_target_"]) not in trusted:
        raise InputError(
            f"loading this model would import and run {target!r}",
            path,
            remedy="If you trust that class, name it in the environment variable GENOMIX_TRUST",
        )
    try:
        with torch.random.fork_rng(devices=[]):  # Initialising must not disturb the caller's random numbers.
            model = SequenceModel(metadata, architecture)
    except InputError as error:
        raise InputError(error.cause, path, remedy=error.remedy) from None
    try:
        model.load_state_dict(safetensors.torch.load_file(path))
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:200]
        raise InputError(f"the weights do not fit the architecture: {detail}", path) from None
    return model.eval()


def find_model(path_or_name: str | os.PathLike[str]) -> Path:
    """The file meant by a path, a training run's folder or a bundled model's name."""
    path = user_path(path_or_name)
    bundled = {file.stem: file for file in sorted(_BUNDLED.glob("*.safetensors"))}
    for candidate in (path, bundled.get(os.fspath(path_or_name)), path / "model.safetensors"):
        if candidate is not None and candidate.is_file():
            return candidate
    names = f", or one of: {', '.join(bundled)}" if bundled else ""
    raise InputError(
        "no such model", path, remedy=f"Give a model.safetensors written by genomix train{names}"
    )


def read_description(path: Path) -> tuple[Metadata, dict[str, Any]]:
    """A model file's metadata and architecture. Reads no weights and imports nothing."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get("genomix")
    except safetensors.SafetensorError as error:
        raise InputError(
            f"not a safetensors file, or cut short ({error})",
            path,
            remedy="Give a model.safetensors written by genomix train",
        ) from None
    if text is None:
        raise InputError("not a genomix model: the file has weights but no description", path)
    try:
        record = json.loads(text)
        if (version := record["format_version"]) <= FORMAT_VERSION:
            fields, architecture = record["metadata"], record["architecture"]
            tracks = tuple(Track(**track) for track in fields["tracks"])
            if not isinstance(architecture["_target_"], str):
                raise TypeError("_target_ is not a name")
            return Metadata(**{**fields, "tracks": tracks}), architecture
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"the model's description is damaged ({error})", path) from None
    raise InputError(
        f"model format {version} is newer than this genomix reads ({FORMAT_VERSION})",
        path,
        remedy="Upgrade genomix",
    )
