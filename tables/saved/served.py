"""The values of saved tables in one process, with no shards."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.table_pb2 import SparseTableProto
from ..index import KeyIndex
from ..sparse import SparsePart, sparse_optimizer
from ..store import Clocks
from ..updater import updater_for
from .chain import Link, read_chain, sources_of
from .columns import KEY, VALUE, cells_in, keys_in, matrix_in
from .dense_files import read_served_dense
from .manifest import read_manifest
from .place import Place


def verify_values(chain: Sequence[Link], name: str) -> None:
    for layer in sources_of(chain, name, "rows"):
        for source in layer:
            source.verify()


def served_rows(chain: Sequence[Link], name: str) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.float32]]]:
    """Each key of a sparse table once, with the values to test and predict with, some at a time."""
    saved, layers = chain[-1].manifest.sparse_tables[name], sources_of(chain, name, "rows")
    optimizer = sparse_optimizer(saved.description) if saved.derived else None
    settled = KeyIndex(None)  # the keys on which a later save has had its say

    def settle(keys: NDArray[np.uint64]) -> None:
        keys = keys[settled.find(keys) < 0]
        settled.insert(keys, np.zeros(len(keys), np.int64))

    for layer in reversed(layers):
        for source in layer:
            clocks = saved.clocks(source.shard, source.shards)
            for group in source.read(source.saved.rows, 0, 1, None if optimizer else [KEY, VALUE]):
                keys, values = keys_in(group), matrix_in(group, VALUE)
                if optimizer:
                    cells = cells_in(group, optimizer, clocks.clock)
                    values = optimizer.values_of(cells, clocks.clock, clocks.at, served=True)
                if layer is not layers[-1]:
                    standing = settled.find(keys) < 0
                    keys, values = keys[standing], values[standing]
                if layer is not layers[0]:
                    settle(keys)
                yield keys, values
        if layer is not layers[0]:
            for source in layer:
                for keys in source.keys(source.saved.deleted):
                    settle(keys)


class Served:
    """Threads may pull while one updates: each row is then its old or its new self."""

    def __init__(self, folder: str) -> None:
        self._parts: dict[str, SparsePart] = {}
        self._take(read_chain(folder))

    def pull(self, name: str, keys: NDArray[np.uint64]) -> NDArray[np.float32]:
        """A row for each key; zeros for one that the table lacks."""
        return self.part(name).pull(keys, create=False)

    def size(self, name: str) -> int:
        return self.part(name).count()

    def dense(self, name: str) -> dict[str, NDArray[np.float32]]:
        """Each param by name, in its shape."""
        return dict(_named(self._dense, "dense", name))

    def part(self, name: str) -> SparsePart:
        return _named(self._parts, "sparse", name)  # type: ignore[no-any-return]

    def update(self, folder: str) -> None:
        """Move on to a later export or save. Of a delta export that follows this one, only the delta is read."""
        manifest = read_manifest(folder)
        if manifest.values_only and manifest.base and manifest.base.id == self.manifest.id:
            self._take([Link(Place(folder), manifest)])
        else:
            self._take(read_chain(folder))

    def _take(self, chain: list[Link]) -> None:
        """A chain that begins with an increment goes on top of the present rows."""
        place, manifest = chain[-1]
        for name in manifest.sparse_tables:
            verify_values(chain, name)
        dense = {
            name: {
                param.name: values.reshape(tuple(param.shape)).copy()
                for param, values in zip(saved.description.param, read_served_dense(place, saved), strict=True)
            }
            for name, saved in manifest.dense_tables.items()
        }
        parts = {}
        for name, saved in manifest.sparse_tables.items():
            if chain[0].manifest.base and saved.incremental:
                part = self._parts[name]
                for source in sources_of(chain, name, "rows")[0]:
                    for keys in source.keys(source.saved.deleted):
                        part.remove(keys)
            else:
                plain = SparseTableProto(
                    dim=saved.description.dim, updater=updater_for("sgd"), init={"type": "kConstant"}
                )
                part = SparsePart(None, plain)
                part.start_over(Clocks(), sum(saved.rows_by_shard))
            for keys, values in served_rows(chain, name):
                cells = np.zeros((len(keys), part.rows.optimizer.cells), np.float32)
                cells[:, :-1] = values
                part.restore(keys, cells)
            parts[name] = part
        self._parts, self._dense, self.manifest = parts, dense, manifest


def _named(tables: dict[str, Any], kind: str, name: str) -> Any:
    if name not in tables:
        raise InputError(f"there is no saved {kind} table {name!r}, only {', '.join(map(repr, tables)) or 'others'}")
    return tables[name]


def open_served(folder: str) -> Served:
    """Open a save or an export: the averaged and caught-up values alone, in this process's own memory."""
    return Served(folder)
