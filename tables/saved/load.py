"""Loading, on any number of shards. No table is changed until every file has been verified."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ..files.chain import SavedFolder, ShardFiles, read_chain, shard_files_of
from ..files.columns import KEY, STAMP, cells_in, keys_in, places_of, stamps_in
from ..files.convert import converted
from ..files.dense_files import joined, read_dense
from ..files.manifest import Manifest, SavedTable
from ..kernels.hashing import BUCKETS, buckets_of
from ..optim.optimizer import idle_since, stamp
from ..service.clients import DenseClient, SparseClient
from ..storage.dense import DenseState, dense_optimizer
from ..storage.sparse import store_optimizers
from ..storage.store import AGES_SAMPLED, KEPT_WHEN_FULL, RowStore, age_ranks, last_rank_kept
from .shard_io import ShardIO, in_threads, one_ahead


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
            ShardIO(client, name, "rows", self._files).run(_verify, sources)

    def apply(self) -> None:
        if self._is_new:
            self._client.create(self._table)
        for store, layers in self._layers.items():
            reach = ShardIO(self._client, self._table.name, store, self._files)
            whole = all(reach.run(_load_store, self._table, store, self._saved, layers, self._manifest.values_only))
            if whole and self._table == self._saved.description and not self._manifest.values_only:
                reach.call("end_save", int(self._manifest.id, 16))


def _verify(_: RowStore, shard: int, shards: int, sources: list[ShardFiles]) -> None:
    for source in sources:
        if source.shard * shards // source.shards == shard:
            source.verify()


def _load_store(
    store: RowStore,
    shard: int,
    shards: int,
    table: SparseTableProto,
    kind: str,
    saved: SavedTable,
    layers: list[list[ShardFiles]],
    values_only: bool,
) -> bool:
    """Return whether every row had room."""
    clocks = saved.clocks(shard, shards)
    counts = [source.saved.keys for source in layers[-1]]
    keys = counts[shard] if len(counts) == shards else sum(counts) * len(buckets_of(shard, shards)) // BUCKETS
    capacity = store.start_over(clocks, keys)
    last_kept = None
    if capacity is not None and keys > capacity:
        last_kept = _last_rank_kept(layers, shard, shards, clocks.clock, int(KEPT_WHEN_FULL * capacity))
    old, new = (store_optimizers(description).get(kind) for description in (saved.description, table))
    if old is None or new is None:
        return True

    def decoded(layer: list[ShardFiles]) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.float32]]]:
        for source in layer:
            for group in source.read(source.saved.rows, shard, shards):
                if last_kept is not None:
                    group = group.filter(_ranks_in(group, clocks.clock) <= last_kept)
                cells = converted(cells_in(group, old, clocks.clock), old, new, clocks, values_only=values_only)
                yield keys_in(group), cells

    for layer in layers:
        for source in layer:
            for deleted in source.keys(source.saved.deleted, shard, shards):
                store.remove(deleted)
        for rows in one_ahead(decoded(layer)):
            store.restore(*rows)
    return last_kept is None


def _ranks_in(group: pa.Table, clock: int) -> NDArray[np.uint64]:
    return age_ranks(keys_in(group), idle_since(stamps_in(group, clock), clock))


def _last_rank_kept(layers: list[list[ShardFiles]], shard: int, shards: int, clock: int, kept: int) -> np.uint64:
    """Where to cut so that the most recently used rows of a save fit a smaller budget."""
    sources = [source for layer in layers for source in layer]
    stride = 1 + sum(source.saved.rows.rows for source in sources) // (shards * AGES_SAMPLED)
    samples = []
    count = 0
    for source in sources:
        for group in source.read(source.saved.rows, shard, shards, [KEY, STAMP]):
            samples.append(_ranks_in(group, clock)[::stride].copy())
            count += len(group)
    return last_rank_kept(samples, kept, max(count, kept, 1))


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
