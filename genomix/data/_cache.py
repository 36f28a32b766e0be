"""Cache entries: one file each, holding a flat array, then its description as JSON, then a footer."""

import atexit
import functools
import hashlib
import json
import logging
import mmap
import os
import shutil
import struct
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from genomix._errors import InputError
from genomix._storage import cache_dir, published, user_path
from genomix.data._text import FilePath, is_pipe, open_binary

_log = logging.getLogger(__name__)

# Part of every entry's name, so that releases which share a cache never read each other's entries.
FORMAT_VERSION = 1
_MAGIC = b"genomix\0"
_FOOTER = struct.Struct("<8sQQQ")  # Magic, version, bytes of array, bytes of description.
_HASHED_BYTES = 16 << 20
_ABANDONED_SECONDS = 24 * 3600

Writer = Callable[[BinaryIO], dict[str, Any]]


def fingerprint(path: FilePath) -> str:
    """Changes when the file does: by content if it is small, else by place, size and times."""
    if is_pipe(path):
        raise InputError("is a pipe, which cannot be cached", path, remedy="Save it to a file first")
    with open_binary(path) as file:
        status = os.fstat(file.fileno())
        if status.st_size <= _HASHED_BYTES:
            return hashlib.sha256(file.read()).hexdigest()
    return f"{user_path(path).resolve()}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


class MappedArray:
    """An entry's array, mapped read-only at first use in each process and left out of pickles."""

    def __init__(self, path: Path, dtype: type, shape: tuple[int, ...]) -> None:
        self._arguments = (path.absolute(), dtype, shape)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return MappedArray, self._arguments

    @functools.cached_property
    def values(self) -> np.ndarray:
        path, dtype, shape = self._arguments
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, dtype, int(np.prod(shape))).reshape(shape)


def _description(path: Path) -> dict[str, Any] | None:
    """None if the entry is absent or damaged."""
    with suppress(OSError, ValueError, struct.error), path.open("rb") as file:
        footer_at = file.seek(-_FOOTER.size, os.SEEK_END)
        magic, version, array_bytes, text_bytes = _FOOTER.unpack(file.read())
        if (magic, version, array_bytes + text_bytes) == (_MAGIC, FORMAT_VERSION, footer_at):
            file.seek(array_bytes)
            return json.loads(file.read(text_bytes))
    return None


def _can_write(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@functools.cache
def _temporary_folder(unwritable: Path) -> Path:
    _log.warning(
        "Cannot write to %s, so this run's cache is temporary. Set GENOMIX_CACHE_DIR to keep it.", unwritable
    )
    folder, owner = tempfile.mkdtemp(prefix="genomix-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # Not in a forked worker.
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def _remove_abandoned(folder: Path) -> None:
    """A killed writer can leave gigabytes behind."""
    for partial in folder.glob(".*.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink()


def cached(kind: str, key: object, write: Writer, needed_bytes: int = 0) -> tuple[Path, dict[str, Any]]:
    """The entry for a JSON-able key and its description. If it is absent, `write` writes its array."""
    folder = cache_dir(kind)
    name = f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}.v{FORMAT_VERSION}"
    description = _description(folder / name)
    if description is None and not _can_write(folder):
        folder = _temporary_folder(folder)
        description = _description(folder / name)
    if description is None:
        _remove_abandoned(folder)
        if needed_bytes > (free := shutil.disk_usage(folder).free):
            cause = f"the cache needs {needed_bytes / 1e9:,.1f} GB and {free / 1e9:,.1f} GB are free"
            raise InputError(cause, folder, remedy="Set GENOMIX_CACHE_DIR to a folder on a larger disk")
        with published(folder / name) as partial, partial.open("wb") as file:
            description = write(file)
            array_bytes, text = file.tell(), json.dumps(description).encode()
            file.write(text + _FOOTER.pack(_MAGIC, FORMAT_VERSION, array_bytes, len(text)))
    return folder / name, description
