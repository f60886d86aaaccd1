"""Rows as Arrow columns: the key, a column for each ParameterType, and the stamp."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...protos import updater_pb2 as pb
from ..optim.optimizer import Optimizer, stamp

KEY = "key"
VALUE = "value"
STAMP = "stamp"

_GROUP_BYTES = 8 << 20


def column_name(kind: int, *, by_block: bool = False) -> str:
    name = pb.ParameterType.Name(kind) if kind in pb.ParameterType.values() else f"buffer_{kind}"
    return "block_" * by_block + name.removeprefix("PARAMETER_").lower()


def places_of(optimizer: Optimizer) -> dict[str, slice]:
    """Each column's cells."""
    by_block = {column_name(kind, by_block=True): at for kind, at in optimizer.block_buffers.items()}
    return {column_name(kind): at for kind, at in optimizer.buffers.items()} | by_block


def rows_in_a_group(cells: int) -> int:
    return max(_GROUP_BYTES // (4 * cells + 8), 1)


def batch_of(keys: NDArray[np.uint64], columns: Mapping[str, NDArray[Any]]) -> pa.RecordBatch:
    """A matrix becomes a column of lists."""
    arrays = [as_arrow(column) for column in (keys, *columns.values())]
    fields = [pa.field(name, array.type, nullable=False) for name, array in zip((KEY, *columns), arrays, strict=True)]
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))


def as_arrow(column: NDArray[Any]) -> pa.Array:
    flat = np.ascontiguousarray(column).reshape(-1)
    # Unlike pa.array, this does not import pandas.
    array = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])
    if column.ndim == 1:
        return array
    kind = pa.list_(pa.field("element", array.type, nullable=False), column.shape[1])
    return pa.FixedSizeListArray.from_arrays(array, type=kind)


def batch_of_cells(keys: NDArray[np.uint64], cells: NDArray[np.float32], optimizer: Optimizer) -> pa.RecordBatch:
    columns: dict[str, NDArray[Any]] = {name: cells[:, at] for name, at in places_of(optimizer).items()}
    return batch_of(keys, columns | {STAMP: cells.view(np.uint32)[:, -1] >> 1})


def _single(group: pa.Table, name: str) -> pa.Array:
    column = group[name]
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def numbers_in(array: pa.Array, dtype: Any) -> NDArray[Any]:
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def keys_in(group: pa.Table) -> NDArray[np.uint64]:
    return numbers_in(_single(group, KEY), np.uint64)


def matrix_in(group: pa.Table, name: str) -> NDArray[np.float32]:
    column = _single(group, name)
    return numbers_in(column.flatten(), np.float32).reshape(len(column), column.type.list_size)


def stamps_in(group: pa.Table, clock: int) -> NDArray[np.uint32]:
    """Marked as unchanged. An export's rows were last changed at `clock`."""
    if STAMP not in group.schema.names:
        return np.full(len(group), stamp(clock) - 1, np.uint32)
    return numbers_in(_single(group, STAMP), np.uint32) << np.uint32(1)


def cells_in(group: pa.Table, optimizer: Optimizer, clock: int) -> NDArray[np.float32]:
    """Whole rows. An export's buffers are zeros."""
    cells = np.empty((len(group), optimizer.cells), np.float32)
    for name, at in places_of(optimizer).items():
        cells[:, at] = matrix_in(group, name) if name in group.schema.names else 0
    cells.view(np.uint32)[:, -1] = stamps_in(group, clock)
    return cells
