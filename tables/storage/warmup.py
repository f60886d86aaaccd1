"""Loading a table's kernels on a private scratch copy, so that its first real call does not wait for them."""

import functools

import numpy as np

from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ..kernels.unique import UniqueKeys
from .dedup import request_ids
from .dense import DensePartition, blocks_of
from .sparse import SparsePartition

_KEYS = np.arange(4096, dtype=np.uint64)  # enough to make the index grow


def warm_sparse(table: SparseTableProto) -> None:
    """Load the kernels that pull and push a sparse table, once in each process."""
    _warm_once(table.SerializeToString())


@functools.lru_cache
def _warm_once(description: bytes) -> None:
    table = SparseTableProto.FromString(description)
    scratch = SparsePartition(None, table)
    keys = UniqueKeys.of(_KEYS[: (1 << 22) // table.dim], 2).keys
    scratch.push(keys, scratch.pull(keys, create=True), next(request_ids()))


def dense_scratch(table: DenseTableProto) -> DensePartition:
    """Return a small table that uses the same build of the kernel: one block of a usual width has its own."""
    widths = [block.width for block in blocks_of(table)[:2]] or [1]
    return DensePartition(None, DenseTableProto(updater=table.updater, param=[{"shape": [width]} for width in widths]))


def warm_dense(partition: DensePartition) -> None:
    """Load the kernels that pull, push and add to a dense table."""
    scratch = dense_scratch(partition.table)
    scratch.push(scratch.pull(), next(request_ids()))
    scratch.add(scratch.pull(), next(request_ids()))
