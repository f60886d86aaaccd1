"""Loading, on any number of shards. No table is changed until every file has been verified."""

from collections.abc import Collection

import numpy as np

from ...protos.errors import InputError
from ...protos.table_pb2 import DenseTableProto
from ..files.chain import SavedFolder, read_chain, shard_files_of
from ..files.columns import places_of
from ..files.convert import converted
from ..files.dense_files import joined, read_dense
from ..files.manifest import Manifest
from ..files.stores import LoadRequest
from ..optim.optimizer import stamp
from ..service.clients import DenseClient, SparseClient
from ..storage.dense import DenseState, dense_optimizer
from ..storage.sparse import store_optimizers
from .shard_io import ShardIO, in_threads


def load_tables(
    folder: str, sparse: SparseClient, dense: DenseClient, *, only: Collection[str] | None = None
) -> Manifest:
    """Create the saved tables, or replace the contents of those that exist, which keep their own descriptions.

    Nobody may be using the tables meanwhile.
    """
    chain = read_chain(folder)
    place, manifest = chain[-1]
    names = {*manifest.sparse_tables, *manifest.dense_tables}
    if unknown := sorted(set(only or ()) - names):
        raise InputError(f"{place} holds no table {unknown[0]!r}, only {', '.join(map(repr, sorted(names)))}")
    wanted = names if only is None else only
    loads: list[_SparseLoad | _DenseLoad] = []
    loads += [_SparseLoad(chain, sparse, name) for name in manifest.sparse_tables if name in wanted]
    loads += [_DenseLoad(chain[-1], dense, name) for name in manifest.dense_tables if name in wanted]
    for load in loads:
        load.apply()
    return manifest


class _SparseLoad:
    def __init__(self, chain: list[SavedFolder], client: SparseClient, name: str) -> None:
        place, self._manifest = chain[-1]
        self._client = client
        self._saved = self._manifest.sparse_tables[name]
        old = self._saved.description
        existing = client.describe(name)
        self._table = existing or old
        self._is_new = existing is None
        for field in "dim", "counters":
            if (saved := getattr(old, field)) != (own := getattr(self._table, field)):
                raise InputError(f"sparse table {name!r} has {field} {own}, but was saved in {place} with {saved}")
        store_optimizers(old)
        self._layers = {store: shard_files_of(chain, name, store) for store in store_optimizers(self._table)}
        sources = [source for layers in self._layers.values() for layer in layers for source in layer]
        self._files = [(source.place, source.saved.rows.name) for source in sources if source.shard == 0]
        if self._is_new:
            in_threads(lambda number: sources[number].verify(), len(sources))
        else:
            ShardIO(client, name, "rows", self._files).verify(sources)

    def apply(self) -> None:
        if self._is_new:
            self._client.create(self._table)
        for store, layers in self._layers.items():
            io = ShardIO(self._client, self._table.name, store, self._files)
            whole = io.load(LoadRequest(self._table, store, self._saved, layers, self._manifest.values_only))
            if whole and self._table == self._saved.description and not self._manifest.values_only:
                io.end_save(self._manifest.id)


class _DenseLoad:
    def __init__(self, link: SavedFolder, client: DenseClient, name: str) -> None:
        saved = link.manifest.dense_tables[name]
        self._client = client
        self._table = client.describe(name) or saved.description
        if (own := _shapes(self._table)) != (theirs := _shapes(saved.description)):
            param = min(key for key in own | theirs if own.get(key) != theirs.get(key))
            raise InputError(
                f"dense table {name!r}: param {param!r} has shape {own.get(param)}, "
                f"but was saved in {link.place} with {theirs.get(param)}"
            )
        by_name = dict(zip(theirs, read_dense(link.place, saved), strict=True))
        params = [by_name[param] for param in own]
        old = dense_optimizer(DenseTableProto(name=name, updater=saved.description.updater, param=self._table.param))
        new = dense_optimizer(self._table)
        clocks = saved.clocks(0, 1)
        cells = np.zeros((1, old.cells), np.float32)
        cells.view(np.uint32)[0, -1] = stamp(clocks.clock)
        for column, at in places_of(old).items():
            if all(column in param for param in params):
                cells[0, at] = joined([param[column] for param in params])
        (row,) = converted(cells, old, new, clocks, values_only=link.manifest.values_only)
        self._state = DenseState.of(row, new, clocks.clock, clocks.at)

    def apply(self) -> None:
        self._client.create(self._table)
        self._client.restore(self._table.name, self._state)


def _shapes(table: DenseTableProto) -> dict[str, list[int]]:
    return {param.name: list(param.shape) for param in table.param}
