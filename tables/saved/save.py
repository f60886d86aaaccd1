"""Saving: every shard writes its own files, and the manifest makes them count."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...protos.errors import InputError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ..files.chain import SavedFolder, read_chain, shard_files_of
from ..files.columns import column_name
from ..files.dense_files import APPLY, write_dense
from ..files.manifest import MANIFEST, Base, Manifest, SavedTable, write_manifest
from ..files.stores import SaveRequest
from ..filesystem.path import StoragePath
from ..filesystem.retries import best_effort, retry
from ..service.clients import DenseClient, SparseClient
from ..storage.dense import dense_optimizer
from ..storage.sparse import store_optimizers
from ..storage.store import TableClock
from .shard_io import ShardIO

_SAVE_FILE = re.compile(r"(sparse|dense|begun)-[\w-]*?(?P<id>[0-9a-f]{16})(\.parquet|\.draft)?")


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
    target = StoragePath(folder)
    chain = read_chain(base) if base else []
    manifest = Manifest(extra=json.loads(json.dumps(dict(extra))))
    if any(save.folder.path == target.path for save in chain):
        raise InputError(f"{target} cannot hold both a save and the changes since it: name another folder")
    if chain:
        manifest.base = Base(target.relative_path_to(chain[-1].folder), chain[-1].manifest.id)
    target.create()
    marker = f"begun-{manifest.id}"
    ios: list[ShardIO] = []
    try:
        target.write_atomic(marker, b"")
        needed = [(target, marker), *((save.folder, MANIFEST) for save in chain)]
        for number, table in enumerate(tables):
            if isinstance(table, DenseTableProto):
                name = f"dense-{number}-{manifest.id}.parquet"
                manifest.dense_tables[table.name] = _save_dense(target, name, dense, table.name)
            else:
                by_store = {store: ShardIO(sparse, table.name, store, needed) for store in store_optimizers(table)}
                name_pattern = f"sparse-{number}-{{}}-{manifest.id}.parquet"
                described = sparse.describe(table.name)
                manifest.sparse_tables[table.name] = _save_sparse(target, name_pattern, by_store, described, chain)
                ios += by_store.values()
        if not any(table.incremental for table in manifest.sparse_tables.values()):
            manifest.base = None
        write_manifest(target, manifest)
    except BaseException:
        with best_effort():  # the manifest may be there despite the error, and its files must then stay
            if not target.has_file(MANIFEST) or manifest.id.encode() not in target.read(MANIFEST):
                target.delete([name for name in target.names() if _save_of(name) == manifest.id])
        raise
    with best_effort():
        target.delete([marker, *(name for name in target.names() if _save_of(name) not in (None, manifest.id))])
    for io in ios:
        io.end_save(manifest.id)


def _save_of(file_name: str) -> str | None:
    """Return the id of the save that wrote a file, or None for any other file."""
    match = _SAVE_FILE.fullmatch(file_name)
    return match["id"] if match else None


def _save_dense(target: StoragePath, file_name: str, client: DenseClient, name: str) -> SavedTable:
    """Fetch a dense table from its shards, and write it as one file."""
    state = client.state(name)
    table = client.describe(name)
    columns = {column_name(kind): cells for kind, cells in state.buffers.items()}
    columns |= {column_name(kind, by_block=True): cells for kind, cells in state.block_buffers.items()}
    if dense_optimizer(table).code.derived:
        columns[APPLY] = client.pull(name, served=True)
    return retry(lambda: write_dense(target, file_name, table, columns, TableClock(state.clock, *state.at)))


def _save_sparse(
    target: StoragePath, name_pattern: str, ios: dict[str, ShardIO], table: SparseTableProto, chain: list[SavedFolder]
) -> SavedTable:
    """Have the shards write a sparse table: only its changes, if they all know them since the `chain`'s end."""
    before = chain[-1].manifest.sparse_tables.get(table.name) if chain else None
    base = int(chain[-1].manifest.id, 16) if before and before.description == table else 0
    if base and any(store.last_save() != base for io in ios.values() for store in io.stores):
        base = 0
    stores = {}
    for store, io in ios.items():
        layers = shard_files_of(chain, table.name, store) if base else []
        stores[store] = io.save(SaveRequest(table, store, target, name_pattern, base, layers))
    return SavedTable(table, stores, bool(base), store_optimizers(table)["rows"].code.derived)
