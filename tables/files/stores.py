"""Writing one store's rows to files, and reading them back. This runs on the shard, or for it in the caller."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...protos.table_pb2 import SparseTableProto
from ..filesystem.path import SavedFile, StoragePath
from ..filesystem.retries import retry
from ..kernels.buckets import BucketMap, Buckets
from ..kernels.hashing import BUCKETS
from ..optim.optimizer import Optimizer, idle_since
from ..storage.ages import AGES_SAMPLED, KEPT_WHEN_FULL, age_ranks, last_rank_kept
from ..storage.index import SEGMENTS
from ..storage.sparse import store_optimizers
from ..storage.store import RowStore
from .chain import ShardFiles
from .columns import KEY, STAMP, batch_of, batch_of_cells, cells_in, keys_in, row_schema, rows_in_a_group, stamps_in
from .convert import converted
from .manifest import SavedStore, SavedTable

T = TypeVar("T")


class SaveRequest(NamedTuple):
    """Asks a shard to write one store of a table."""

    table: SparseTableProto
    store: str  # "rows", or "waiting" for the counts of admission
    folder: StoragePath
    name_pattern: str  # of the files, with {} for what each holds
    base: int  # the id of the save that this builds on, or 0
    layers: list[list[ShardFiles]]  # that save's files, oldest folder first


class LoadRequest(NamedTuple):
    """Asks a shard to replace one store of `table` by its share of the `saved` one, whose files are `layers`."""

    table: SparseTableProto
    store: str
    saved: SavedTable
    layers: list[list[ShardFiles]]
    values_only: bool
    served: bool = False  # training goes on from the averaged values, as the model was used


def save_store(store: RowStore, shard: int, buckets: BucketMap, request: SaveRequest) -> SavedStore:
    """Write the rows, or those that have changed or gone since the base. Storage errors that may pass are retried."""
    return retry(lambda: _save_once(store, shard, buckets, request))


def _save_once(store: RowStore, shard: int, buckets: BucketMap, request: SaveRequest) -> SavedStore:
    table, store_name, folder, name_pattern, base, layers = request
    # On a retry, after a restart or a storage error, the dirty bits are gone, so every row is written.
    last_save, has_removed = store.begin_save()
    tracked = bool(base) and last_save == base
    deleted = None
    if has_removed or not tracked:
        gone = _gone_since(store, buckets.of(shard), layers)
        if len(gone):
            deleted = write_keys(folder, name_pattern.format(f"{store_name}-deleted-{shard}"), gone)
    optimizer = store_optimizers(table)[store_name]
    file_name = name_pattern.format(f"{store_name}-{shard}")
    rows = folder.write_parquet(file_name, row_schema(optimizer), _batches(store, optimizer, tracked))
    own = None if buckets == BucketMap.even(buckets.shards) else tuple(sorted(buckets.of(shard)))
    return SavedStore(store.count() if base else rows.rows, store.clocks(), rows, deleted, own)


def write_keys(folder: StoragePath, name: str, keys: NDArray[np.uint64]) -> SavedFile:
    batch = batch_of(keys, {})
    return folder.write_parquet(name, batch.schema, iter([batch]))


def _batches(store: RowStore, optimizer: Optimizer, changed_only: bool) -> Iterator[pa.RecordBatch]:
    """Yield the store's rows, or only the dirty ones, a row group at a time."""
    size = rows_in_a_group(optimizer.cells)
    keys = np.empty(0, np.uint64)
    for segment in range(SEGMENTS):
        keys = np.concatenate([keys, store.keys_of(segment, changed_only)])
        fewest = size if segment < SEGMENTS - 1 else 1  # only the last batch may be short
        while len(keys) >= fewest:
            yield batch_of_cells(*store.read_for_save(keys[:size]), optimizer)
            keys = keys[size:]


def _gone_since(store: RowStore, own: Buckets, layers: list[list[ShardFiles]]) -> NDArray[np.uint64]:
    """Return the keys that earlier saves hold and the store does not, so that no list of evicted keys is kept."""
    gone = np.empty(0, np.uint64)
    for layer in layers:
        deleted = [keys for source in layer for keys in source.keys(source.saved.deleted, own)]
        lacking = [store.missing(keys) for source in layer for keys in source.keys(source.saved.rows, own)]
        gone = np.concatenate([gone[~np.isin(gone, np.concatenate([gone[:0], *deleted]))], *lacking])
    return np.unique(gone)


def load_store(
    store: RowStore,
    shard: int,
    buckets: BucketMap,
    request: LoadRequest,
    after_group: Callable[[], None] = lambda: None,
) -> bool:
    """Replace the store's rows by those of its shard in a save, a group at a time. Returns whether all had room."""
    table, store_name, saved, layers, values_only, served = request
    own = buckets.of(shard)
    if same := [source for source in layers[-1] if source.buckets == own]:
        clocks = saved.clocks(same[0].shard, same[0].shards)
        keys = same[0].saved.keys
    else:
        clocks = saved.clocks(0, 1)
        keys = sum(source.saved.keys for source in layers[-1]) * len(own) // BUCKETS
    capacity = store.reset_for_load(clocks, keys)
    last_kept = None
    if capacity is not None and keys > capacity:
        last_kept = _last_rank_kept(layers, own, clocks.clock, int(KEPT_WHEN_FULL * capacity))
    old = store_optimizers(saved.description).get(store_name)
    new = store_optimizers(table).get(store_name)
    if old is None or new is None:
        return True

    def decoded(layer: list[ShardFiles]) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.float32]]]:
        for source in layer:
            for group in source.read(source.saved.rows, own):
                if last_kept is not None:
                    group = group.filter(_ranks_in(group, clocks.clock) <= last_kept)
                cells = cells_in(group, old, clocks.clock)
                yield keys_in(group), converted(cells, old, new, clocks, values_only=values_only, served=served)

    for layer in layers:
        for source in layer:
            for deleted in source.keys(source.saved.deleted, own):
                store.remove(deleted)
        for rows in _one_ahead(decoded(layer)):
            store.restore(*rows)
            after_group()
    return last_kept is None


def _ranks_in(group: pa.Table, clock: int) -> NDArray[np.uint64]:
    return age_ranks(keys_in(group), idle_since(stamps_in(group, clock), clock))


def _last_rank_kept(layers: list[list[ShardFiles]], own: Buckets, clock: int, kept: int) -> np.uint64:
    """Return the age rank at which to cut, so that a save's most recently used rows fit a smaller budget."""
    sources = [source for layer in layers for source in layer]
    stride = 1 + sum(source.saved.rows.rows for source in sources) * len(own) // (BUCKETS * AGES_SAMPLED)
    samples = []
    count = 0
    for source in sources:
        for group in source.read(source.saved.rows, own, [KEY, STAMP]):
            samples.append(_ranks_in(group, clock)[::stride].copy())
            count += len(group)
    return last_rank_kept(samples, kept, max(count, kept, 1))


def _one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield the items, while another thread makes the next. No item may be None."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
