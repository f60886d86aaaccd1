"""Cutting a text file between its rows."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from ...protos.errors import InputError
from ...tables.filesystem.files import file_size
from .. import limits
from ..detection.file_format import FileFormat
from ..sources import finish_line, open_bytes

BLOCKS_PER_SPLIT = 16
BLOCK_BYTES = 1 << 20
QUOTE_REACH = 1 << 16  # CSV with no quote in this many bytes is taken not to start within quotes
_BLOCK_LINES = 4096


@dataclass(frozen=True)
class Block:
    """Whole rows of one source: bytes `start` to `stop` of its text once decompressed, or those rows of a table."""

    file_format: FileFormat
    start: int
    stop: int
    data: bytes | None = field(default=None, repr=False)  # text or an Arrow stream; None: the reader opens the file
    lines_before: int | None = None  # known for streams, which cannot be read again to locate an error
    table: Any = field(default=None, repr=False)  # a slice of an Arrow table, in place of `data`

    @property
    def size(self) -> int:
        """The number of bytes of text, or of rows of a table."""
        return self.stop - self.start

    @property
    def carried_bytes(self) -> int:
        """The size of the rows that travel with it."""
        return len(self.data or b"")

    def __bool__(self) -> bool:
        return self.start < self.stop


Stream = tuple[Iterator[Block], float]  # with about how many rows it has


def bytes_for(file_format: FileFormat, rows: int) -> int:
    """Return the size of a block of about so many rows."""
    return max(min(round(rows * file_format.row_bytes), BLOCK_BYTES), 1)


def bytes_of(block: Block) -> bytes:
    """Return the text of a block: that which it carries, or else from its file."""
    if block.data is not None:
        return block.data
    with open_bytes(block.file_format.path) as file:
        file.seek(block.start)
        return file.read(block.size)


def line_at(block: Block, text: bytes) -> str:
    """Name the line that follows the first part of a block's text, for a message."""
    before = block.lines_before
    if before is None:
        try:
            with open_bytes(block.file_format.path) as file:
                step = 1 << 20
                before = sum(file.read(min(step, left)).count(b"\n") for left in range(block.start, 0, -step))
        except InputError:  # this node was sent the bytes, and cannot see the file
            return f"byte {block.start + len(text)}"
    lines = text.count(b"\n")
    return f"line {before + lines + 1}"


def became_shorter(file_format: FileFormat) -> InputError:
    return InputError(f"{file_format.path} became shorter while it was being read")


def rest_of_quotes(lines: Iterator[bytes], file_format: FileFormat) -> bytes:
    """Take lines, the first of which starts within quotes, up to the end of their row."""
    from ..values.quoting import ends_in_quotes

    rest = bytearray()
    for line in lines:
        rest += line
        if len(rest) > limits.LINE_BYTES:
            raise InputError(
                f"{file_format.path}: a quote is not closed within the limit of {limits.LINE_BYTES:,} bytes"
            )
        if b'"' in line and not ends_in_quotes(line, file_format.separator, True):
            break
    return bytes(rest)


def _finish_row(stream: IO[bytes], file_format: FileFormat, data: bytes) -> bytes:
    """Extend `data`, which starts a row, to the end of its last row. In CSV, that may have line ends in quotes."""
    data += finish_line(stream, file_format.path)
    if file_format.format != "csv" or b'"' not in data:
        return data
    from ..values.quoting import ends_in_quotes

    if not ends_in_quotes(data, file_format.separator, False):
        return data
    return data + rest_of_quotes(iter(lambda: finish_line(stream, file_format.path), b""), file_format)


class TextBlocks:
    """A plain file, cut into `count` blocks at the first row's end after each multiple of a size."""

    def __init__(self, file_format: FileFormat, rows: int, inline: bool) -> None:
        self._file_format = file_format
        self._inline = inline
        self._size = file_size(file_format.path) - file_format.start
        self.count = max(round(self._size / bytes_for(file_format, rows)), 1)
        self._cuts = {0: file_format.start, self.count: file_format.start + self._size}
        self._last_line = range(0)

    def block(self, index: int) -> Block:
        """Return a block, with its bytes if `inline`. It is empty if one long row covers all of it."""
        if not self._inline and index in self._cuts and index + 1 in self._cuts:
            return Block(self._file_format, self._cuts[index], self._cuts[index + 1])
        with open_bytes(self._file_format.path) as file:
            start = self._cut(file, index)
            stop = self._cut(file, index + 1)
            file.seek(start)
            return Block(self._file_format, start, stop, file.read(stop - start) if self._inline else None)

    def _target(self, index: int) -> int:
        """Return the offset at which a block would start if rows could be cut anywhere."""
        return self._file_format.start + self._size * index // self.count

    def _end_of_line(self, file: IO[bytes], offset: int) -> int:
        if offset not in self._last_line:  # many targets may fall in one long line
            file.seek(offset)
            self._last_line = range(offset, offset + len(finish_line(file, self._file_format.path)))
        return self._last_line.stop

    def _cut(self, file: IO[bytes], index: int) -> int:
        """Return the offset at which a block starts, and remember it."""
        known = index
        while known not in self._cuts:
            file.seek(self._target(known))
            if self._file_format.format == "csv" and b'"' in file.read(QUOTE_REACH):
                known -= 1  # this may be within quotes, which only reading from a row's start can tell
            else:
                self._cuts[known] = self._end_of_line(file, self._target(known))
        for later in range(known + 1, index + 1):
            start = file.seek(self._cuts[later - 1])
            gap = self._target(later) - start
            rows = _finish_row(file, self._file_format, file.read(gap)) if gap >= 0 else b""
            self._cuts[later] = start + len(rows)
        return self._cuts[index]


def stream_text(file_format: FileFormat, rows: int, pipe_command: str) -> Iterator[Block]:
    """Yield the blocks of a file that can be read only from its start, each with its bytes."""
    start = file_format.start
    with open_bytes(file_format.path, pipe_command, whole=True) as stream:
        before = stream.read(start).count(b"\n")
        for data, lines in _runs(stream, bytes_for(file_format, rows), file_format):
            yield Block(file_format, start, start + len(data), data, before)
            start += len(data)
            before += lines


def _runs(stream: IO[bytes], size: int, file_format: FileFormat) -> Iterator[tuple[bytes, int]]:
    """Yield about `size` bytes of whole rows at a time, or fewer if rows prove short, and their count of line ends."""
    while data := _finish_row(stream, file_format, stream.read(size)):
        lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))  # far faster than bytes.count
        if min(lines, size) > _BLOCK_LINES:
            yield from _runs(io.BytesIO(data), _BLOCK_LINES, file_format)
        else:
            yield data, lines
