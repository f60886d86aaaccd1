"""Cutting frames, Parquet files and streams of tables into pieces, each of which carries its rows."""

from __future__ import annotations

import random
from collections.abc import Iterator
from itertools import accumulate

import pyarrow as pa

from ...protos.input_pb2 import Column, InputProto
from ..detection.file_format import FileFormat
from ..sources import TableStream, as_table, open_parquet
from ..values.arrow_convert import is_list
from ..values.column_names import folded
from .text_blocks import PIECE_BYTES, Block

_PIECES_DECODED = 8  # at once


class TableCuts:
    def __init__(self, table: pa.Table, layout: FileFormat, rows: int, spec: InputProto) -> None:
        self._table = _narrowed(table, spec)
        self._layout = layout
        self.count = max(round(layout.rows / _fitting(self._table, rows)), 1)

    def piece(self, index: int) -> Block:
        start, stop = (self._layout.rows * edge // self.count for edge in (index, index + 1))
        return Block(self._layout, start, stop, _serialised(_plain(self._table.slice(start, stop - start))))


def stream_parquet(
    layout: FileFormat, rows: int, spec: InputProto, chance: random.Random | None, lane: int, lanes: int
) -> Iterator[Block]:
    """One of `lanes` runs of row groups. A group can be far larger than a split, so it is decoded once, here."""
    names = [layout.names[index] for index in _needed(layout.names, spec)]
    with open_parquet(layout.path) as file:
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        starts = list(accumulate(sizes, initial=0))
        groups = [
            group for group in range(len(sizes) * lane // lanes, len(sizes) * (lane + 1) // lanes) if sizes[group]
        ]
        if chance is not None:
            chance.shuffle(groups)
        for group in groups:
            start = starts[group]
            stored = file.metadata.row_group(group).total_byte_size
            most = min(rows, max(PIECE_BYTES * sizes[group] // max(stored, 1), 1))
            for batch in file.iter_batches(most * _PIECES_DECODED, [group], names, use_threads=False):
                yield from _pieces(pa.Table.from_batches([batch]), layout, start, most)
                start += len(batch)


def stream_tables(stream: TableStream, layout: FileFormat, rows: int, spec: InputProto) -> Iterator[Block]:
    """Pieces run across the ends of tables, so that where those fall changes nothing."""
    start = 0
    left = None
    for frame in stream.tables():
        if not len(table := as_table(frame)):
            continue
        table = _narrowed(table, spec)
        if left is None:
            rows = _fitting(table, rows)
        elif left.schema == table.schema:
            table = pa.concat_tables([left, table])
        else:
            yield from _pieces(left, layout, start, rows)
            start += len(left)
        whole = len(table) - len(table) % rows
        yield from _pieces(table.slice(0, whole), layout, start, rows)
        start = start + whole
        left = table.slice(whole)
    if left is not None:
        yield from _pieces(left, layout, start, rows)


def _pieces(table: pa.Table, layout: FileFormat, start: int, rows: int) -> Iterator[Block]:
    table = _plain(table)
    for first in range(0, len(table), rows):
        part = table.slice(first, rows)
        yield Block(layout, start + first, start + first + len(part), _serialised(part))


def _fitting(table: pa.Table, rows: int) -> int:
    return min(rows, max(int(PIECE_BYTES * len(table) // max(table.nbytes, 1)), 1))


def _needed(names: tuple[str, ...], spec: InputProto) -> list[int]:
    """The columns that the job may read. If there are none, all of them, so that the reader can say what is amiss."""
    used = {folded(each.name) for each in spec.column if each.role != Column.ignored or each.name == spec.group}
    return [i for i, name in enumerate(names) if folded(name) in used] or list(range(len(names)))


def _narrowed(table: pa.Table, spec: InputProto) -> pa.Table:
    """The needed columns, without the views that Polars makes: a slice of one holds on to all of its text."""
    return _recast(table.select(_needed(tuple(table.column_names), spec)), dictionaries=True)


def _plain(table: pa.Table) -> pa.Table:
    """A slice of a dictionary column, too, would bring every value of the whole column along."""
    return _recast(table, dictionaries=False)


def _recast(table: pa.Table, dictionaries: bool) -> pa.Table:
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
    """An Arrow stream, put together from its messages so that no buffer has to grow."""
    return b"".join([table.schema.serialize(), *(batch.serialize() for batch in table.to_batches())])
