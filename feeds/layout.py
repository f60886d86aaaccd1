"""What the first lines of a file say about it: its format, where its rows start, and how they are written."""

from __future__ import annotations

import codecs
import gzip
import os
import re
from dataclasses import dataclass, replace
from typing import IO

from ..protos.errors import InputError
from . import limits
from .sources import is_piped, open_bytes

SEPARATORS = "\t,;|"
CRITEO_NUMBERS = tuple(f"I{i}" for i in range(1, 14))
CRITEO_CATEGORIES = tuple(f"C{i}" for i in range(1, 27))
_HEAD_BYTES = 1 << 18
_LINES_JUDGED = 200
_INTEGER = re.compile(r"([-+]?\d+(\.0*)?)?")


@dataclass(frozen=True)
class Layout:
    """How one file is written. Files of one job may differ in all of this."""

    path: str
    format: str
    start: int = 0  # bytes before the first row: a byte order mark, titles, a header
    separator: str = "\t"
    names: tuple[str, ...] = ()  # the columns, where the file decides them
    streamed: bool = False  # gzip or a command's output, in which one cannot seek
    rows: int = 0  # an estimate, and 0 only if there are none
    row_bytes: float = 1.0


def survey(path: str, format: str = "", pipe_command: str = "") -> Layout:
    """Look at the start of a file. With no `format`, recognise it."""
    with open_bytes(path, pipe_command) as stream:
        head, whole = read_head(stream, _HEAD_BYTES, path)
        zipped = isinstance(stream, gzip.GzipFile)
        size = len(head) if whole else _guess_size(stream, path, len(head))
    mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    # Latin-1 keeps one character to a byte, so that lengths are offsets.
    lines = head[mark:].decode("latin-1").split("\n", _LINES_JUDGED)[:_LINES_JUDGED]
    layout = _criteo(path, lines)
    start = mark + layout.start
    body = head[start:]
    if whole and not body.strip():
        return layout
    row_bytes = max(len(body) / (body.count(b"\n") + (not body.endswith(b"\n"))), 1)
    rows = max(round((size - start) / row_bytes), 1)
    return replace(layout, start=start, streamed=zipped or is_piped(pipe_command), rows=rows, row_bytes=row_bytes)


def read_head(stream: IO[bytes], size: int, path: str) -> tuple[bytes, bool]:
    """Whole lines of about `size` bytes, and whether they are all that there is."""
    head = stream.read(size)
    return head + finish_line(stream, path), len(head) < size


def finish_line(stream: IO[bytes], path: str) -> bytes:
    rest = stream.readline(limits.LINE_BYTES + 1)
    if len(rest) > limits.LINE_BYTES:
        raise InputError(f"{path}: a line is longer than the limit of {limits.LINE_BYTES:,} bytes")
    return rest


def _guess_size(stream: IO[bytes], path: str, read: int) -> int:
    size = os.path.getsize(path)
    if isinstance(stream, gzip.GzipFile) and stream.fileobj is not None:
        read += len(stream.read(8 * _HEAD_BYTES))  # enough that the decompressor's read-ahead hardly counts
        return read * size // stream.fileobj.tell()  # type: ignore[attr-defined]
    return max(size, read)


def _criteo(path: str, lines: list[str]) -> Layout:
    separator = max(SEPARATORS, key=lambda each: sum(line.count(each) for line in lines))
    rows = [[field.strip(' "\r') for field in line.split(separator)] for line in lines]
    first = next((i for i, row in enumerate(rows) if any(row)), 0)
    has_header = len(rows[first]) >= 39 and all(field[:1].isalpha() for field in rows[first][:39])
    start = sum(len(line) + 1 for line in lines[: first + 1]) if has_header else 0
    body = [row for row in rows[first + has_header :] if any(row)]
    # Without a label the first category lies where the last integer would.
    shifted = sum(13 < len(row) < 40 and not _INTEGER.fullmatch(row[13]) for row in body)
    label = () if 2 * shifted > len(body) else ("label",)
    return Layout(path, "criteo", start, separator, label + CRITEO_NUMBERS + CRITEO_CATEGORIES)
