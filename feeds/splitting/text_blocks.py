"""Cutting a text file between its rows."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

import numpy as np

from ...protos.errors import InputError
from .. import limits
from ..detection.file_format import FileFormat
from ..sources import finish_line, open_bytes

PIECES = 16  # in a split
PIECE_BYTES = 1 << 20
_PIECE_LINES = 4096
_QUOTE_REACH = 1 << 16


@dataclass(frozen=True)
class Block:
    """Whole rows of one source: bytes `start` to `stop` of its text once decompressed, or those rows of a table."""

    layout: FileFormat
    start: int
    stop: int
    data: bytes | None = field(default=None, repr=False)  # text or an Arrow stream; None: the reader opens the file
    lines_before: int | None = None  # known for streams, which cannot be read again to place an error

    def __bool__(self) -> bool:
        return self.start < self.stop


def _bytes_for(layout: FileFormat, rows: int) -> int:
    return max(min(round(rows * layout.row_bytes), PIECE_BYTES), 1)


def _finish_row(stream: IO[bytes], layout: FileFormat, data: bytes) -> bytes:
    """`data` starts a row. Add the rest of its last row, which in CSV may have line ends within quotes."""
    data += finish_line(stream, layout.path)
    if layout.format != "csv" or b'"' not in data:
        return data
    from ..values.quoting import ends_in_quotes

    more = bytearray()
    inside = ends_in_quotes(data, layout.separator, False)
    while inside and (line := finish_line(stream, layout.path)):
        more += line
        if len(more) > limits.LINE_BYTES:
            raise InputError(f"{layout.path}: a quote is not closed within the limit of {limits.LINE_BYTES:,} bytes")
        inside = b'"' not in line or ends_in_quotes(line, layout.separator, True)
    return data + more


class TextCuts:
    """A plain file, cut at the first row's end after each multiple of a size."""

    def __init__(self, layout: FileFormat, rows: int, inline: bool) -> None:
        self._layout = layout
        self._inline = inline
        self._size = os.path.getsize(layout.path) - layout.start
        self.count = max(round(self._size / _bytes_for(layout, rows)), 1)
        self._cuts = {0: layout.start, self.count: layout.start + self._size}
        self._last_line = range(0)

    def piece(self, index: int) -> Block:
        """It is empty if one long row covers all of it."""
        if not self._inline and index in self._cuts and index + 1 in self._cuts:
            return Block(self._layout, self._cuts[index], self._cuts[index + 1])
        with open_bytes(self._layout.path) as file:
            start = self._cut(file, index)
            stop = self._cut(file, index + 1)
            file.seek(start)
            return Block(self._layout, start, stop, file.read(stop - start) if self._inline else None)

    def _place(self, index: int) -> int:
        return self._layout.start + self._size * index // self.count

    def _end_of_line(self, file: IO[bytes], place: int) -> int:
        if place not in self._last_line:  # many places may fall in one long line
            file.seek(place)
            self._last_line = range(place, place + len(finish_line(file, self._layout.path)))
        return self._last_line.stop

    def _cut(self, file: IO[bytes], index: int) -> int:
        known = index
        while known not in self._cuts:
            file.seek(self._place(known))
            if self._layout.format == "csv" and b'"' in file.read(_QUOTE_REACH):
                known -= 1  # this may be within quotes, which only reading from a row's start can tell
            else:
                self._cuts[known] = self._end_of_line(file, self._place(known))
        for later in range(known + 1, index + 1):
            start = file.seek(self._cuts[later - 1])
            gap = self._place(later) - start
            self._cuts[later] = start + (len(_finish_row(file, self._layout, file.read(gap))) if gap >= 0 else 0)
        return self._cuts[index]


def stream_text(layout: FileFormat, rows: int, pipe_command: str) -> Iterator[Block]:
    start = layout.start
    with open_bytes(layout.path, pipe_command) as stream:
        before = stream.read(start).count(b"\n")
        for data, lines in _runs(stream, _bytes_for(layout, rows), layout):
            yield Block(layout, start, start + len(data), data, before)
            start = start + len(data)
            before = before + lines


def _runs(stream: IO[bytes], size: int, layout: FileFormat) -> Iterator[tuple[bytes, int]]:
    """About `size` bytes of whole rows at a time, or fewer where rows prove short, and how many line ends they have."""
    while data := _finish_row(stream, layout, stream.read(size)):
        lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))  # far faster than bytes.count
        if min(lines, size) > _PIECE_LINES:
            yield from _runs(io.BytesIO(data), _PIECE_LINES, layout)
        else:
            yield data, lines
