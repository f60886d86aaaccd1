"""A dense table as one file, with a row for each param. Each column is a flat list of float32."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...protos import updater_pb2 as pb
from ...protos.table_pb2 import DenseTableProto
from ..filesystem.path import StoragePath
from ..storage.dense import BLOCK_WIDTH
from ..storage.store import TableClock
from .columns import VALUE, column_name, numbers_in
from .manifest import SavedStore, SavedTable

APPLY = column_name(pb.PARAMETER_APPLY)

Columns = Mapping[str, NDArray[np.float32]]

_FLOATS = pa.large_list(pa.field("element", pa.float32(), nullable=False))


def _spans(table: DenseTableProto, column: str) -> Iterator[slice]:
    """Where each param lies in a buffer of the whole table."""
    start = 0
    for param in table.param:
        size = math.prod(param.shape)
        stop = start + (-(-size // BLOCK_WIDTH) if column.startswith("block_") else size)
        yield slice(start, stop)
        start = stop


def write_dense(
    place: StoragePath, name: str, table: DenseTableProto, columns: Columns, clocks: TableClock
) -> SavedTable:
    schema = pa.schema([("name", pa.string()), ("shape", pa.list_(pa.int64())), *((c, _FLOATS) for c in columns)])
    spans = {column: list(_spans(table, column)) for column in columns}
    batches = (
        pa.record_batch(
            [[param.name], [list(param.shape)], *([columns[column][spans[column][i]]] for column in columns)], schema
        )
        for i, param in enumerate(table.param)
    )
    store = SavedStore(len(table.param), clocks, place.write_parquet(name, schema, batches))
    return SavedTable(table, {"rows": [store]}, derived=APPLY in columns)


def read_dense(place: StoragePath, saved: SavedTable, columns: list[str] | None = None) -> list[Columns]:
    """Each param's columns, once the file is verified."""
    (file,) = saved.files
    place.verify(file)
    return [
        {
            name: numbers_in(group[name][row].values, np.float32)
            for name, kind in zip(group.schema.names, group.schema.types, strict=True)
            if pa.types.is_large_list(kind)
        }
        for group in place.read_parquet(file.name, columns)
        for row in range(len(group))
    ]


def read_served_dense(place: StoragePath, saved: SavedTable) -> list[NDArray[np.float32]]:
    column = APPLY if saved.derived else VALUE
    return [param[column] for param in read_dense(place, saved, [column])]


def joined(arrays: list[NDArray[np.float32]]) -> NDArray[np.float32]:
    return np.concatenate([np.empty(0, np.float32), *arrays])
