"""Ranges of the rows of a shared table, which are cut without touching it. Their reader takes the rows by reference."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from ...protos.input_pb2 import InputProto
from ..detection.file_format import FileFormat
from ..frames import as_table
from ..references import Reference
from ..sources import SharedTable
from .text_blocks import BLOCKS_PER_SPLIT, Block

KEPT_BYTES = 1 << 30  # of the parts that a reader has taken. They are mapped, so a node has one copy of each


@dataclass(frozen=True)
class TableRange(Block):
    """Rows `start` to `stop` of a shared table. `parts` hold them, each with the number of its first row."""

    parts: tuple[tuple[int, Reference[Any]], ...] = ()


class TableRanges:
    """The `span` of a shared table's rows, as `count` equal ranges of about `rows` rows."""

    def __init__(self, table: SharedTable, file_format: FileFormat, span: range, rows: int) -> None:
        self._table = table
        self._file_format = file_format
        self._span = span
        self.count = max(round(len(span) / rows), 1)

    def block(self, index: int) -> TableRange:
        start = self._span.start + len(self._span) * index // self.count
        stop = self._span.start + len(self._span) * (index + 1) // self.count
        starts = self._table.starts
        numbers = range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
        parts = tuple((starts[number], self._table.parts[number]) for number in numbers)
        return TableRange(self._file_format, start, stop, parts=parts)


class TableReader:
    """Turns ranges into slices of their tables. It keeps the parts that it used last, and is not thread-safe."""

    def __init__(self, spec: InputProto) -> None:
        self._spec = spec
        self._kept: dict[Reference[Any], tuple[Any, int]] = {}  # each table with its bytes; the last used comes last
        self._kept_bytes = 0
        self._most_bytes = 0 if spec.from_iterable else KEPT_BYTES  # an iterable's tables never come again

    def with_rows(self, blocks: Sequence[Block]) -> tuple[Block, ...]:
        """Replace each `TableRange` by blocks that hold its rows."""
        runs = (self._slices(block) if isinstance(block, TableRange) else [block] for block in blocks)
        return tuple(chain.from_iterable(runs))

    def _slices(self, block: TableRange) -> Iterator[Block]:
        from .arrow_tables import plain  # here, so that a trainer of text never waits for it

        for first, part in block.parts:
            start = max(block.start, first)
            rows = self._table(part).slice(start - first, block.stop - start)
            yield Block(block.file_format, start, start + len(rows), table=plain(rows))

    def _table(self, part: Reference[Any]) -> Any:
        if part in self._kept:
            self._kept[part] = self._kept.pop(part)
            return self._kept[part][0]
        while self._kept_bytes > self._most_bytes and len(self._kept) > BLOCKS_PER_SPLIT:
            self._kept_bytes -= self._kept.pop(next(iter(self._kept)))[1]
        from .arrow_tables import with_needed_columns

        whole = as_table(part.result())
        self._kept[part] = with_needed_columns(whole, self._spec), whole.get_total_buffer_size()
        self._kept_bytes += self._kept[part][1]
        return self._kept[part][0]
