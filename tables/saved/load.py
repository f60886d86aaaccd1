"""Loading, on any number of shards. No table is changed until every file has been verified."""

from collections.abc import Collection

import numpy as np

from ...protos.errors import InputError
from ...protos.table_pb2 import DenseTableProto
from ..files.chain import SavedFolder, read_chain, shard_files_of
from ..files.columns import column_slices
from ..files.convert import converted
from ..files.dense_files import joined, read_dense
from ..files.manifest import Manifest
from ..files.stores import LoadRequest
from ..optim.optimizer import stamp, stamp_column
from ..service.clients import DenseClient, SparseClient
from ..storage.dense import DenseState, dense_optimizer
from ..storage.sparse import store_optimizers
from .shard_io import ShardIO, in_threads


def load_tables(
    folder: str, sparse: SparseClient, dense: DenseClient, *, only: Collection[str] | None = None, served: bool = False
) -> Manifest:
    """Create the saved tables, or replace the contents of those that exist, which keep their own descriptions.

    Returns the manifest. `only` names the tables to load. With `served`, sparse rows get the values that a test would
    see. Nobody may be using the tables meanwhile. Raises InputError, before any table is changed, if a file is missing
    or damaged, or if a table that exists has another shape.
    """
    chain = read_chain(folder)
    source, manifest = chain[-1]
    names = {*manifest.sparse_tables, *manifest.dense_tables}
    if unknown := sorted(set(only or ()) - names):
        raise InputError(f"{source} holds no table {unknown[0]!r}, only {', '.join(map(repr, sorted(names)))}")
    wanted = names if only is None else only
    loads: list[_SparseLoad | _DenseLoad] = []
    loads += [_SparseLoad(chain, sparse, name, served) for name in manifest.sparse_tables if name in wanted]
    loads += [_DenseLoad(chain[-1], dense, name) for name in manifest.dense_tables if name in wanted]
    for load in loads:
        load.apply()
    return manifest


class _SparseLoad:
    """The load of one sparse table. Creating it checks everything, and only `apply` changes the table."""

    def __init__(self, chain: list[SavedFolder], client: SparseClient, name: str, served: bool) -> None:
        folder, self._manifest = chain[-1]
        self._served = served
        self._client = client
        self._saved = self._manifest.sparse_tables[name]
        old = self._saved.description
        existing = client.describe(name)
        self._table = existing or old
        self._is_new = existing is None
        for field in "dim", "counters":
            saved = getattr(old, field)
            current = getattr(self._table, field)
            if saved != current:
                raise InputError(f"sparse table {name!r} has {field} {current}, but was saved in {folder} with {saved}")
        store_optimizers(old)  # checks the saved description
        self._layers = {store: shard_files_of(chain, name, store) for store in store_optimizers(self._table)}
        sources = [source for layers in self._layers.values() for layer in layers for source in layer]
        self._files = [(source.folder, source.saved.rows.name) for source in sources if source.shard == 0]
        if self._is_new:
            in_threads(lambda number: sources[number].verify(), len(sources))
        else:
            ShardIO(client, name, "rows", self._files).verify(sources)

    def apply(self) -> None:
        if self._is_new:
            self._client.create(self._table)
        for store, layers in self._layers.items():
            io = ShardIO(self._client, self._table.name, store, self._files)
            values_only = self._manifest.values_only
            whole = io.load(LoadRequest(self._table, store, self._saved, layers, values_only, self._served))
            if whole and self._table == self._saved.description and not (values_only or self._served):
                io.end_save(self._manifest.id)


class _DenseLoad:
    """The load of one dense table. Creating it reads and converts the state, and only `apply` changes the table."""

    def __init__(self, save: SavedFolder, client: DenseClient, name: str) -> None:
        saved = save.manifest.dense_tables[name]
        self._client = client
        self._table = client.describe(name) or saved.description
        shapes = _shapes(self._table)
        saved_shapes = _shapes(saved.description)
        if shapes != saved_shapes:
            param = min(key for key in shapes | saved_shapes if shapes.get(key) != saved_shapes.get(key))
            raise InputError(
                f"dense table {name!r}: param {param!r} has shape {shapes.get(param)}, "
                f"but was saved in {save.folder} with {saved_shapes.get(param)}"
            )
        by_name = dict(zip(saved_shapes, read_dense(save.folder, saved), strict=True))
        params = [by_name[param] for param in shapes]
        old = dense_optimizer(DenseTableProto(name=name, updater=saved.description.updater, param=self._table.param))
        new = dense_optimizer(self._table)
        clocks = saved.clocks(0, 1)
        cells = np.zeros((1, old.cells), np.float32)
        stamp_column(cells)[:] = stamp(clocks.clock)
        for column, at in column_slices(old).items():
            if all(column in param for param in params):
                cells[0, at] = joined([param[column] for param in params])
        (row,) = converted(cells, old, new, clocks, values_only=save.manifest.values_only)
        self._state = DenseState.of(row, new, clocks.clock, clocks.at)

    def apply(self) -> None:
        self._client.create(self._table)
        self._client.restore(self._table.name, self._state)


def _shapes(table: DenseTableProto) -> dict[str, list[int]]:
    return {param.name: list(param.shape) for param in table.param}
