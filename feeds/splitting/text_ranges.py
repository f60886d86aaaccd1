"""Byte ranges of plain text, which are cut without opening the file. Their reader finds where the rows begin."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, groupby

from ...protos.errors import InputError
from ...tables.filesystem.files import is_address
from ...tables.filesystem.ranges import in_background
from .. import limits
from ..bad_rows import TOO_LONG
from ..detection.file_format import FileFormat
from ..sources import open_bytes
from .text_blocks import QUOTE_REACH, Block, became_shorter, bytes_for, rest_of_quotes

ReadAt = Callable[[int, int], bytes]  # takes an offset and a size

_LINE_REACH = 1 << 12  # the first look for a line's end; each further one is eight times as long
_MARGIN_BYTES = 8 * _LINE_REACH
_OPEN_FILES = 256


@dataclass(frozen=True)
class TextRange(Block):
    """The rows of a plain file between two offsets, each moved to the end of the row that it falls in."""


class TextRanges:
    """A plain file as `count` equal ranges, of about `rows` rows."""

    def __init__(self, file_format: FileFormat, rows: int) -> None:
        self._file_format = file_format
        self._size = file_format.size - file_format.start
        self.count = max(round(self._size / bytes_for(file_format, rows)), 1)

    def block(self, index: int) -> TextRange:
        first = self._file_format.start
        start = first + self._size * index // self.count
        return TextRange(self._file_format, start, first + self._size * (index + 1) // self.count)


class RangeReader:
    """Turns ranges into blocks of whole rows. It keeps files at addresses open, since opening one is a request."""

    def __init__(self) -> None:
        self._open = lru_cache(_OPEN_FILES)(_open_address)

    def with_whole_rows(self, blocks: Sequence[Block], *, inline: bool = False) -> tuple[Block, ...]:
        """Replace each `TextRange` by the block of its rows, if it has any. Raises InputError for a bad file.

        Those at addresses are requested all at once, and carry their bytes. Local ones do only if `inline`.
        """
        runs = list(_adjacent([block for block in blocks if isinstance(block, TextRange)]))
        requests = [is_address(run[0].file_format.path) and in_background(self._remote_blocks, run) for run in runs]
        found = chain.from_iterable(
            request.result() if request else _local_blocks(run, inline)
            for run, request in zip(runs, requests, strict=True)
        )
        return tuple(filter(None, (next(found) if isinstance(block, TextRange) else block for block in blocks)))

    def _remote_blocks(self, run: Sequence[Block]) -> list[Block]:
        """Read adjacent ranges in one request, with margins in which their ends nearly always lie."""
        file_format = run[0].file_format
        request = self._open(file_format.path)
        is_csv = file_format.format == "csv"
        first = max(run[0].start - (_MARGIN_BYTES if is_csv else 0), 0)
        last = run[-1].stop + _MARGIN_BYTES + (QUOTE_REACH if is_csv else 0)
        held = request(first, last - first)

        def read_at(offset: int, size: int) -> bytes:
            if first <= offset and min(offset + size, file_format.size) <= first + len(held):
                return held[offset - first : offset - first + size]
            return request(offset, size)

        return _blocks(run, read_at, inline=True)


def _open_address(address: str) -> ReadAt:
    from ...tables.filesystem.path import StoragePath

    return StoragePath(address).open().read_at


def _adjacent(ranges: Sequence[Block]) -> Iterator[list[Block]]:
    """Yield each run of ranges that follow one another in a file."""
    for _, of_file in groupby(ranges, lambda each: each.file_format.path):
        run: list[Block] = []
        for each in of_file:
            if run and run[-1].stop != each.start:
                yield run
                run = []
            run.append(each)
        yield run


def _local_blocks(run: Sequence[Block], inline: bool) -> list[Block]:
    with open_bytes(run[0].file_format.path) as file:
        return _blocks(run, partial(_pread, file.fileno()), inline)


def _pread(descriptor: int, offset: int, size: int) -> bytes:
    return os.pread(descriptor, size, offset)


def _blocks(run: Sequence[Block], read_at: ReadAt, inline: bool) -> list[Block]:
    file_format = run[0].file_format
    start = _row_end(read_at, file_format, run[0].start)
    blocks = []
    for each in run:
        stop = max(_row_end(read_at, file_format, each.stop), start)
        data = read_at(start, stop - start) if inline else None
        if data is not None and len(data) < stop - start:
            raise became_shorter(file_format)
        blocks.append(Block(file_format, start, stop, data))
        start = stop
    return blocks


def _row_end(read_at: ReadAt, file_format: FileFormat, offset: int) -> int:
    """Return the end of the row that holds an offset. It depends on nothing else, so neighbouring ranges agree."""
    if offset in (file_format.start, file_format.size):
        return offset
    lines = _lines(read_at, file_format, offset)
    line_end = offset + len(next(lines))
    if file_format.format != "csv" or not _has_quoted_text(read_at(line_end - 1, QUOTE_REACH), file_format.separator):
        return line_end
    if not _is_in_quotes(read_at, file_format, line_end):
        return line_end
    return line_end + len(rest_of_quotes(lines, file_format))


def _lines(read_at: ReadAt, file_format: FileFormat, offset: int) -> Iterator[bytes]:
    """Yield the lines from an offset on, with their ends. Raises InputError for one that is past the limit."""
    reach = _LINE_REACH
    while (left := file_format.size - offset) > 0:
        text = read_at(offset, min(reach, left))
        if len(text) < min(reach, left):
            raise became_shorter(file_format)
        for line in io.BytesIO(text):
            if len(line) > limits.LINE_BYTES:
                raise InputError(f"{file_format.path}: {TOO_LONG}")
            if line.endswith(b"\n") or len(text) == left:
                yield line
                offset += len(line)
        reach = min(8 * reach, 2 * limits.LINE_BYTES)


def _has_quoted_text(text: bytes, separator: str) -> bool:
    """Return whether CSV text has quotes other than those of empty fields, which can close no field."""
    if b'"' not in text:
        return False
    empty_fields = text.count(separator.encode() + b'""') + text.count(b'\n""')
    return b'"""' in text or text.count(b'"') > 2 * empty_fields


def _is_in_quotes(read_at: ReadAt, file_format: FileFormat, line_end: int) -> bool:
    """Return whether the end of a line of CSV lies in a quoted field.

    It follows the quotes from an earlier line's start, as if that were in quotes and as if it were not. Where both
    give one answer, that is exact. Otherwise it starts further back.
    """
    from ..values.quoting import ends_in_quotes

    reach = _LINE_REACH
    while (start := line_end - reach) > file_format.start:
        text = read_at(start, reach)
        text = text[text.find(b"\n") + 1 :]
        inside = ends_in_quotes(text, file_format.separator, False)
        if inside == ends_in_quotes(text, file_format.separator, True):
            return inside
        if len(text) > 2 * limits.LINE_BYTES and not _has_quoted_text(text, file_format.separator):
            return False  # no field is that long
        reach *= 8
    return ends_in_quotes(read_at(file_format.start, line_end - file_format.start), file_format.separator, False)
