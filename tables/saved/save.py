"""Saving: every shard writes its own files, and the manifest makes them count."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ..files.chain import SavedFolder, ShardFiles, read_chain, shard_files_of
from ..files.columns import batch_of, batch_of_cells, column_name, rows_in_a_group
from ..files.dense_files import APPLY, write_dense
from ..files.manifest import MANIFEST, Base, Manifest, SavedStore, SavedTable, write_manifest
from ..filesystem.path import SavedFile, StoragePath
from ..filesystem.retries import best_effort, retry
from ..optim.optimizer import Optimizer
from ..service.clients import DenseClient, SparseClient
from ..storage.dense import dense_optimizer
from ..storage.index import PARTS
from ..storage.sparse import store_optimizers
from ..storage.store import RowStore, TableClock
from .shard_io import ShardIO

_OF_A_SAVE = re.compile(r"(sparse|dense|begun)-[\w-]*?(?P<id>[0-9a-f]{16})(\.parquet|\.draft)?")


def save_tables(
    folder: str,
    sparse: SparseClient,
    dense: DenseClient,
    tables: Sequence[SparseTableProto | DenseTableProto],
    *,
    extra: Mapping[str, Any] = {},
    base: str | None = None,
) -> None:
    """Save tables, and the JSON `extra`. A save that is already in the folder stays whole until this one is.

    With `base`, the folder that these tables were last saved to or loaded from, only the sparse rows that have been
    changed or deleted since are written. A table whose changes since then are not known is written in full.
    Exact pushes may go on meanwhile, but training in place must pause. Storage errors that may pass are retried.
    """
    place = StoragePath(folder)
    chain = read_chain(base) if base else []
    manifest = Manifest(extra=json.loads(json.dumps(dict(extra))))
    if any(link.place.path == place.path for link in chain):
        raise InputError(f"{place} cannot hold both a save and the changes since it: name another folder")
    if chain:
        manifest.base = Base(place.relative_path_to(chain[-1].place), chain[-1].manifest.id)
    place.create()
    marker = f"begun-{manifest.id}"
    reaches: list[ShardIO] = []
    try:
        place.write_atomic(marker, b"")
        seen = [(place, marker), *((link.place, MANIFEST) for link in chain)]
        for number, table in enumerate(tables):
            if isinstance(table, DenseTableProto):
                name = f"dense-{number}-{manifest.id}.parquet"
                manifest.dense_tables[table.name] = _save_dense(place, name, dense, table.name)
            else:
                own = {store: ShardIO(sparse, table.name, store, seen) for store in store_optimizers(table)}
                names = f"sparse-{number}-{{}}-{manifest.id}.parquet"
                manifest.sparse_tables[table.name] = _save_sparse(place, names, own, sparse.describe(table.name), chain)
                reaches += own.values()
        if not any(table.incremental for table in manifest.sparse_tables.values()):
            manifest.base = None
        write_manifest(place, manifest)
    except BaseException:
        with best_effort():  # the manifest may be there despite the error, and its files must then stay
            if not place.has_file(MANIFEST) or manifest.id.encode() not in place.read(MANIFEST):
                place.delete([name for name in place.names() if _save_of(name) == manifest.id])
        raise
    with best_effort():
        place.delete([marker, *(name for name in place.names() if _save_of(name) not in (None, manifest.id))])
    for reach in reaches:
        reach.call("end_save", int(manifest.id, 16))


def _save_of(file_name: str) -> str | None:
    match = _OF_A_SAVE.fullmatch(file_name)
    return match["id"] if match else None


def _save_dense(place: StoragePath, file_name: str, client: DenseClient, name: str) -> SavedTable:
    state = client.state(name)
    table = client.describe(name)
    columns = {column_name(kind): cells for kind, cells in state.buffers.items()}
    columns |= {column_name(kind, by_block=True): cells for kind, cells in state.block_buffers.items()}
    if dense_optimizer(table).code.derived:
        columns[APPLY] = client.exchange(pulls=[name], served=True).values()[name]
    return retry(lambda: write_dense(place, file_name, table, columns, TableClock(state.clock, *state.at)))


def _save_sparse(
    place: StoragePath, names: str, reaches: dict[str, ShardIO], table: SparseTableProto, chain: list[SavedFolder]
) -> SavedTable:
    before = chain[-1].manifest.sparse_tables.get(table.name) if chain else None
    base = int(chain[-1].manifest.id, 16) if before and before.description == table else 0
    if base and any(save != base for reach in reaches.values() for save in reach.call("last_save")):
        base = 0
    stores = {
        store: reach.run(
            _write_store, place, names, table, store, base, shard_files_of(chain, table.name, store) if base else []
        )
        for store, reach in reaches.items()
    }
    return SavedTable(table, stores, bool(base), store_optimizers(table)["rows"].code.derived)


def _write_store(*arguments: Any) -> SavedStore:
    return retry(lambda: _write_store_once(*arguments))


def _write_store_once(
    store: RowStore,
    shard: int,
    shards: int,
    place: StoragePath,
    names: str,
    table: SparseTableProto,
    kind: str,
    base: int,
    layers: list[list[ShardFiles]],
) -> SavedStore:
    # On a retry, after a restart or a storage error, the marks are gone: all the rows stand for those that changed.
    last_save, has_removed = store.begin_save()
    tracked = bool(base) and last_save == base
    deleted = None
    if (has_removed or not tracked) and len(gone := _gone_since(store, shard, shards, layers)):
        deleted = write_keys(place, names.format(f"{kind}-deleted-{shard}"), gone)
    optimizer = store_optimizers(table)[kind]
    schema = batch_of_cells(np.empty(0, np.uint64), np.empty((0, optimizer.cells), np.float32), optimizer).schema
    rows = place.write_parquet(names.format(f"{kind}-{shard}"), schema, _batches(store, optimizer, tracked))
    return SavedStore(store.count() if base else rows.rows, store.clocks(), rows, deleted)


def write_keys(place: StoragePath, name: str, keys: NDArray[np.uint64]) -> SavedFile:
    batch = batch_of(keys, {})
    return place.write_parquet(name, batch.schema, iter([batch]))


def _batches(store: RowStore, optimizer: Optimizer, changed_only: bool) -> Iterator[pa.RecordBatch]:
    size = rows_in_a_group(optimizer.cells)
    keys = np.empty(0, np.uint64)
    for part in range(PARTS):
        keys = np.concatenate([keys, store.keys_of(part, changed_only)])
        while len(keys) >= (size if part < PARTS - 1 else 1):
            yield batch_of_cells(*store.take(keys[:size]), optimizer)
            keys = keys[size:]


def _gone_since(store: RowStore, shard: int, shards: int, layers: list[list[ShardFiles]]) -> NDArray[np.uint64]:
    """The keys that earlier saves hold and the store does not. So a table keeps no list of what it has evicted."""
    gone = np.empty(0, np.uint64)
    for layer in layers:
        deleted = [keys for source in layer for keys in source.keys(source.saved.deleted, shard, shards)]
        lacking = [store.lacks(keys) for source in layer for keys in source.keys(source.saved.rows, shard, shards)]
        gone = np.concatenate([gone[~np.isin(gone, np.concatenate([gone[:0], *deleted]))], *lacking])
    return np.unique(gone)
