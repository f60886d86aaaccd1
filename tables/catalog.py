"""The catalog: which tables a Cluster has. It makes the creation of a table atomic among processes.

A creator first builds the whole table on every shard inside a transaction, where nobody else can see it. It then
commits, by adding an entry to the catalog, a file on dense shard 0, where the first entry of a name wins. Last, the
shards publish the table under its name. Everyone who looks a table up repeats that last step, so nobody waits for a
creator, and one that dies leaves either a whole table or a free name. Every step may be repeated.
"""

from __future__ import annotations

import contextlib
import copy
import secrets
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..protos.errors import InputError, JobError
from ..protos.table_pb2 import DenseTableProto, SparseTableProto
from ..protos.updater_pb2 import PARAMETER_VALUE
from .saved import Manifest, load_tables, read_manifest
from .service.catalog_file import Entries, Entry
from .service.clients import Client, DenseClient, SparseClient
from .service.remote import ShardLocation, Via
from .storage.dense import DenseState

Description = SparseTableProto | DenseTableProto


def new_transaction_id() -> str:
    return secrets.token_hex(8)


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

    def create(self, table: Description, transaction_id: str, first_value: NDArray[np.float32] | None = None) -> None:
        """Create a table; a dense one with its flat `first_value`. Raises InputError if the name is taken.

        It may be repeated with the same `transaction_id`.
        """
        entry = self._entries().get(table.name)
        created = entry is not None and entry.transaction_id == transaction_id
        if entry and created:
            self._publish([entry])
        elif entry is None:
            transaction = _Transaction(self._sparse, self._dense, (), transaction_id)
            with self._rollback_on_error(transaction, [table.name]):
                if isinstance(table, SparseTableProto):
                    transaction.sparse.create(table)
                else:
                    assert first_value is not None
                    transaction.dense.create(table)
                    transaction.dense.restore(table.name, DenseState({PARAMETER_VALUE: first_value}, {}))
                created = bool(self._commit(transaction, [table]))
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
            transaction = _Transaction(self._sparse, self._dense, existing.keys(), new_transaction_id())
            with self._rollback_on_error(transaction, new):
                spilling = {name: table for name in new if (table := _spilling_by_itself(wanted[name]))}
                for table in spilling.values():
                    transaction.sparse.create(table)
                loaded = _tables_in(load_tables(folder, transaction.sparse, transaction.dense, only=wanted.keys()))
                loaded |= spilling
                committed = self._commit(transaction, [loaded[name] for name in new])
                wanted = {name: loaded[name] for name in new - committed}

    @contextlib.contextmanager
    def _rollback_on_error(self, transaction: _Transaction, names: Collection[str]) -> Iterator[None]:
        """Discard the transaction's tables if the block fails before it commits.

        The error is suppressed if another creator has won one of the `names`, since that removes this transaction's
        table.
        """
        try:
            yield
        except BaseException as error:
            if transaction.commit_sent:  # it may have been committed, though no answer came
                raise
            with contextlib.suppress(JobError):
                transaction.discard(keep=())
            if not isinstance(error, Exception) or self._entries().keys().isdisjoint(names):
                raise

    def _commit(self, transaction: _Transaction, tables: Sequence[Description]) -> set[str]:
        """Add a transaction's tables to the catalog. Returns the names that were free; the rest are discarded."""
        transaction.commit_sent = True
        proposed = {table.name: Entry(table, transaction.id) for table in tables}
        entries = self._dense.shards[0].add_to_catalog(proposed).result()
        committed = {name: entry for name, entry in entries.items() if entry.transaction_id == transaction.id}
        self._publish(committed.values())
        transaction.discard(keep=committed.keys())
        return set(committed)

    def _publish(self, entries: Collection[Entry]) -> None:
        """Make committed tables visible under their names on every shard. May be repeated."""
        if sparse := {
            table.name: transaction_id for table, transaction_id in entries if isinstance(table, SparseTableProto)
        }:
            self._sparse.broadcast(lambda shard: shard.publish(sparse))
        if dense := {
            table.name: transaction_id for table, transaction_id in entries if isinstance(table, DenseTableProto)
        }:
            self._dense.broadcast(lambda shard: shard.publish(dense))

    def _entries(self) -> Entries:
        return self._dense.shards[0].read_catalog().result()


def _tables_in(manifest: Manifest) -> dict[str, Description]:
    tables: list[Description] = [*manifest.sparse, *manifest.dense]
    return {table.name: table for table in tables}


def _spilling_by_itself(table: Description) -> SparseTableProto | None:
    """Return a job's table with a disk tier as a Cluster needs it, which has no pauses to move rows in; else None."""
    if not isinstance(table, SparseTableProto) or not table.eviction.disk or table.eviction.automatic:
        return None
    changed = copy.deepcopy(table)
    changed.eviction.automatic = True
    return changed


def _kind(table: Description) -> str:
    return "dense" if isinstance(table, DenseTableProto) else "sparse"


class _Transaction:
    """One creator's view of the shards. The tables that its clients create are private until they are published.

    The `existing` tables are reached as usual.
    """

    def __init__(
        self, sparse: SparseClient, dense: DenseClient, existing: Collection[str], transaction_id: str
    ) -> None:
        self.id = transaction_id
        self.commit_sent = False
        self._clients: list[Client[Any]] = [sparse, dense]
        self.sparse = SparseClient(self._locations(sparse, existing), None, buckets=sparse.buckets)
        self.dense = DenseClient(self._locations(dense, existing), None)

    def discard(self, keep: Collection[str]) -> None:
        """Remove this transaction's tables from every shard, but for those to `keep`."""
        for client in self._clients:
            client.broadcast(lambda shard: shard.discard(self.id, list(keep)))

    def _locations(self, client: Client[Any], existing: Collection[str]) -> list[ShardLocation]:
        channels = [Via(partial(shard.in_transaction, self.id, frozenset(existing))) for shard in client.shards]
        return [ShardLocation(channel, "", "") for channel in channels]
