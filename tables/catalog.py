"""The catalog: which tables a Cluster has. It makes the creation of a table atomic among processes.

A creator first builds the whole table on every shard as a draft, which nobody else can see. It then enters the draft
in the catalog, a file on dense shard 0, where the first entry of a name wins. Last, the shards publish the draft under
its name. Everyone who looks a table up repeats that last step, so nobody waits for a creator, and one that dies leaves
either a whole table or a free name. Every step may be repeated.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import secrets
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..protos.errors import InputError, JobError
from ..protos.table_pb2 import DenseTableProto, SparseTableProto
from ..protos.updater_pb2 import PARAMETER_VALUE
from .memory.locks import FileLock
from .memory.mapped_file import OutOfMemory
from .saved import Manifest, load_tables, read_manifest
from .service.clients import Client, DenseClient, SparseClient
from .service.remote import Channel, ShardLocation
from .service.shards import Shard
from .storage.dense import DenseState

Description = SparseTableProto | DenseTableProto


class _Entry(NamedTuple):
    table: Description
    draft_id: str


_Entries = dict[str, _Entry]


def start_catalog(first_dense_shard: Channel) -> None:
    """Write the empty catalog of a new Cluster, so that a missing one always means lost files."""
    first_dense_shard.call("visit", (_write, ({},))).result()


class Catalog:
    """Creates and finds a Cluster's tables. Each method raises JobError if the files that it needs have gone."""

    def __init__(self, sparse: SparseClient, dense: DenseClient) -> None:
        self._sparse = sparse
        self._dense = dense

    def names(self) -> list[str]:
        return sorted(self._entries())

    def find(self, name: str) -> Description | None:
        """Return the description of a table, which is then ready on every shard, or None if there is none."""
        entry = self._entries().get(name)
        if entry is None:
            return None
        self._publish([entry])
        return entry.table

    def tables(self) -> dict[str, Description]:
        """Return every table's description, in the order of the names. They are then ready on every shard."""
        entries = self._entries()
        self._publish(entries.values())
        return {name: entries[name].table for name in sorted(entries)}

    def create(self, table: Description, first_value: NDArray[np.float32] | None = None) -> None:
        """Create a table; a dense one with its flat `first_value`. Raises InputError if the name is taken."""
        created = False
        if table.name not in self._entries():
            draft = _Draft(self._sparse, self._dense, existing=())
            with self._unless_overtaken(draft, [table.name]):
                if isinstance(table, SparseTableProto):
                    draft.sparse.create(table)
                else:
                    assert first_value is not None
                    draft.dense.create(table)
                    draft.dense.restore(table.name, DenseState({PARAMETER_VALUE: first_value}, {}))
                created = bool(self._enter(draft, [table]))
        if not created:
            raise InputError(f"there is already a table {table.name!r}; get it with cluster.table({table.name!r})")

    def load(self, folder: str) -> None:
        """Load a save. A new table appears once it is whole; one that exists has its contents replaced."""
        wanted = _tables_in(read_manifest(folder))
        while wanted:  # once more for the names that others took meanwhile
            existing = self.tables()
            for name in wanted.keys() & existing.keys():
                if type(wanted[name]) is not type(existing[name]):
                    raise InputError(
                        f"table {name!r} is {_kind(existing[name])} here, but {_kind(wanted[name])} in the save; "
                        "load it into another Cluster"
                    )
            new = wanted.keys() - existing.keys()
            draft = _Draft(self._sparse, self._dense, existing.keys())
            with self._unless_overtaken(draft, new):
                loaded = _tables_in(load_tables(folder, draft.sparse, draft.dense, only=wanted.keys()))
                entered = self._enter(draft, [loaded[name] for name in new])
                wanted = {name: loaded[name] for name in new - entered}

    @contextlib.contextmanager
    def _unless_overtaken(self, draft: _Draft, names: Collection[str]) -> Iterator[None]:
        """Clean up after a failure. It is not raised if another creator has won a name, and so removed this draft."""
        try:
            yield
        except BaseException as error:
            if draft.offered:  # it may have been entered, though no answer came
                raise
            with contextlib.suppress(JobError):
                draft.discard(keep=())
            if not isinstance(error, Exception) or self._entries().keys().isdisjoint(names):
                raise

    def _enter(self, draft: _Draft, tables: Sequence[Description]) -> set[str]:
        """Offer drafted tables to the catalog. Returns the names that were free; the other drafts are removed."""
        draft.offered = True
        entries = self._ask(_add, {table.name: _Entry(table, draft.id) for table in tables})
        entered = {name: entry for name, entry in entries.items() if entry.draft_id == draft.id}
        self._publish(entered.values())
        draft.discard(keep=entered.keys())
        return set(entered)

    def _publish(self, entries: Collection[_Entry]) -> None:
        for client in (self._sparse, self._dense):
            description = client.shard_class.description
            drafts = {table.name: draft_id for table, draft_id in entries if isinstance(table, description)}
            if drafts:
                client.send("publish", [drafts] * len(client.links)).replies()

    def _entries(self) -> _Entries:
        return self._ask(_read)

    def _ask(self, function: Any, *arguments: Any) -> _Entries:
        entries: _Entries = self._dense.links[0].call("visit", (function, arguments)).result()
        return entries


def _tables_in(manifest: Manifest) -> dict[str, Description]:
    tables: list[Description] = [*manifest.sparse, *manifest.dense]
    return {table.name: table for table in tables}


def _kind(table: Description) -> str:
    return "dense" if isinstance(table, DenseTableProto) else "sparse"


class _Draft:
    """One creator's view of the shards. The tables that its clients create are its own, until they are published."""

    def __init__(self, sparse: SparseClient, dense: DenseClient, existing: Collection[str]) -> None:
        self.id = secrets.token_hex(8)
        self.offered = False
        self._clients = (sparse, dense)
        self.sparse = SparseClient(self._addresses(sparse, existing), None)
        self.dense = DenseClient(self._addresses(dense, existing), None)

    def discard(self, keep: Collection[str]) -> None:
        for client in self._clients:
            client.send("discard", [(self.id, list(keep))] * len(client.links)).replies()

    def _addresses(self, client: Client, existing: Collection[str]) -> list[ShardLocation]:
        return [ShardLocation(_DraftHandle(link, self.id, frozenset(existing)), "", "") for link in client.links]


class _DraftHandle(NamedTuple):
    link: Channel
    draft_id: str
    existing: frozenset[str]

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        return self.link.call("in_draft", (self.draft_id, self.existing, method, arguments))


# The functions below run on dense shard 0.


def _read(_shard: Shard[Any], folder: Path) -> _Entries:
    try:
        entries: _Entries = pickle.loads((folder / "catalog").read_bytes())
    except FileNotFoundError:
        raise JobError(
            f"the mapped files of this Cluster are gone ({folder}), and with them its tables; "
            "start a new Cluster, and load the last save"
        ) from None
    return entries


def _write(_shard: Shard[Any], folder: Path, entries: _Entries) -> None:
    try:
        (folder / "catalog.new").write_bytes(pickle.dumps(entries))
    except OSError as error:
        raise OutOfMemory(f"cannot write to {folder}: {error.strerror}. Make room there.") from None
    (folder / "catalog.new").replace(folder / "catalog")


def _add(shard: Shard[Any], folder: Path, offered: _Entries) -> _Entries:
    """Enter those whose names are free, and return the whole catalog."""
    _read(shard, folder)  # for its error, if the folder has gone
    with contextlib.ExitStack() as stack:
        descriptor = os.open(folder / "catalog.lock", os.O_RDWR | os.O_CREAT, 0o600)
        stack.callback(os.close, descriptor)
        lock = FileLock(descriptor)
        stack.callback(lock.release, lock.acquire())
        entries = offered | _read(shard, folder)
        _write(shard, folder, entries)
    return entries
