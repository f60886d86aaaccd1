"""Cutting one file or table between its rows."""

from __future__ import annotations

import os
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import IO, TYPE_CHECKING

from ..protos.errors import InputError
from ..protos.input_pb2 import Column, InputProto
from . import limits
from .choices import folded
from .layout import Layout
from .sources import finish_line, open_bytes, open_parquet

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_ROWS, _MOST_BYTES = 65_536, 1 << 24
_QUOTE_REACH = 1 << 16


@dataclass(frozen=True)
class Split:
    """Whole rows of one source: bytes `start` to `stop` of its text once decompressed, or those rows of a table."""

    layout: Layout
    start: int
    stop: int
    data: bytes | None = field(default=None, repr=False)  # text or an Arrow stream; None: the reader opens the file
    lines_before: int | None = None  # known for streams, which cannot be read again to place an error


def _bytes_for(layout: Layout, rows: int) -> int:
    return max(min(round(rows * layout.row_bytes), _MOST_BYTES), 1)


def _finish_row(stream: IO[bytes], layout: Layout, data: bytes) -> bytes:
    """`data` starts a row. Add the rest of its last row, which in CSV may have line ends within quotes."""
    data += finish_line(stream, layout.path)
    if layout.format != "csv" or b'"' not in data:
        return data
    from .quoting import ends_in_quotes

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

    def __init__(self, layout: Layout, rows: int, inline: bool) -> None:
        self._layout, self._inline = layout, inline
        self._size = os.path.getsize(layout.path) - layout.start
        self.count = max(round(self._size / _bytes_for(layout, rows)), 1)
        self._cuts = {0: layout.start, self.count: layout.start + self._size}

    def split(self, index: int) -> Split:
        """It is empty if one long row covers all of it."""
        with open_bytes(self._layout.path) as file:
            start, stop = self._cut(file, index), self._cut(file, index + 1)
            file.seek(start)
            return Split(self._layout, start, stop, file.read(stop - start) if self._inline else None)

    def _place(self, index: int) -> int:
        return self._layout.start + self._size * index // self.count

    def _cut(self, file: IO[bytes], index: int) -> int:
        known = index
        while known not in self._cuts:
            file.seek(self._place(known))
            if self._layout.format == "csv" and b'"' in file.read(_QUOTE_REACH):
                known -= 1  # this may be within quotes, which only reading from a row's start can tell
            else:
                file.seek(self._place(known))
                self._cuts[known] = self._place(known) + len(finish_line(file, self._layout.path))
        for later in range(known + 1, index + 1):
            start = file.seek(self._cuts[later - 1])
            gap = self._place(later) - start
            self._cuts[later] = start + (len(_finish_row(file, self._layout, file.read(gap))) if gap >= 0 else 0)
        return self._cuts[index]


def stream_text(layout: Layout, rows: int, pipe_command: str) -> Iterator[Split]:
    start, size = layout.start, _bytes_for(layout, rows)
    with open_bytes(layout.path, pipe_command) as stream:
        lines = stream.read(start).count(b"\n")
        while data := _read_lines(stream, size, layout):
            yield Split(layout, start, start + len(data[0]), data[0], lines)
            start, lines = start + len(data[0]), lines + data[1]


def _read_lines(stream: IO[bytes], size: int, layout: Layout) -> tuple[bytes, int] | None:
    """About `size` bytes of whole rows, or fewer where rows prove short, and the number of their line ends."""
    parts, lines = [], 0
    while size > 0 and lines < _MOST_ROWS // 2 and (part := stream.read(min(size, _MOST_ROWS // 2))):
        parts.append(part)
        size, lines = size - len(part), lines + part.count(b"\n")
    data = b"".join(parts)
    whole = _finish_row(stream, layout, data)
    return (whole, lines + whole.count(b"\n", len(data))) if whole else None


class TableCuts:
    def __init__(self, table: pa.Table, layout: Layout, rows: int, spec: InputProto) -> None:
        self._table, self._layout = table.select(_needed(layout, spec)), layout
        rows = min(rows, max(_MOST_BYTES * layout.rows // max(self._table.nbytes, 1), 1))
        self.count = max(round(layout.rows / rows), 1)

    def split(self, index: int) -> Split:
        start, stop = (self._layout.rows * edge // self.count for edge in (index, index + 1))
        return Split(self._layout, start, stop, _serialised(self._table.slice(start, stop - start)))


def stream_parquet(layout: Layout, rows: int, spec: InputProto, chance: random.Random | None) -> Iterator[Split]:
    """A row group can be far larger than a split and is decoded from its start, so it is decoded once, here."""
    names = [layout.names[index] for index in _needed(layout, spec)]
    with open_parquet(layout.path) as file:
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        groups = [group for group, size in enumerate(sizes) if size]
        starts = list(accumulate(sizes, initial=0))
        if chance is not None:
            chance.shuffle(groups)
        for group in groups:
            start = starts[group]
            for batch in file.iter_batches(rows, [group], names, use_threads=False):
                yield Split(layout, start, start + len(batch), _serialised(batch))
                start += len(batch)


def _needed(layout: Layout, spec: InputProto) -> list[int]:
    """The columns that the job may read. If there are none, all of them, so that the reader can say what is amiss."""
    used = {folded(column.name) for column in spec.column if column.role != Column.ignored}
    return [i for i, name in enumerate(layout.names) if folded(name) in used] or list(range(len(layout.names)))


def _serialised(rows: pa.Table | pa.RecordBatch) -> bytes:
    import pyarrow as pa

    # A slice of a dictionary or view column would bring every value of the whole column along.
    plain = [each.value_type if pa.types.is_dictionary(each) else each for each in rows.schema.types]
    plain = [pa.large_string() if pa.types.is_string_view(each) else each for each in plain]
    columns = [_decoded(column).cast(kind) for column, kind in zip(rows.columns, plain, strict=True)]
    table, sink = pa.table(columns, rows.schema.names), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return bytes(sink.getvalue())


def _decoded(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    import pyarrow as pa

    if pa.types.is_dictionary(column.type) and pa.types.is_string_view(column.type.value_type):
        return column.cast(pa.dictionary(column.type.index_type, pa.large_string()))
    return column
