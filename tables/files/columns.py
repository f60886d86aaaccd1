"""Rows as Arrow columns: the key, a column for each ParameterType, and the stamp."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...protos import updater_pb2 as pb
from ..optim.optimizer import Optimizer, stamp, stamp_column

KEY = "key"
VALUE = "value"
STAMP = "stamp"

_GROUP_BYTES = 8 << 20


def column_name(kind: int, *, by_block: bool = False) -> str:
    """Return the name of a ParameterType's column; `by_block` if it has a number for each block."""
    name = pb.ParameterType.Name(kind) if kind in pb.ParameterType.values() else f"buffer_{kind}"
    name = name.removeprefix("PARAMETER_").lower()
    return f"block_{name}" if by_block else name


def column_slices(optimizer: Optimizer) -> dict[str, slice]:
    """Return, for each column's name, the cells of a row that it holds."""
    by_block = {column_name(kind, by_block=True): at for kind, at in optimizer.block_buffers.items()}
    return {column_name(kind): at for kind, at in optimizer.buffers.items()} | by_block


def rows_in_a_group(cells: int) -> int:
    """Return how many rows of this many cells go into one Parquet row group."""
    return max(_GROUP_BYTES // (4 * cells + 8), 1)


def batch_of(keys: NDArray[np.uint64], columns: Mapping[str, NDArray[Any]]) -> pa.RecordBatch:
    """Make a record batch of the keys and these columns. A matrix becomes a column of lists."""
    arrays = [as_arrow(column) for column in (keys, *columns.values())]
    fields = [pa.field(name, array.type, nullable=False) for name, array in zip((KEY, *columns), arrays, strict=True)]
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))


def as_arrow(column: NDArray[Any]) -> pa.Array:
    """Wrap a vector as an Arrow array, or a matrix as one of fixed-size lists."""
    flat = np.ascontiguousarray(column).reshape(-1)
    # Unlike pa.array, this does not import pandas.
    array = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])
    if column.ndim == 1:
        return array
    kind = pa.list_(pa.field("element", array.type, nullable=False), column.shape[1])
    return pa.FixedSizeListArray.from_arrays(array, type=kind)


def batch_of_cells(keys: NDArray[np.uint64], cells: NDArray[np.float32], optimizer: Optimizer) -> pa.RecordBatch:
    """Make a record batch of whole rows, [keys, cells]. The stamps lose their dirty bits."""
    columns: dict[str, NDArray[Any]] = {name: cells[:, at] for name, at in column_slices(optimizer).items()}
    return batch_of(keys, columns | {STAMP: stamp_column(cells) >> 1})


def row_schema(optimizer: Optimizer) -> pa.Schema:
    """Return the schema of the batches that `batch_of_cells` makes."""
    return batch_of_cells(np.empty(0, np.uint64), np.empty((0, optimizer.cells), np.float32), optimizer).schema


def _single(group: pa.Table, name: str) -> pa.Array:
    column = group[name]
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def numbers_in(array: pa.Array, dtype: Any) -> NDArray[Any]:
    """Return a view of the numbers of an Arrow array that has no nulls."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def keys_in(group: pa.Table) -> NDArray[np.uint64]:
    return numbers_in(_single(group, KEY), np.uint64)


def matrix_in(group: pa.Table, name: str) -> NDArray[np.float32]:
    column = _single(group, name)
    return numbers_in(column.flatten(), np.float32).reshape(len(column), column.type.list_size)


def stamps_in(group: pa.Table, clock: int) -> NDArray[np.uint32]:
    """Return the rows' stamps, with clear dirty bits. An export has none, so its rows date from `clock`."""
    if STAMP not in group.schema.names:
        return np.full(len(group), stamp(clock) - 1, np.uint32)
    return numbers_in(_single(group, STAMP), np.uint32) << np.uint32(1)


def cells_in(group: pa.Table, optimizer: Optimizer, clock: int) -> NDArray[np.float32]:
    """Return whole rows, [rows, cells]. The buffers that an export lacks are zeros."""
    cells = np.empty((len(group), optimizer.cells), np.float32)
    for name, at in column_slices(optimizer).items():
        cells[:, at] = matrix_in(group, name) if name in group.schema.names else 0
    stamp_column(cells)[:] = stamps_in(group, clock)
    return cells
