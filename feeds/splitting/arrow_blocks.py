"""Cutting frames and streams of tables into blocks, each of which carries its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import pyarrow as pa

from ...protos.input_pb2 import InputProto
from ..detection.file_format import FileFormat
from ..frames import as_table
from ..partitions import with_partition
from ..references import Reference
from ..sources import SharedTable, TableStream, ends_of
from .arrow_tables import narrowed, serialised, without_dictionaries
from .text_blocks import BLOCK_BYTES, Block


class TableBlocks:
    """A table in memory, cut into `count` blocks of about `rows` rows, which can be taken in any order."""

    def __init__(self, table: pa.Table, file_format: FileFormat, rows: int, spec: InputProto) -> None:
        self._table = narrowed(table, spec)
        self._file_format = file_format
        self.count = max(round(file_format.rows / _rows_that_fit(self._table, rows)), 1)

    def block(self, index: int) -> Block:
        start, stop = (self._file_format.rows * edge // self.count for edge in (index, index + 1))
        table = without_dictionaries(self._table.slice(start, stop - start))
        return Block(self._file_format, start, stop, serialised(table))


def stream_tables(stream: TableStream, file_format: FileFormat, rows: int, spec: InputProto) -> Iterator[Block]:
    """Yield a stream's blocks. They run across the ends of its tables, so where those fall changes nothing."""
    start = 0
    left = None
    for frame in stream.tables():
        table = as_table(frame)
        if not len(table):
            continue
        table = narrowed(table, spec)
        if left is None:
            rows = _rows_that_fit(table, rows)
        elif left.schema == table.schema:
            table = pa.concat_tables([left, table])
        else:
            yield from _blocks_of(left, file_format, start, rows)
            start += len(left)
        whole = len(table) - len(table) % rows
        yield from _blocks_of(table.slice(0, whole), file_format, start, rows)
        start += whole
        left = table.slice(whole)
    if left is not None:
        yield from _blocks_of(left, file_format, start, rows)


def shared_table(table: pa.Table, spec: InputProto, share: Callable[[Any], Reference[Any]]) -> SharedTable:
    """Hand the columns that a job reads to `share`, which puts them where the job's processes can take them."""
    needed = narrowed(table, spec)
    names = tuple(table.column_names)
    return SharedTable("the table", (share(needed),), (0,), names, table.shape, needed.nbytes, ends_of(table))


def shared_stream(stream: TableStream, share: Callable[[Any], Reference[Any]]) -> SharedTable:
    """Read a stream, and hand each of its tables to `share`."""
    parts = [(share(table), len(table), table.nbytes) for table in map(as_table, stream.tables())]
    return SharedTable.of_parts(parts, stream.first[0])


def joined_tables(blocks: Sequence[Block]) -> Iterator[tuple[list[Block], pa.Table]]:
    """Yield each run of blocks whose columns have the same types, with its rows as one table."""
    tables = [(block, _table_of(block)) for block in blocks]
    for _, alike in groupby(tables, lambda pair: pair[1].schema):
        run, parts = zip(*alike, strict=True)
        yield list(run), pa.concat_tables(parts)


def _table_of(block: Block) -> pa.Table:
    table = pa.ipc.open_stream(block.data).read_all() if block.table is None else block.table
    return with_partition(table, block.file_format.partition)


def _blocks_of(table: pa.Table, file_format: FileFormat, start: int, rows: int) -> Iterator[Block]:
    table = without_dictionaries(table)
    for first in range(0, len(table), rows):
        part = table.slice(first, rows)
        yield Block(file_format, start + first, start + first + len(part), serialised(part))


def _rows_that_fit(table: pa.Table, rows: int) -> int:
    return min(rows, max(int(BLOCK_BYTES * len(table) // max(table.nbytes, 1)), 1))
