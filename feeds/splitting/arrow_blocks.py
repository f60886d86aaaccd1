"""Cutting frames, Parquet files and streams of tables into blocks, each of which carries its rows."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...protos.input_pb2 import Column, InputProto
from ...tables.filesystem.files import is_address
from ...tables.filesystem.ranges import PrefetchingFile
from ..detection.file_format import FileFormat
from ..frames import as_table
from ..partitions import with_partition
from ..references import Reference
from ..sources import SharedTable, TableStream, ends_of, open_parquet
from ..values.arrow_convert import is_list
from ..values.column_names import folded
from .row_groups import prefetched
from .text_blocks import BLOCK_BYTES, Block

_FEWEST_DECODED = 8  # blocks at once
_MOST_DECODED = 64
_ROWS_WEIGHED = 256


class _ParquetBlock(Block):
    """A slice of decoded rows. It is serialised only if it leaves the process, since a pickled slice is its whole."""

    @property
    def carried_bytes(self) -> int:
        batch_bytes: int = sum(map(pa.ipc.get_record_batch_size, self.table.to_batches()))
        return len(self.table.schema.serialize()) + batch_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.file_format, self.start, self.stop, _serialised(self.table))


class TableBlocks:
    """A table in memory, cut into `count` blocks of about `rows` rows, which can be taken in any order."""

    def __init__(self, table: pa.Table, file_format: FileFormat, rows: int, spec: InputProto) -> None:
        self._table = _narrowed(table, spec)
        self._file_format = file_format
        self.count = max(round(file_format.rows / _rows_that_fit(self._table, rows)), 1)

    def block(self, index: int) -> Block:
        start, stop = (self._file_format.rows * edge // self.count for edge in (index, index + 1))
        table = _without_dictionaries(self._table.slice(start, stop - start))
        return Block(self._file_format, start, stop, _serialised(table))


def stream_parquet(
    file_format: FileFormat,
    rows: int,
    spec: InputProto,
    rng: random.Random | None,
    row_groups: range,
    decoded_bytes: int,
) -> Iterator[Block]:
    """Yield the blocks of a run of row groups. With `rng`, the groups come shuffled.

    A group can be far larger than a split, so it is decoded once, here: a few blocks at a time, or as many
    as fit in `decoded_bytes`.
    """
    if not row_groups:
        return
    names = [file_format.names[index] for index in _needed_columns(file_format.names, spec)]
    remote = PrefetchingFile(file_format.path) if is_address(file_format.path) else None
    with open_parquet(file_format.path, remote) as file:
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        starts = list(accumulate(sizes, initial=0))
        groups = [group for group in row_groups if sizes[group]]
        if rng is not None:
            rng.shuffle(groups)
        row_bytes = 0.0
        for group in prefetched(remote, file.metadata, groups, names) if remote else groups:
            start = starts[group]
            stored = file.metadata.row_group(group).total_byte_size
            most = min(rows, max(BLOCK_BYTES * sizes[group] // max(stored, 1), 1))
            blocks = _FEWEST_DECODED
            if decoded_bytes and sizes[group] > most * blocks and not remote:  # weighing would fetch pages twice
                row_bytes = max(row_bytes or _weigh_row(file, group, names), stored / sizes[group])
                blocks = min(max(int(decoded_bytes / row_bytes / most), blocks), _MOST_DECODED)
            for table in map(_without_dictionaries, _decoded(file, group, names, most * blocks)):
                for first in range(0, len(table), most):
                    part = table.slice(first, most)
                    yield _ParquetBlock(file_format, start, start + len(part), table=part)
                    start += len(part)


def _weigh_row(file: pq.ParquetFile, group: int, names: list[str]) -> float:
    """Return the mean bytes of a group's first rows once decoded. Values that repeat are stored in far fewer."""
    table = _without_dictionaries(next(_decoded(file, group, names, _ROWS_WEIGHED)))
    return float(table.nbytes / len(table))


def _decoded(file: pq.ParquetFile, group: int, names: list[str], rows: int) -> Iterator[pa.Table]:
    """Yield a row group's columns, so many rows at a time."""
    if file.metadata.row_group(group).num_rows <= rows:  # then no column's pages and dictionary need be kept
        yield file.read_row_group(group, names, use_threads=False)
    else:
        for batch in file.iter_batches(rows, [group], names, use_threads=False):
            yield pa.Table.from_batches([batch])


def stream_tables(stream: TableStream, file_format: FileFormat, rows: int, spec: InputProto) -> Iterator[Block]:
    """Yield a stream's blocks. They run across the ends of its tables, so where those fall changes nothing."""
    start = 0
    left = None
    for frame in stream.tables():
        table = as_table(frame)
        if not len(table):
            continue
        table = _narrowed(table, spec)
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
    narrowed = _narrowed(table, spec)
    names = tuple(table.column_names)
    return SharedTable("the table", (share(narrowed),), (0,), names, table.shape, narrowed.nbytes, ends_of(table))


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


def with_needed_columns(table: pa.Table, spec: InputProto) -> pa.Table:
    """Leave out the columns that the job does not read."""
    return table.select(_needed_columns(tuple(table.column_names), spec))


def _table_of(block: Block) -> pa.Table:
    if block.table is None:
        return with_partition(pa.ipc.open_stream(block.data).read_all(), block.file_format.partition)
    if isinstance(block, _ParquetBlock):
        return with_partition(block.table, block.file_format.partition)
    return _without_dictionaries(_recast(block.table, dictionaries=True))


def _blocks_of(table: pa.Table, file_format: FileFormat, start: int, rows: int) -> Iterator[Block]:
    table = _without_dictionaries(table)
    for first in range(0, len(table), rows):
        part = table.slice(first, rows)
        yield Block(file_format, start + first, start + first + len(part), _serialised(part))


def _rows_that_fit(table: pa.Table, rows: int) -> int:
    return min(rows, max(int(BLOCK_BYTES * len(table) // max(table.nbytes, 1)), 1))


def _needed_columns(names: tuple[str, ...], spec: InputProto) -> list[int]:
    """Return the columns that the job may read or, if there are none, all, so the reader can say what is amiss."""
    used = {folded(each.name) for each in spec.column if each.role != Column.ignored or each.name == spec.group}
    return [i for i, name in enumerate(names) if folded(name) in used] or list(range(len(names)))


def _narrowed(table: pa.Table, spec: InputProto) -> pa.Table:
    """Keep the needed columns, without the views that Polars makes: a slice of one holds on to all of its text."""
    return _recast(with_needed_columns(table, spec), dictionaries=True)


def _without_dictionaries(table: pa.Table) -> pa.Table:
    """Decode dictionary columns, since a slice of one would bring every value of the whole column along."""
    return _recast(table, dictionaries=False)


def _recast(table: pa.Table, dictionaries: bool) -> pa.Table:
    """Cast views to plain strings and bytes, and decode dictionary columns unless `dictionaries`."""

    def plain(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(kind) and not isinstance(kind.value_type, pa.ExtensionType):
            return pa.dictionary(kind.index_type, plain(kind.value_type)) if dictionaries else plain(kind.value_type)
        if is_list(kind) and plain(kind.value_type) != kind.value_type:
            return pa.large_list(plain(kind.value_type))
        if pa.types.is_binary_view(kind):
            return pa.large_binary()
        return pa.large_string() if pa.types.is_string_view(kind) else kind

    kinds = table.schema.types
    wanted = {kind: plain(kind) for kind in set(kinds)}
    if all(kind == other for kind, other in wanted.items()):
        return table.replace_schema_metadata()
    columns = [column.cast(wanted[kind]) for column, kind in zip(table.columns, kinds, strict=True)]
    return pa.Table.from_arrays(columns, table.column_names)


def _serialised(table: pa.Table) -> bytes:
    """Return a table as an Arrow stream, put together from its messages so that no buffer has to grow."""
    return b"".join([table.schema.serialize(), *(batch.serialize() for batch in table.to_batches())])
