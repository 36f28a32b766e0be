"""Where users' files and caches live, and how a file appears whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """The path with `~` expanded. `Path.expanduser` would raise on a name such as `~old.fa`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_dir(kind: str) -> Path:
    """The folder for one kind of cache entry. It may not exist yet, and may not be writable."""
    if chosen := os.environ.get("GENOMIX_CACHE_DIR"):
        return user_path(chosen) / kind
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "genomix" / kind


@contextmanager
def published(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to, and rename it to `path` if the block succeeds.

    There is no lock to go stale: racing writers each publish a whole file, and a killed one leaves
    only a hidden `.partial` file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
