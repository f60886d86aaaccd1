"""Decoding the row groups of a Parquet file, and cutting them into blocks."""

from __future__ import annotations

import random
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...protos.input_pb2 import InputProto
from ...tables.filesystem.files import is_address
from ...tables.filesystem.ranges import PrefetchingFile
from ..detection.file_format import FileFormat
from ..sources import open_parquet
from .arrow_tables import needed_columns, serialised, without_dictionaries
from .row_groups import prefetched
from .text_blocks import BLOCK_BYTES, Block

_FEWEST_DECODED = 8  # blocks at once
_MOST_DECODED = 64
_ROWS_WEIGHED = 256
_STORED_BYTES_AT_ONCE = 1 << 20  # Arrow keeps buffers for all the columns of one call, several times their stored size


class _ParquetBlock(Block):
    """A slice of decoded rows. It is serialised only if it leaves the process, since a pickled slice is its whole."""

    @property
    def carried_bytes(self) -> int:
        batch_bytes: int = sum(map(pa.ipc.get_record_batch_size, self.table.to_batches()))
        return len(self.table.schema.serialize()) + batch_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.file_format, self.start, self.stop, serialised(self.table))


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
    names = [file_format.names[index] for index in needed_columns(file_format.names, spec)]
    remote = PrefetchingFile(file_format.path) if is_address(file_format.path) else None
    with open_parquet(file_format.path, remote) as file:
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        starts = list(accumulate(sizes, initial=0))
        groups = [group for group in row_groups if sizes[group]]
        if rng is not None:
            rng.shuffle(groups)
        row_bytes = 0.0
        for group in prefetched(remote, file.metadata, groups, names) if remote else groups:
            stored = file.metadata.row_group(group).total_byte_size
            most = min(rows, max(BLOCK_BYTES * sizes[group] // max(stored, 1), 1))
            blocks = _FEWEST_DECODED
            if decoded_bytes and sizes[group] > most * blocks and not remote:  # weighing would fetch pages twice
                row_bytes = max(row_bytes or _weigh_row(file, group, names), stored / sizes[group])
                blocks = min(max(int(decoded_bytes / row_bytes / most), blocks), _MOST_DECODED)
            start = starts[group]
            for table in map(without_dictionaries, _decoded(file, group, names, most * blocks)):
                for first in range(0, len(table), most):
                    part = table.slice(first, most)
                    yield _ParquetBlock(file_format, start, start + len(part), table=part)
                    start += len(part)


def _weigh_row(file: pq.ParquetFile, group: int, names: list[str]) -> float:
    """Return the mean bytes of a group's first rows once decoded. Values that repeat are stored in far fewer."""
    firsts = (next(_in_batches(file, group, some, _ROWS_WEIGHED)) for some in _few_at_a_time(file, group, names))
    return float(sum(without_dictionaries(table).nbytes / len(table) for table in firsts))


def _decoded(file: pq.ParquetFile, group: int, names: list[str], rows: int) -> Iterator[pa.Table]:
    """Yield a row group's columns, so many rows at a time."""
    if file.metadata.row_group(group).num_rows > rows:
        yield from _in_batches(file, group, names, rows)
    else:  # then no column's pages and dictionary need be kept
        yield _whole(file, group, names)


def _in_batches(file: pq.ParquetFile, group: int, names: list[str], rows: int) -> Iterator[pa.Table]:
    return (pa.Table.from_batches([batch]) for batch in file.iter_batches(rows, [group], names, use_threads=False))


def _whole(file: pq.ParquetFile, group: int, names: list[str]) -> pa.Table:
    tables = [file.read_row_group(group, some, use_threads=False) for some in _few_at_a_time(file, group, names)]
    schema = pa.schema([field for table in tables for field in table.schema])
    return pa.Table.from_arrays([column for table in tables for column in table.columns], schema=schema)


def _few_at_a_time(file: pq.ParquetFile, group: int, names: list[str]) -> list[list[str]]:
    """Divide the columns into those that are decoded together."""
    distinct = dict.fromkeys(names)  # a name brings all the columns that have it
    names = list(distinct)
    if any(name[:at] in distinct for name in names for at, letter in enumerate(name) if letter == "."):
        return [names]  # "a.b" also brings the field b of a column a, which must not come twice
    metadata = file.metadata.row_group(group)
    step = max(_STORED_BYTES_AT_ONCE * metadata.num_columns // max(metadata.total_byte_size, 1), 1)
    return [names[first : first + step] for first in range(0, len(names), step)]
