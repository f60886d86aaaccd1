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
    """Yield where each param lies in a column of the whole table."""
    start = 0
    for param in table.param:
        size = math.prod(param.shape)
        stop = start + (-(-size // BLOCK_WIDTH) if column.startswith("block_") else size)
        yield slice(start, stop)
        start = stop


def write_dense(
    folder: StoragePath, name: str, table: DenseTableProto, columns: Columns, clocks: TableClock
) -> SavedTable:
    """Write the flat `columns` of a whole dense table to the file `name`. Returns its entry for the manifest."""
    schema = pa.schema([("name", pa.string()), ("shape", pa.list_(pa.int64())), *((c, _FLOATS) for c in columns)])
    spans = {column: list(_spans(table, column)) for column in columns}
    batches = (
        pa.record_batch(
            [[param.name], [list(param.shape)], *([columns[column][spans[column][i]]] for column in columns)], schema
        )
        for i, param in enumerate(table.param)
    )
    store = SavedStore(len(table.param), clocks, folder.write_parquet(name, schema, batches))
    return SavedTable(table, {"rows": [store]}, derived=APPLY in columns)


def read_dense(folder: StoragePath, saved: SavedTable, columns: list[str] | None = None) -> list[Columns]:
    """Verify a dense table's file, and return each param's columns, flat."""
    (file,) = saved.files
    folder.verify(file)
    return [
        {
            name: numbers_in(group[name][row].values, np.float32)
            for name, kind in zip(group.schema.names, group.schema.types, strict=True)
            if pa.types.is_large_list(kind)
        }
        for group in folder.read_parquet(file.name, columns)
        for row in range(len(group))
    ]


def read_served_dense(folder: StoragePath, saved: SavedTable) -> list[NDArray[np.float32]]:
    """Return each param's values to test and predict with, flat."""
    column = APPLY if saved.derived else VALUE
    return [param[column] for param in read_dense(folder, saved, [column])]


def joined(arrays: list[NDArray[np.float32]]) -> NDArray[np.float32]:
    """Concatenate float32 vectors, of which there may be none."""
    return np.concatenate([np.empty(0, np.float32), *arrays])
