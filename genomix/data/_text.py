"""Text files as people save them: gzipped or not, in any common encoding, with any line ends."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterable, Iterator

from genomix._errors import InputError
from genomix._storage import user_path
from genomix.data import _limits

FilePath = str | os.PathLike[str]

_BLOCK_BYTES = 1 << 20
_GZIP = b"\x1f\x8b"
_BGZF_FIELD = b"BC\x02\x00"
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
BIGWIG_MAGIC = (b"\x26\xfc\x8f\x88", b"\x88\x8f\xfc\x26")
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or spreadsheet",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh9": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xeb\xf2\x89\x87": "a bigBed",
    b"\x43\x27\x41\x1a": "a 2bit file",
    b"BAM\x01": "a BAM",
    b"BCF\x02": "a BCF",
    _GZIP: "compressed twice",
    **dict.fromkeys(BIGWIG_MAGIC, "a bigWig"),
}


def open_binary(path: FilePath) -> io.BufferedReader:
    try:
        return user_path(path).open("rb")
    except FileNotFoundError:
        raise InputError("file not found", path) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", path) from None


def is_pipe(path: FilePath) -> bool:
    """Whether the file can be read only once."""
    source = user_path(path)
    return source.is_fifo() or source.is_char_device()


def _decompressed(path: FilePath) -> Iterator[bytes]:
    with open_binary(path) as file:
        head = file.peek(16)[:16]
        packed, sized = head.startswith(_GZIP), file.seekable()
        stream = gzip.GzipFile(fileobj=file) if packed else file
        total, remedy = 0, "Copy or download it again"
        try:
            while block := stream.read(_BLOCK_BYTES):
                total += len(block)
                if total > _limits.MAX_TEXT_BYTES:
                    raise InputError(f"larger than the limit of {_limits.MAX_TEXT_BYTES:,} bytes", path)
                if sized and total > _limits.FREE_EXPANSION_BYTES + _limits.MAX_EXPANSION * file.tell():
                    cause = f"expands past the limit of {_limits.MAX_EXPANSION} times its compressed size"
                    raise InputError(cause, path, remedy="If that is right, decompress it first")
                yield block
        except EOFError:
            raise InputError("truncated gzip file", path, remedy=remedy) from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"damaged gzip file ({error})", path, remedy=remedy) from None
        # bgzip writes whole blocks, so what an interrupted one leaves is valid gzip.
        if packed and sized and head[12:] == _BGZF_FIELD:
            file.seek(max(0, file.tell() - len(_BGZF_END)))
            if file.read() != _BGZF_END:
                raise InputError("truncated gzip file: bgzip's end marker is missing", path, remedy=remedy)


def _recoded(path: FilePath) -> Iterator[bytes]:
    utf16 = None
    for number, block in enumerate(_decompressed(path)):
        if number == 0:
            for magic, what in _NOT_TEXT.items():
                if block.startswith(magic):
                    raise InputError(f"is {what}", path, remedy="Give plain or gzipped text here")
            if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                utf16 = codecs.getincrementaldecoder("utf-16")("replace")
            block = block.removeprefix(codecs.BOM_UTF8)
        block = utf16.decode(block).encode() if utf16 else block
        if b"\0" in block:
            raise InputError("holds zero bytes, so it is damaged or not text", path)
        yield block


def read_blocks(path: FilePath) -> Iterator[bytes]:
    """The file's text in pieces of bounded size, with `\\n` for every line end."""
    after_return, empty = False, True
    for block in _recoded(path):
        if after_return:
            block = block.removeprefix(b"\n")
        after_return = block.endswith(b"\r")
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if block:
            empty = empty and block.isspace()
            yield block
    if empty:
        raise InputError("empty file", path)


def decode_text(text: bytes) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("cp1252", "replace")  # What spreadsheets on Windows save.


def check_line_length(text: bytes, path: FilePath, line: int) -> None:
    if len(text) > _limits.MAX_LINE_BYTES:
        raise InputError(f"line longer than the limit of {_limits.MAX_LINE_BYTES:,} bytes", path, line)


def read_lines(path: FilePath) -> Iterator[tuple[int, str]]:
    """Each line with its number, counted from 1, and without its line end."""
    number, unfinished = 1, b""
    for block in read_blocks(path):
        *lines, unfinished = (unfinished + block).split(b"\n")
        check_line_length(lines[0] if lines else unfinished, path, number)
        for line in lines:
            # Files joined with `cat` keep their byte order marks.
            yield number, decode_text(line).removeprefix("\ufeff")
            number += 1
    if unfinished:
        yield number, decode_text(unfinished)


def name_list(names: str | int | Iterable[str]) -> list[str]:
    """One name or several. Iterating over `XVI` would give three other chromosomes."""
    return [str(name) for name in ([names] if isinstance(names, str | int) else names)]


def shown(text: str) -> str:
    """A user's text, short and printable enough for a message."""
    text = text if len(text) <= 60 else text[:57] + "..."
    return text if text.isprintable() and text else repr(text)


def listed(names: list[str] | tuple[str, ...], most: int = 6) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + rest
