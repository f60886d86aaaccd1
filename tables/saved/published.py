"""A published folder: numbered exports, each whole or a delta on the one before, and a file that names the newest.

A version counts once `LATEST` names it, which is written after all its files.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError, JobError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ..files.chain import read_chain
from ..files.columns import VALUE, batch_of, rows_in_a_group
from ..files.dense_files import write_dense
from ..files.manifest import MANIFEST, Base, Manifest, SavedStore, SavedTable, write_manifest
from ..files.stores import write_keys
from ..filesystem.path import MissingFile, SavedFile, StoragePath
from ..filesystem.retries import retry
from ..storage.store import TableClock
from .inference import served_rows, verify_values

LATEST = "LATEST"

Rows = Iterable[tuple[NDArray[np.uint64], NDArray[np.float32]]]

_VERSION = re.compile(r"\d{9,}")


class SparseVersion(NamedTuple):
    """What one version holds of a sparse table."""

    table: SparseTableProto
    size: int  # of the whole table, in keys
    clocks: TableClock
    rows: Rows  # all of them, or those that have changed
    removed: NDArray[np.uint64] | None = None  # given only in a delta


class PublishedFolder:
    """Finds the versions in a folder and, for its one publisher, writes and prunes them."""

    def __init__(self, folder: str) -> None:
        self.place = StoragePath(folder)

    def latest(self) -> int | None:
        """Return the newest whole version's number, or None if nothing has been published here."""
        try:
            text = self.place.read(LATEST)
        except MissingFile:
            return None
        if not text.strip().isdigit():
            raise InputError(f"{self.place}/{LATEST} is damaged: it should hold the number of a version")
        return int(text)

    def folder_of(self, version: int) -> StoragePath:
        return self.place.join(_name_of(version))

    def versions(self) -> list[int]:
        """List the numbers that have a folder, in order. The last may be unfinished."""
        return sorted(int(name) for name in self.place.names() if _VERSION.fullmatch(name))

    def holds_other_files(self) -> bool:
        return any(not (_VERSION.fullmatch(name) or name.startswith((LATEST, "."))) for name in self.place.names())

    def write(
        self,
        version: int,
        manifest: Manifest,
        sparse: Iterable[SparseVersion],
        dense: Mapping[str, tuple[DenseTableProto, NDArray[np.float32]]],
    ) -> None:
        """Write a version's files, fill its tables into `manifest`, and then make it the latest."""
        try:
            self._write_files(self.folder_of(version), manifest, sparse, dense)
        except (InputError, JobError):
            with suppress(InputError, JobError):  # else each try would fill a full disk again
                self.place.remove(f"{_name_of(version)}/")
            raise
        self.place.write_atomic(LATEST, f"{version}\n".encode())

    @staticmethod
    def _write_files(
        folder: StoragePath,
        manifest: Manifest,
        sparse: Iterable[SparseVersion],
        dense: Mapping[str, tuple[DenseTableProto, NDArray[np.float32]]],
    ) -> None:
        folder.create()
        for number, (table, size, clocks, rows, removed) in enumerate(sparse):
            file = _write_rows(folder, f"sparse-{number}.parquet", table.dim, rows)
            deleted = None
            if removed is not None and len(removed):
                deleted = write_keys(folder, f"deleted-{number}.parquet", np.unique(removed))
            stores = {"rows": [SavedStore(size, clocks, file, deleted)]}
            manifest.sparse_tables[table.name] = SavedTable(table, stores, incremental=removed is not None)
        for number, (name, (described, values)) in enumerate(dense.items()):
            manifest.dense_tables[name] = write_dense(
                folder, f"dense-{number}.parquet", described, {VALUE: values}, TableClock()
            )
        write_manifest(folder, manifest)

    def make_whole(self, version: int) -> None:
        """Turn a delta into a base, by merging it with the versions that it builds on. It needs no shard.

        The version keeps its id and its old files, so later deltas and readers that are under way notice nothing.
        """
        chain = read_chain(self.folder_of(version).address)
        folder, manifest = chain[-1]
        tables = {}
        for number, (name, saved) in enumerate(manifest.sparse_tables.items()):
            verify_values(chain, name)
            file_name = f"whole-{number}.parquet"
            dim = saved.description.dim
            file = retry(lambda: _write_rows(folder, file_name, dim, served_rows(chain, name)))  # noqa: B023
            tables[name] = SavedTable(saved.description, {"rows": [SavedStore(file.rows, saved.clocks(0, 1), file)]})
        write_manifest(folder, replace(manifest, sparse_tables=tables, base=None))

    def prune(self, first_kept: int) -> None:
        """Remove the versions before a base. The newest go first, so that no delta outlasts what it builds on."""
        for version in reversed(self.versions()):
            if version < first_kept:
                self.place.remove(f"{_name_of(version)}/{MANIFEST}")
                self.place.remove(f"{_name_of(version)}/")

    def bases(self) -> list[int]:
        """List the versions that build on no other, in order."""
        found = []
        versions = self.versions()
        while versions:
            last = self.folder_of(versions[-1])
            try:
                found.append(int(read_chain(last.address)[0].folder.path.rpartition("/")[2]))
            except InputError:  # unfinished or damaged
                versions.pop()
            else:
                versions = [version for version in versions if version < found[-1]]
        return found[::-1]


def base_on(version: int, manifest_id: str) -> Base:
    """Return how a delta names the version that it builds on."""
    return Base(f"../{_name_of(version)}", manifest_id)


def _name_of(version: int) -> str:
    return f"{version:09}"


def _write_rows(folder: StoragePath, name: str, dim: int, rows: Rows) -> SavedFile:
    size = rows_in_a_group(dim)
    empty = batch_of(np.empty(0, np.uint64), {VALUE: np.empty((0, dim), np.float32)})
    batches = (
        batch_of(keys[start : start + size], {VALUE: values[start : start + size]})
        for keys, values in rows
        for start in range(0, len(keys), size)
    )
    return folder.write_parquet(name, empty.schema, batches)
