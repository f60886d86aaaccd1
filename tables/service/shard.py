"""What every shard does. It holds its partition of each table of one kind, and keeps nothing outside mapped files.

So a restarted shard has lost nothing, and a process on the same node can build a second object over the same files and
call it directly. Any thread may call a shard, and Ray may repeat any call. `stubs.py` lists the calls.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError, JobError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ..history.partition import HistoryPartition
from ..history.service import HistoryService
from ..kernels.buckets import BucketMap
from ..kernels.hashing import salt
from ..memory import array_files
from ..memory.cleaner import remove_file, remove_folder
from ..memory.shm_dir import ShmDir
from ..storage.dense import DensePartition
from ..storage.sparse import SparsePartition
from ..storage.store import RowStore
from .accumulator import GradientAccumulator, write_step_counts
from .membership import RETIRED, Membership, Role
from .mirror import Mirror, Shipment, StoreId
from .remote import Call
from .table_files import DESCRIPTION, Listing, descriptions_in, read_listing, write_file, write_listing

Partition = TypeVar("Partition", SparsePartition, DensePartition)


class Shard(Generic[Partition]):
    """What sparse and dense shards share: creating and finding tables, and their role under the shard map.

    It begins as shard `number` of `shards`, and may be assigned another role. Its `serial` never changes.
    """

    kind: ClassVar[str]
    description: ClassVar[type[SparseTableProto | DenseTableProto]]

    def __init__(
        self, job_id: str, number: int, shards: int, must_exist: bool = False, serial: int | None = None
    ) -> None:
        self.serial = number if serial is None else serial
        self._folder = ShmDir(job_id, f"{self.kind}-shard-{self.serial}", must_exist=must_exist)
        self._membership = Membership(self._folder.path, Role(0, number, BucketMap.even(shards)))
        self._mirror = Mirror(self._folder.path, self.serial, self._membership)
        self._revision = 0  # of the role under which the partitions were opened
        self._partitions: dict[str, Partition] = {}
        self._by_stem: dict[tuple[str, bytes], Partition] = {}  # and by description
        self._transaction: tuple[str, Collection[str]] | None = None  # set in a view that `in_transaction` makes
        self._views: dict[str, Shard[Partition]] = {}  # by transaction id
        self._histories: dict[str, HistoryPartition] = {}
        self._accumulator: GradientAccumulator | None = None

    @property
    def role(self) -> Role:
        return self._membership.role

    def serve(self, version: int, call: Call) -> Any:
        """Make a call under a version of the shard map, and reply once the backup has its changes.

        Raises StaleMapError if the shard has another version, and ActorLostError if its backup is lost.
        """
        with self._membership.admitting(version):
            reply = call.on(self)
            self._ship()
            return reply

    def version(self) -> int:
        return self._membership.version

    def seal(self, version: int) -> None:
        """Serve only a version that no client knows yet, and wait for the calls that are under way."""
        self._membership.close(version)

    def assign(self, role: Role) -> None:
        """Take on a role. From then on, a backup that has been promoted takes nothing from its former primary."""
        before = self.role
        self._membership.assign(role)
        if before.primary is not None:
            self._mirror.wait_for_receipt()
        if before.backup and not role.backup:
            for store in self._stores(self.listing()).values():
                if isinstance(store, RowStore):
                    with store.locked():
                        store.journal.stop()

    def retire(self) -> None:
        """Refuse all calls from now on, and free the tables."""
        self._membership.close(RETIRED)
        self._partitions = {}
        self._by_stem = {}
        remove_folder(self._folder.path)

    def fill_backup(self) -> None:
        """Copy every row to a new backup."""
        self._mirror.ship_all(self._stores)

    def receive(self, shipment: Shipment) -> None:
        """As a backup, apply the primary's changes."""
        self._mirror.receive(shipment, self._stores)

    def listing(self) -> Listing:
        return read_listing(self._folder.path)

    def adopt_listing(self, listing: Listing) -> None:
        """Create another shard's tables, empty."""
        write_listing(self._folder.path, listing)

    def begin_anew(self, tables: Sequence[SparseTableProto | DenseTableProto]) -> None:
        """Make ready for other trainers: count their steps from zero, and give the tables these learning rates."""
        write_step_counts(self._folder.path, np.zeros(0, np.int64))
        self._accumulator = None
        for table in tables:
            write_file(self._stem(table.name).with_suffix(DESCRIPTION), table.SerializeToString())
        self._partitions = {}

    def create(self, table: SparseTableProto | DenseTableProto) -> None:
        """Create this shard's partition of a table. May be repeated, but not with another description."""
        if (existing := self.describe(table.name)) is None:
            part = self._open(self._stem(table.name), copy.copy(table))
            write_file(self._stem(table.name).with_suffix(DESCRIPTION), table.SerializeToString())
            self._partitions[table.name] = part
        elif existing != table:
            raise InputError(f"there is already a {self.kind} table {table.name!r}, with other settings")

    def describe(self, name: str) -> Any:
        """A table's description, or None if there is no such table."""
        path = self._stem(name).with_suffix(DESCRIPTION)
        return self.description.FromString(path.read_bytes()) if path.exists() else None

    def partition(self, name: str) -> Partition:
        """This shard's partition of a table, for a caller in its process. Raises InputError if there is none."""
        self._follow_role()
        partitions = self._partitions  # which another thread may replace
        if name not in partitions:
            if (table := self.describe(name)) is None:
                raise InputError(f"there is no {self.kind} table {name!r}; its cluster may have been closed")
            # A published table's files keep their names, and its description is a link to them.
            stem = self._stem(name).with_suffix(DESCRIPTION).resolve().with_suffix("")
            partitions[name] = self._open(stem, table)
        return partitions[name]

    def abort(self) -> None:
        """Make the trainers that wait here for one that has failed raise JobError."""
        array_files.abort(self._folder.path)

    def in_history(self, call: Call) -> Any:
        """Pass a call on to this shard's `HistoryService`."""
        # Kept here, it would hold this shard in a cycle, and with it the mapped files.
        return call.on(HistoryService(self._folder.path, self.partition, self._histories))

    def in_transaction(self, transaction_id: str, existing: Collection[str], call: Call) -> Any:
        """Pass a call on to a transaction's view of this shard, where all tables but the `existing` are its own."""
        view = self._views.get(transaction_id)
        if view is None:
            view = self._views[transaction_id] = copy.copy(self)
            view._transaction = (transaction_id, existing)
            view._partitions = {}
        return call.on(view)

    def publish(self, transaction_ids: Mapping[str, str]) -> None:
        """Give each name to the table of that transaction, and remove its rivals'. May be repeated, by anyone.

        Raises JobError if a table's files are not here.
        """
        for name, transaction_id in transaction_ids.items():
            link = self._stem(name).with_suffix(DESCRIPTION)
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                link.symlink_to(f"{link.stem}-{transaction_id}.table")
                self._remove_files(f"{link.stem}-*", keep=[f"{link.stem}-{transaction_id}"])
            if not link.exists():
                raise JobError(
                    f"the mapped files of table {name!r} on {self.kind} shard {self.serial} are gone "
                    f"({self._folder.path}), and with them its rows; start a new Cluster, and load the last save"
                )

    def discard(self, transaction_id: str, kept_names: Collection[str]) -> None:
        """End a transaction, and remove its tables but for those of the given names."""
        self._views.pop(transaction_id, None)
        self._remove_files(f"*-{transaction_id}*", keep=[self._stem(name).name for name in kept_names])

    def _remove_files(self, pattern: str, keep: Collection[str]) -> None:
        """Remove the files that match, unless they begin with one of `keep`. Their names begin as `_stem` says."""
        for path in self._folder.path.glob(pattern):
            if not path.name.startswith(tuple(keep)):
                transaction_id = path.stem.split("-")[1]
                self._views.pop(transaction_id, None)
                remove_file(path)

    def _stem(self, name: str) -> Path:
        """How the names of a table's files begin: a hash of its name and, in a transaction, a dash and its id."""
        stem = f"{salt(name):016x}"
        if self._transaction is not None:
            transaction_id, existing = self._transaction
            if name not in existing:
                stem += f"-{transaction_id}"
        return self._folder.path / stem

    def push_pull(self, request: Any) -> dict[str, NDArray[Any]]:
        """Apply a request's pushes, once for each request id, and return what it pulls, by table."""
        raise NotImplementedError

    def _ship(self) -> None:
        self._mirror.ship(self._stores)

    def _follow_role(self) -> None:
        """Open the partitions again after a change of role, since their budgets follow the number of shards."""
        if self._revision != self._membership.revision:
            self._revision = self._membership.revision
            self._partitions = {}
            self._by_stem = {}

    def _stores(self, listing: Listing) -> dict[StoreId, Any]:
        """Open every store of the listed tables, published or not."""
        self._follow_role()
        before = self._by_stem
        self._by_stem = opened = {
            (stem, text): before.get((stem, text))
            or self._open(self._folder.path / stem, self.description.FromString(text))
            for stem, text in descriptions_in(listing).items()
        }
        return {(stem, name): store for (stem, _), each in opened.items() for name, store in each.stores().items()}

    def _accumulator_for(self, groups: int) -> GradientAccumulator:
        if self._accumulator is None:
            self._accumulator = GradientAccumulator(self._folder.path, groups)
        return self._accumulator

    def _open(self, stem: Path, table: Any) -> Partition:
        raise NotImplementedError
