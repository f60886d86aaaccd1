"""Exports: the values alone, made from a saved folder without any shard."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...protos.counters import COUNTERS
from ...protos.errors import InputError
from ..files.chain import SavedFolder, read_chain
from ..files.columns import VALUE, batch_of
from ..files.dense_files import joined, read_served_dense, write_dense
from ..files.manifest import Base, Manifest, SavedStore, SavedTable, write_manifest
from ..files.stores import write_keys
from ..filesystem.path import StoragePath
from ..filesystem.retries import retry
from ..storage.eviction import scores
from ..storage.index import SEGMENTS
from ..storage.sparse import SparsePartition
from .inference import open_served, served_rows, verify_values
from .new_folder import writing_new_folder

_Rows = Iterator[tuple[NDArray[np.uint64], NDArray[np.float32]]]


def export_tables(
    folder: str,
    out: str,
    *,
    prune: float | None = None,
    min_score: float | None = None,
    base: str | None = None,
    extra: Mapping[str, Any] | None = None,
) -> Manifest:
    """Write the values that `open_served(folder)` would give to the new folder `out`, and return its manifest.

    `prune` leaves out the rows with no weight further from zero than that, and `min_score` those of tables with
    counters whose score is lower. With `base`, an earlier export, only what differs from it is written.
    `extra` replaces the save's own. After a failure or a kill, the same `out` can be used again.

    Raises InputError if the save is damaged, or if `out` already holds one.
    """
    chain = read_chain(folder)
    target = StoragePath(out)
    source, saved = chain[-1]
    if prune is not None and not prune >= 0:
        raise InputError(f"prune must be 0 or more, not {prune}")
    if min_score is not None and not any(table.counters for table in saved.sparse):
        raise InputError(f"min_score needs a table that counts shows and clicks, and {source} has none")
    with writing_new_folder(target):
        for name in saved.sparse_tables:
            verify_values(chain, name)
        manifest = retry(lambda: _write_files(chain, target, prune, min_score, base))
        manifest.extra = dict(saved.extra if extra is None else extra)
        write_manifest(target, manifest)
    return manifest


def _write_files(
    chain: list[SavedFolder], target: StoragePath, prune: float | None, min_score: float | None, base: str | None
) -> Manifest:
    """Write the tables' files, and return the manifest that describes them."""
    source, saved = chain[-1]
    manifest = Manifest(values_only=True)
    previous = open_served(base) if base else None
    if base and previous:
        if not previous.manifest.values_only:
            raise InputError(f"{StoragePath(base)} is a checkpoint: a delta export builds on an earlier export")
        manifest.base = Base(target.relative_path_to(StoragePath(base)), previous.manifest.id)
    previous_dims = {table.name: table.dim for table in previous.manifest.sparse} if previous else {}
    dense = {name: {VALUE: joined(read_served_dense(source, table))} for name, table in saved.dense_tables.items()}
    for number, (name, table) in enumerate(saved.sparse_tables.items()):
        comparable = previous_dims.get(name) == table.description.dim
        before = previous.partition(name) if previous and comparable else None
        rows = _kept(chain, name, prune, min_score)
        manifest.sparse_tables[name] = _write_sparse(target, number, table, rows, before)
    for number, (name, table) in enumerate(saved.dense_tables.items()):
        file_name = f"dense-{number}.parquet"
        manifest.dense_tables[name] = write_dense(target, file_name, table.description, dense[name], table.clocks(0, 1))
    return manifest


def _kept(chain: list[SavedFolder], name: str, prune: float | None, min_score: float | None) -> _Rows:
    """Yield a table's keys and served values, without the rows that `prune` and `min_score` leave out."""
    table = chain[-1].manifest.sparse_tables[name].description
    first_weight = COUNTERS if table.counters else 0
    for keys, values in served_rows(chain, name):
        kept = np.ones(len(keys), np.bool_)
        if prune is not None:
            kept &= np.abs(values[:, first_weight:]).max(axis=1) > prune
        if min_score is not None and table.counters:
            kept &= scores(values, table.eviction) >= min_score
        yield (keys, values) if kept.all() else (keys[kept], values[kept])


def _write_sparse(
    target: StoragePath, number: int, table: SavedTable, rows: _Rows, before: SparsePartition | None
) -> SavedTable:
    """Write a table's rows, or only how they differ from `before`, an earlier export's, which this empties."""
    counts = []

    def batches() -> Iterator[pa.RecordBatch]:
        for keys, values in rows:
            counts.append(len(keys))
            if before:
                differs = (before.index.find(keys) < 0) | (before.pull(keys, create=False) != values).any(axis=1)
                before.remove(keys)  # what is left of it in the end has been deleted
                keys = keys[differs]
                values = values[differs]
            if len(keys):
                yield batch_of(keys, {VALUE: values})

    empty = batch_of(np.empty(0, np.uint64), {VALUE: np.empty((0, table.description.dim), np.float32)})
    file = target.write_parquet(f"sparse-{number}.parquet", empty.schema, batches())
    deleted = None
    if before and before.count():
        gone = np.concatenate([before.keys_of(segment) for segment in range(SEGMENTS)])
        deleted = write_keys(target, f"deleted-{number}.parquet", gone)
    store = SavedStore(sum(counts), table.clocks(0, 1), file, deleted)
    return SavedTable(table.description, {"rows": [store]}, incremental=before is not None)
