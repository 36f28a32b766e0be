"""Short sequences with a table of labels."""

import hashlib
import logging
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from genomix._errors import InputError
from genomix.data import _encoding, _limits
from genomix.data._dataset import Batch, BatchedDataset, Schedule
from genomix.data._genome import Genome
from genomix.data._splits import SPLITS, split_label
from genomix.data._table import MISSING, Row, column_key, find_column, is_number, read_table, real_number
from genomix.data._text import FilePath, listed, name_list, shown

_log = logging.getLogger(__name__)

_TASKS = ("regression", "binary", "classes")
_NO_CLASS = MISSING - {"none", "null"}  # Those two are fair names for a class.
_TRUTHS = {"true": "1", "false": "0"}
_NUMBER_LIKE = re.compile(r"[+\u2212-]?[.,]?\d[\d.,\s]*(e[+-]?\d+)?%?")


class Labels:
    """A table with a row for each record of a FASTA file, named in the column `id` or else the first one.

    `columns` are the labels to learn: by default, all other columns but `split`. `task` is `regression`,
    `binary` (independent 0 or 1 labels) or `classes` (one column of class names), and follows from the values
    if not given. `values` has a row for each of `records` and a column for each of `names`, the model's
    outputs, with NaN where a label is missing. `length` is that of the longest sequence.
    """

    def __init__(
        self, path: FilePath, genome: Genome, *, columns: Sequence[str] | None = None, task: str | None = None
    ) -> None:
        if task not in (None, *_TASKS):
            raise InputError(f"unknown task {shown(str(task))}", remedy=f"Use one of {', '.join(_TASKS)}")
        self._path, self.genome = path, genome
        header, body = read_table(path)
        self._rows = list(body)
        if not self._rows:
            raise InputError("no labels", path)
        key, self._split_column = self._key_column(header), find_column(header, "split", path)
        self.records = self._records(key)
        self.length = max(genome.lengths[record] for record in self.records)
        chosen = self._label_columns(header, columns, (key, self._split_column))

        words = [name for name, column in chosen.items() if self._holds_words(column)]
        if task == "classes" or (task is None and words):
            if len(chosen) > 1:
                cause = (
                    f"a column of classes is learnt alone, but the label columns are {listed(list(chosen))}"
                )
                raise InputError(cause, path, header[0], "Choose the columns to learn")
            self.task, (self.names, self.values) = "classes", self._classes(*chosen.values())
        else:
            self.names, self.values = tuple(chosen), self._numbers(chosen)
            not_binary = (self.values != 0) & (self.values != 1) & ~np.isnan(self.values)
            self.task = task or ("regression" if not_binary.any() else "binary")
            if self.task == "binary" and not_binary.any():
                row, column = np.argwhere(not_binary)[0]
                cause = f"{shown(self.names[column])} is {self.values[row, column]:g}, not 0 or 1"
                raise InputError(cause, path, self._rows[row][0])
        self._splits = None if self._split_column is None else self._stated_splits(self._split_column)
        del self._rows

    def __len__(self) -> int:
        return len(self.records)

    def _key_column(self, header: Row) -> int:
        line, names = header
        key = find_column(header, "id", self._path)
        if key is None:  # The first column may be a row number that pandas or R added.
            first_row = self._rows[0][1]
            key = int(not names[0] and first_row[1] in self.genome.lengths and not is_number(first_row[1]))
            if names[key] in self.genome.lengths:
                raise InputError(
                    "no header", self._path, line, "Start with a line of column names, like: id, label"
                )
        return key

    def _records(self, key: int) -> tuple[str, ...]:
        lines: dict[str, int] = {}
        for line, cells in self._rows:
            record = cells[key]
            if record not in self.genome.lengths:
                remedy = f"It has {listed(self.genome.names, 3)}"
                raise InputError(
                    f"{shown(record)} is not a record of {self.genome.path}", self._path, line, remedy
                )
            if lines.setdefault(record, line) != line:
                cause = f"duplicate id {shown(record)}, first used on line {lines[record]}"
                raise InputError(cause, self._path, line)
        if unlabelled := [name for name in self.genome.names if name not in lines]:
            _log.warning("%s: no row for %s, so they are left out", self._path, listed(unlabelled, 3))
        return tuple(lines)

    def _label_columns(
        self, header: Row, wanted: Sequence[str] | None, taken: tuple[int | None, ...]
    ) -> dict[str, int]:
        line, cells = header
        available = [(name, at) for at, name in enumerate(cells) if name and at not in taken]
        names = [name for name, _ in available]
        chosen = {}
        for name in names if wanted is None else name_list(wanted):
            found = [at for each, at in available if each == name]
            found = found or [at for each, at in available if column_key(each) == column_key(name)]
            if len(found) != 1:
                cause = f"column {shown(name)} {f'appears {len(found)} times' if found else 'is missing'}"
                raise InputError(cause, self._path, line, f"The label columns are {listed(names, 20)}")
            if all(row[found[0]].lower() in MISSING for _, row in self._rows):
                raise InputError(f"column {shown(name)} has no values", self._path, line)
            chosen[name] = found[0]
        if not chosen:
            raise InputError("no label column", self._path, line)
        if len(chosen) > _limits.MAX_TRACKS:
            raise InputError(f"more than the limit of {_limits.MAX_TRACKS:,} label columns", self._path, line)
        return chosen

    def _holds_words(self, column: int) -> bool:
        """Judged loosely and by the majority, so that `1,5` or a typo is an error, not a class."""
        given = [cell for _, cells in self._rows if (cell := cells[column].lower()) not in MISSING]
        return 2 * sum(cell in _TRUTHS or bool(_NUMBER_LIKE.fullmatch(cell)) for cell in given) < len(given)

    def _numbers(self, columns: dict[str, int]) -> np.ndarray:
        values = np.empty((len(self._rows), len(columns)), np.float32)
        for row, (line, cells) in enumerate(self._rows):
            texts = ((name, _TRUTHS.get(cells[at].lower(), cells[at])) for name, at in columns.items())
            values[row] = [real_number(text, shown(name), self._path, line) for name, text in texts]
        return values

    def _classes(self, column: int) -> tuple[tuple[str, ...], np.ndarray]:
        given = [" ".join(unicodedata.normalize("NFC", cells[column]).split()) for _, cells in self._rows]
        spellings: dict[str, str] = {}
        for (line, _), name in zip(self._rows, given, strict=True):
            plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            if plain not in _NO_CLASS and spellings.setdefault(plain, name) != name:
                cause = f"classes {shown(spellings[plain])} and {shown(name)} differ only in spelling"
                raise InputError(cause, self._path, line, "Spell them alike, or name them further apart")
        names = sorted(spellings.values())
        if not 2 <= len(names) <= _limits.MAX_CLASSES:
            cause = (
                f"{len(names):,} classes ({listed(names, 3)}); the limits are 2 and {_limits.MAX_CLASSES:,}"
            )
            raise InputError(cause, self._path)
        index = {name: at for at, name in enumerate(names)}
        outputs = np.vstack([np.eye(len(names), dtype=np.float32), np.full(len(names), np.nan, np.float32)])
        return tuple(names), outputs[[index.get(name, -1) for name in given]]

    def _stated_splits(self, column: int) -> np.ndarray:
        splits = np.empty(len(self._rows), np.int8)
        for row, (line, cells) in enumerate(self._rows):
            if (label := split_label(cells[column])) not in SPLITS:
                raise InputError(
                    f"unknown split {shown(cells[column])}", self._path, line, "Use train, valid or test"
                )
            splits[row] = SPLITS.index(label)
        return splits

    def _sequence_hashes(self) -> np.ndarray:
        """A number from 0 to 1 for each row, the same for equal sequences and for reverse complements."""
        digests = bytearray()
        for record in self.records:
            codes = self.genome.fetch(record)
            either_strand = min(codes.tobytes(), _encoding.reverse_complement(codes).tobytes())
            digests += hashlib.blake2b(either_strand, digest_size=8).digest()
        return np.frombuffer(digests, "<u8") / 2.0**64

    def split(self, *, valid_fraction: float = 0.1, test_fraction: float = 0.1) -> dict[str, np.ndarray]:
        """Row numbers for `train`, `valid` and `test`.

        They follow the table's `split` column. Without one, about these shares are held out by a hash of the
        sequence, so that duplicates stay together and the order of rows does not matter.
        """
        held_out = valid_fraction + test_fraction
        if min(valid_fraction, test_fraction) < 0 or held_out >= 1:
            raise InputError(
                f"cannot hold out shares of {valid_fraction} and {test_fraction}",
                remedy="Their sum must be below 1",
            )
        hashes = self._sequence_hashes()
        if self._splits is None:
            splits = np.select([hashes < test_fraction, hashes < held_out], [2, 1], 0)
        else:
            splits = self._splits.copy()
            if not (splits == 1).any():
                splits[(splits == 0) & (hashes < valid_fraction)] = 1
        rows = {name: np.flatnonzero(splits == at) for at, name in enumerate(SPLITS)}
        for name in ("valid", "test"):
            if shared := int(np.isin(hashes[rows[name]], hashes[rows["train"]]).sum()):
                _log.warning("%s: %d %s sequences are also in train", self._path, shared, name)
        _log.info("Sequences: %s", ", ".join(f"{len(found):,} {name}" for name, found in rows.items()))
        return rows


class LabelledSequences(BatchedDataset):
    """The given `rows` of a label table, or all, each centred in `window` bases of N.

    A batch has `codes` (batch, window), and `targets` with their `mask` (batch, outputs). Classes are
    one-hot. With a `seed` the samples are shuffled anew each epoch, any sample number is valid, and
    `reverse_complement` flips half of them.
    """

    def __init__(
        self,
        labels: Labels,
        rows: Sequence[int] | np.ndarray | None = None,
        *,
        window: int | None = None,
        seed: int | None = None,
        reverse_complement: bool = False,
    ) -> None:
        if reverse_complement and seed is None:
            raise InputError("reverse_complement flips sequences at random, so it needs a seed")
        self._labels, self._flips = labels, reverse_complement
        self._rows = np.arange(len(labels)) if rows is None else np.asarray(rows, np.int64)
        self._window = labels.length if window is None else window
        for row in self._rows if self._window < labels.length else ():
            if (length := labels.genome.lengths[labels.records[row]]) > self._window:
                cause = (
                    f"{shown(labels.records[row])} has {length} bases, more than the window of {self._window}"
                )
                raise InputError(cause, labels.genome.path)
        if seed is not None and not len(self._rows):
            raise InputError("no sequences to train on", labels.genome.path)
        self._schedule = None if seed is None else Schedule(len(self._rows), seed)

    def __len__(self) -> int:
        return len(self._rows)

    def _batch(self, numbers: Sequence[int]) -> Batch:
        genome, rows = self._labels.genome, []
        codes = np.empty((len(numbers), self._window), np.uint8)
        for place, number in enumerate(numbers):
            item, _, coin = self._schedule.draw(number) if self._schedule else (number, 0, False)
            rows.append(self._rows[item])
            record = self._labels.records[rows[-1]]
            start = -((self._window - genome.lengths[record]) // 2)
            codes[place] = genome.fetch(record, start, start + self._window)
            if coin and self._flips:
                codes[place] = _encoding.reverse_complement(codes[place])
        values = self._labels.values[rows]
        return {"codes": codes, "targets": np.nan_to_num(values), "mask": ~np.isnan(values)}
