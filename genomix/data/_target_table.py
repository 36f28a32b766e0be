"""Which tracks to learn: from a Basenji-style table, or from a list of files."""

import dataclasses
import itertools
import logging
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from genomix._errors import InputError
from genomix._storage import user_path
from genomix.data import _limits
from genomix.data._signal import has_signal_suffix, is_bigwig, split_name, stated_kind
from genomix.data._table import MISSING, find_column, read_table, real_number, whole_number
from genomix.data._text import FilePath, listed, read_lines, shown
from genomix.data._track import Track

_log = logging.getLogger(__name__)

_NUMBERS = ("scale", "clip", "clip_soft")
_WORDS = ("kind", "sum_stat", "strand")
_COLUMNS = ("identifier", "file", "index", "strand_pair", "description", *_NUMBERS, *_WORDS)
_DEFAULT_STATS = {"counts": "sum", "signed": "mean", "peaks": "max"}
_STRANDS = {"+": "+", "plus": "+", "fwd": "+", "forward": "+", "pos": "+"}
_STRANDS |= {"-": "-", "minus": "-", "rev": "-", "reverse": "-", "neg": "-"}
_OPPOSITE = (["+", "-"], ["-", "+"])
# Signs, plus, minus, pos and neg also name cell types, treatments and controls. These words do not.
_MEANS_STRAND = re.compile(r"(?<![a-z])(fwd|rev|forward|reverse|strand)(?![a-z])", re.IGNORECASE)
_STRAND_MARK = re.compile(
    r"[+-]$|(?<![a-z])(plus|minus|fwd|rev|forward|reverse|pos|neg)(?![a-z])", re.IGNORECASE
)


@dataclasses.dataclass
class TargetRow:
    """A track as the user gave it. `settings` are the `Track` fields that were not left to defaults."""

    identifier: str
    file: Path
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    table: FilePath | None = None
    line: int | None = None
    pairing_stated: bool = False  # The table names its partner, or says that it has none.

    def error(self, cause: str, remedy: str | None = None) -> InputError:
        return InputError(cause, self.table, self.line, remedy)

    @property
    def stated_kind(self) -> str | None:
        return stated_kind(self.file, self.settings.get("kind"))

    def track(self, kind: str) -> Track:
        """The full description, once the file has shown which kind of values it holds."""
        settings = {"sum_stat": _DEFAULT_STATS[kind], **self.settings, "kind": kind}
        if kind == "peaks":
            settings |= {"sum_stat": "max", "scale": 1.0, "clip": None, "clip_soft": None}
        return Track(self.identifier, **settings)


def read_target_rows(source: FilePath | Sequence[FilePath], *, pair: bool = True) -> list[TargetRow]:
    """The rows of a table, of a text file that lists files, of one signal file or of a list of them.

    Without `pair`, for a caller that knows the strands already, names are not searched for partners.
    """
    if not isinstance(source, str | os.PathLike):
        rows = _checked(TargetRow(split_name(file)[0], user_path(file)) for file in source)
    elif has_signal_suffix(source) or is_bigwig(source):
        return read_target_rows([source], pair=pair)
    elif _lists_files(source):
        rows = _checked(
            TargetRow(split_name(name)[0], _located(name, source), table=source, line=line)
            for line, name in _entries(source)
        )
    else:
        rows = _read_table(source)
    if not rows:
        raise InputError("no targets", source if isinstance(source, str | os.PathLike) else None)
    if pair:
        _pair_by_name(rows)
    _name_strands(rows)
    return rows


def _entries(path: FilePath) -> Iterator[tuple[int, str]]:
    return ((line, text.strip()) for line, text in read_lines(path) if text.strip()[:1] not in ("", "#"))


def _lists_files(path: FilePath) -> bool:
    _, first = next(_entries(path), (0, ""))
    return (has_signal_suffix(first) and "\t" not in first) or _is_file(_located(first, path))


def _located(name: str, table: FilePath) -> Path:
    """Paths are relative to the table, or failing that to the working folder, as Basenji takes them."""
    path = user_path(name)
    beside = user_path(table).parent / path
    return path if _is_file(path) and not _is_file(beside) else beside


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a name that is too long)


def _checked(rows: Iterable[TargetRow]) -> list[TargetRow]:
    found: dict[str, TargetRow] = {}
    for row in rows:
        if len(found) == _limits.MAX_TRACKS:
            raise row.error(f"more than the limit of {_limits.MAX_TRACKS:,} tracks")
        try:
            Track(row.identifier, **row.settings)
        except InputError as error:
            raise row.error(error.cause, error.remedy) from None
        if row.identifier in found:
            raise row.error(
                f"duplicate identifier {shown(row.identifier)}", "Name each track apart in a table"
            )
        if not _is_file(row.file):
            raise row.error(f"{row.file} not found", "Paths are relative to the table" if row.table else None)
        found[row.identifier] = row
    return list(found.values())


def _read_table(path: FilePath) -> list[TargetRow]:
    header, body = read_table(path)
    columns = {name: at for name in _COLUMNS if (at := find_column(header, name, path)) is not None}
    if absent := [name for name in ("identifier", "file") if name not in columns]:
        cause = f"column{'s' * (len(absent) - 1)} {' and '.join(absent)} missing"
        raise InputError(cause, path, header[0], f"The header has {listed(header[1], 10)}")
    if header[1][0] in ("", "Unnamed: 0"):  # As pandas writes an index.
        columns.setdefault("index", 0)
    records = [
        (line, {name: cells[at] for name, at in columns.items()})
        for line, cells in itertools.islice(body, _limits.MAX_TRACKS + 1)
    ]
    rows = _checked(_row(cells, path, line) for line, cells in records)
    if "strand_pair" in columns:
        _pair_by_index(rows, [cells for _, cells in records])
    return rows


def _row(cells: dict[str, str], path: FilePath, line: int) -> TargetRow:
    if not cells["file"]:
        raise InputError("empty file name", path, line)
    settings: dict[str, Any] = {"description": cells.get("description", "")}
    settings |= {name: word for name in _WORDS if (word := cells.get(name, "").lower()) not in MISSING}
    if "strand" in settings:
        settings["strand"] = _STRANDS.get(settings["strand"], settings["strand"])
    for name in _NUMBERS:
        if not math.isnan(number := real_number(cells.get(name, ""), name, path, line)):
            settings[name] = number
    stated = "strand_pair" in cells or cells.get("strand") == "."
    return TargetRow(cells["identifier"], _located(cells["file"], path), settings, path, line, stated)


def _pair_by_index(rows: list[TargetRow], records: list[dict[str, str]]) -> None:
    by_index: dict[int, TargetRow] = {}
    for position, (row, cells) in enumerate(zip(rows, records, strict=True)):
        index = whole_number(cells["index"], "index", row.table, row.line) if "index" in cells else position
        if by_index.setdefault(index, row) is not row:
            raise row.error(f"duplicate index {index}")
    for row, cells in zip(rows, records, strict=True):
        if cells["strand_pair"].lower() not in MISSING:
            index = whole_number(cells["strand_pair"], "strand_pair", row.table, row.line)
            if index not in by_index:
                remedy = "Give the partner's index (without an index column, its row counted from 0)"
                raise row.error(f"strand_pair {index} is not in the table", remedy)
            if by_index[index] is not row:
                row.settings["partner"] = by_index[index].identifier
    partners = {row.identifier: row.settings.get("partner") for row in rows}
    for row in rows:
        if (partner := partners[row.identifier]) and partners[partner] != row.identifier:
            raise row.error(f"strand_pair names {shown(partner)}, which does not name this track back")


def _pair_by_name(rows: list[TargetRow]) -> None:
    """Left unpaired, two strands would be learnt as their mean, since training flips windows."""
    groups: dict[str, list[TargetRow]] = {}
    for row in rows:
        if not row.pairing_stated and ("strand" in row.settings or _STRAND_MARK.search(row.identifier)):
            groups.setdefault(_STRAND_MARK.sub("*", row.identifier), []).append(row)
    paired, single = [], []
    for group in groups.values():
        names = [row.identifier for row in group]
        strands = [row.settings.get("strand") or _marked_strand(row.identifier) for row in group]
        if not {"+", "-"} <= set(strands):
            single += names
        elif len(group) == 2 and all(
            "strand" in row.settings or _MEANS_STRAND.search(row.identifier) for row in group
        ):
            group[0].settings["partner"], group[1].settings["partner"] = names[::-1]
            paired.append(" with ".join(names))
        else:
            raise _ambiguous(group)
    for found, fate in ((paired, "paired as two strands"), (single, "no partner on the other strand")):
        if found:
            _log.warning("%s: %s, by name. A table's strand_pair column overrides this", listed(found), fate)


def _ambiguous(group: list[TargetRow]) -> InputError:
    names = [shown(row.identifier) for row in group]
    if len(group) > 2:
        cause = f"cannot tell which of {listed(names)} are the two strands of one sample"
        return group[0].error(cause, "List them in a table with a strand_pair column")
    return group[0].error(
        f"{' and '.join(names)} could be two strands of one sample, or two samples",
        "Give a table with the columns identifier, file and strand (+ and - for strands, . for samples)",
    )


def _marked_strand(name: str) -> str | None:
    marks = [match[0].lower() for match in _STRAND_MARK.finditer(name)]
    return _STRANDS[marks[-1]] if marks else None


def _name_strands(rows: list[TargetRow]) -> None:
    """Say which of two partners is the plus strand, where the table, identifiers or file names tell."""
    by_identifier = {row.identifier: row for row in rows}
    for row in rows:
        if "partner" not in row.settings:
            continue
        pair = row, by_identifier[row.settings["partner"]]
        given = [each.settings.get("strand") for each in pair]
        if given[0] and given[0] == given[1]:
            raise pair[1].error(f"both partners are on strand {given[0]}")
        if given[1]:
            row.settings["strand"] = "+" if given[1] == "-" else "-"
        for names in ([each.identifier for each in pair], [split_name(each.file)[0] for each in pair]):
            if (strands := [_marked_strand(name) for name in names]) in _OPPOSITE:
                row.settings.setdefault("strand", strands[0])
