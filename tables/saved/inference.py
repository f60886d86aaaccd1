"""The values of saved tables in one process, with no shards."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError
from ..files.chain import SavedFolder, read_chain, shard_files_of
from ..files.columns import KEY, VALUE, cells_in, keys_in, matrix_in
from ..files.dense_files import read_served_dense
from ..files.manifest import Manifest
from ..kernels.buckets import BucketMap, Buckets
from ..memory.process_lock import ProcessLock
from ..storage.index import KeyIndex
from ..storage.sparse import SparsePartition, sparse_optimizer
from .layered_rows import LayeredRows, NewStem, new_layer, private

_Table = TypeVar("_Table")


def verify_values(chain: Sequence[SavedFolder], name: str) -> None:
    """Check the files of a sparse table's rows, in every save that it needs. Raises InputError if damaged."""
    for layer in shard_files_of(chain, name, "rows"):
        for source in layer:
            source.verify()


class Holding(NamedTuple):
    """Which of a table's rows a process holds, and where."""

    shard: int = 0
    shards: int = 1
    new_stem: NewStem = private

    @property
    def buckets(self) -> Buckets:
        return BucketMap.even(self.shards).of(self.shard)


EVERY_ROW = Holding()


def served_rows(
    chain: Sequence[SavedFolder], name: str, holding: Holding = EVERY_ROW
) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.float32]]]:
    """Yield each key of a sparse table once, with the values to test and predict with, some at a time."""
    saved = chain[-1].manifest.sparse_tables[name]
    layers = shard_files_of(chain, name, "rows")
    optimizer = sparse_optimizer(saved.description) if saved.derived else None
    superseded = KeyIndex(None)  # the keys that a later save has written or deleted

    def supersede(keys: NDArray[np.uint64]) -> None:
        keys = keys[superseded.find(keys) < 0]
        superseded.insert(keys, np.zeros(len(keys), np.int64))

    for layer in reversed(layers):
        for source in layer:
            clocks = saved.clocks(source.shard, source.shards)
            for group in source.read(source.saved.rows, holding.buckets, None if optimizer else [KEY, VALUE]):
                keys = keys_in(group)
                values = matrix_in(group, VALUE)
                if optimizer:
                    cells = cells_in(group, optimizer, clocks.clock)
                    values = optimizer.values_of(cells, clocks.clock, clocks.at, served=True)
                if layer is not layers[-1]:
                    current = superseded.find(keys) < 0
                    keys = keys[current]
                    values = values[current]
                if layer is not layers[0]:
                    supersede(keys)
                yield keys, values
        if layer is not layers[0]:
            for source in layer:
                for keys in source.keys(source.saved.deleted, holding.buckets):
                    supersede(keys)


class Snapshot:
    """The values of one save. It never changes, so threads and forked children may share it.

    `chain` is the save and those that it builds on. If it begins with a delta, `earlier` is that delta's base.
    Sparse `rows` that are given are not read.
    """

    def __init__(
        self,
        chain: Sequence[SavedFolder],
        earlier: Snapshot | None = None,
        *,
        holding: Holding = EVERY_ROW,
        rows: Mapping[str, LayeredRows] | None = None,
    ) -> None:
        self.folder, self.manifest = chain[-1]
        self._holding = holding
        self._dense = {
            name: {
                param.name: values.reshape(tuple(param.shape)).copy()
                for param, values in zip(saved.description.param, read_served_dense(self.folder, saved), strict=True)
            }
            for name, saved in self.manifest.dense_tables.items()
        }
        tables = self.manifest.sparse_tables
        self._rows = {name: _read_rows(chain, name, earlier, holding) for name in tables} if rows is None else rows
        self._sizes = {name: sum(saved.rows_by_shard) for name, saved in tables.items()}
        if not self.manifest.values_only:  # a checkpoint's count is not exact if pushes went on while it was saved
            self._sizes |= {name: len(each.layers[0].index) for name, each in self._rows.items()}

    def rows(self, name: str) -> LayeredRows:
        return _named(self._rows, "sparse", name)

    def pull(self, name: str, keys: NDArray[np.uint64]) -> NDArray[np.float32]:
        """Return the keys' values, [len(keys), dim]; zeros for a key that the table lacks."""
        return self.rows(name).pull(keys)

    def pull_all(self, keys: Mapping[str, NDArray[np.uint64]]) -> dict[str, NDArray[np.float32]]:
        """Do `pull` for each of several tables."""
        return {name: self.pull(name, of_table) for name, of_table in keys.items()}

    def size(self, name: str) -> int:
        """Return how many keys a sparse table has."""
        return _named(self._sizes, "sparse", name)

    def dense(self, name: str) -> dict[str, NDArray[np.float32]]:
        """Return each param of a dense table by name, in its shape."""
        return dict(_named(self._dense, "dense", name))

    def updated(self, folder: str) -> Snapshot:
        """Return the snapshot of a later export or save. Of delta exports on this one, only the deltas are read."""
        chain = read_chain(folder, since=self.manifest.id if self.manifest.values_only else None)
        return Snapshot(chain, self if chain[0].manifest.base else None, holding=self._holding)


def _read_rows(chain: Sequence[SavedFolder], name: str, earlier: Snapshot | None, holding: Holding) -> LayeredRows:
    verify_values(chain, name)
    saved = chain[-1].manifest.sparse_tables[name]
    if earlier is None or not all(save.manifest.sparse_tables[name].incremental for save in reversed(chain)):
        size = sum(saved.rows_by_shard) // holding.shards
        return LayeredRows(
            [new_layer(saved.description.dim, size, served_rows(chain, name, holding), holding.new_stem())]
        )
    rows = earlier.rows(name)
    for delta in chain:
        rows = rows.with_changes(_changes(delta, name, holding), holding.new_stem)
    return rows


def _changes(delta: SavedFolder, name: str, holding: Holding) -> SparsePartition:
    """Return what a delta export changes in a table, with a row of zeros for each key that it deletes."""
    dim = delta.manifest.sparse_tables[name].description.dim
    (sources,) = shard_files_of([delta], name, "rows")

    def groups() -> Iterator[tuple[NDArray[np.uint64], NDArray[np.float32]]]:
        for source in sources:
            for keys in source.keys(source.saved.deleted, holding.buckets):
                yield keys, np.zeros((len(keys), dim), np.float32)
        yield from served_rows([delta], name, holding)

    size = sum(file.rows for source in sources for file in source.saved.files) // holding.shards
    return new_layer(dim, size, groups(), holding.new_stem())


class Served:
    """Saved tables for inference, which can move on to a later save.

    Any number of threads may use it, and each call sees one save. An unknown table's name raises InputError.
    """

    def __init__(self, folder: str) -> None:
        self._snapshot = Snapshot(read_chain(folder))
        self._updating = ProcessLock()

    @property
    def manifest(self) -> Manifest:
        return self._snapshot.manifest

    def pull(self, name: str, keys: NDArray[np.uint64]) -> NDArray[np.float32]:
        """Return the keys' values, [len(keys), dim]; zeros for a key that the table lacks."""
        return self._snapshot.pull(name, keys)

    def size(self, name: str) -> int:
        """Return how many keys a sparse table has."""
        return self._snapshot.size(name)

    def dense(self, name: str) -> dict[str, NDArray[np.float32]]:
        """Return each param of a dense table by name, in its shape."""
        return self._snapshot.dense(name)

    def partition(self, name: str) -> SparsePartition:
        """Return the rows of a table that has not been updated. A caller that changes them must be the only user."""
        (base,) = self._snapshot.rows(name).layers
        return base

    def update(self, folder: str) -> None:
        """Move on to a later export or save. Of a delta export that follows this one, only the delta is read.

        If it fails, nothing has changed.
        """
        with self._updating.here():
            self._snapshot = self._snapshot.updated(folder)


def _named(tables: Mapping[str, _Table], kind: str, name: str) -> _Table:
    if name not in tables:
        raise InputError(f"there is no saved {kind} table {name!r}, only {', '.join(map(repr, tables)) or 'others'}")
    return tables[name]


def open_served(folder: str) -> Served:
    """Open a save or an export: the averaged and caught-up values alone, in this process's own memory.

    Raises InputError if a file is missing or damaged.
    """
    return Served(folder)
