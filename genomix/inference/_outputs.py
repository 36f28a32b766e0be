"""Output files: names and tables in which users' text stays harmless, and what they may replace."""

import collections
import gzip
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from genomix._errors import InputError
from genomix._storage import published
from genomix.data._table import table_line

_LONGEST_STEM = 100


def file_names(names: Iterable[str]) -> dict[str, str]:
    """A file stem for each name: no path, hidden file or option, and distinct even if case is ignored."""
    stems = {name: re.sub(r"^[.-]|[^A-Za-z0-9._+-]", "_", name)[:_LONGEST_STEM] or "_" for name in names}
    uses = collections.Counter(stem.lower() for stem in stems.values())
    for name, stem in stems.items():
        if uses[stem.lower()] > 1:
            stems[name] = f"{stem}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return stems


def check_outputs(outputs: Iterable[Path], inputs: Sequence[Path]) -> None:
    """An output replaces whatever has its name, so refuse before the work what must not be replaced."""
    for path in filter(Path.exists, outputs):
        if not path.is_file():
            raise InputError("is not an ordinary file", path, remedy="Give -o another name")
        if any(map(path.samefile, inputs)):
            raise InputError("would be replaced, and is also an input", path, remedy="Give -o another name")


@contextmanager
def table_writer(
    path: Path, header: Sequence[str]
) -> Iterator[Callable[[Iterable[Sequence[str | int]], np.ndarray], None]]:
    """Yield a function that appends rows of fields followed by numbers, with NaN as `NA`.

    The table appears when the block ends, gzipped if its name ends in `.gz`.
    """
    with published(path) as partial, partial.open("wb") as plain:
        packed = path.suffix == ".gz"
        with gzip.GzipFile("", "wb", 4, plain, mtime=0) if packed else plain as file:

            def write(fields: Iterable[Sequence[str | int]], numbers: np.ndarray) -> None:
                template = "\t%.7g" * numbers.shape[1] + "\n"
                lines = (
                    table_line(texts) + (template % tuple(row)).replace("nan", "NA")
                    for texts, row in zip(fields, numbers.tolist(), strict=True)
                )
                file.write("".join(lines).encode())

            file.write(f"{table_line(header)}\n".encode())
            yield write
