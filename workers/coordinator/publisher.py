"""Publishing a model while it trains: a base, and then deltas."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError, JobError
from ...protos.table_pb2 import SparseTableProto
from ...tables.files.manifest import Base, Manifest
from ...tables.filesystem.folder_lock import FolderLock
from ...tables.saved.published import PublishedFolder, Rows, SparseVersion, base_on
from ...tables.saved.shard_io import in_threads
from ...tables.service.stubs import RowStoreStub
from ...tables.storage.index import SEGMENTS
from ...tables.storage.sparse import sparse_optimizer
from ..runtime.launcher import ActorLostError
from ..spec import DENSE, JobSpec
from .events import EventQueue
from .worker_group import WorkerGroup

# A new base is made once the deltas since the last hold twice the table's rows, or once they are very many.
_ROWS_RATIO = 2
_FEWEST_DELTAS = 16
_MOST_DELTAS = 1000
_SHARE_FOR_BASES = 0.05  # of the time, where every version is one

ReadTable = Callable[[], SparseVersion]


class _Published(NamedTuple):
    version: int
    id: str


class _Version(NamedTuple):
    """A version that has yet to be written."""

    number: int
    step: int
    manifest: Manifest
    sparse: list[ReadTable]
    weights: NDArray[np.float32]


class Publisher:
    """Publishes a job's versions, if it has a folder for them. Call it from the controller's thread.

    Training stops only while each shard copies a delta's rows. One thread then fetches and writes them, and another
    makes new bases from the files. A failure to write is a warning, and the next version is whole.
    """

    def __init__(self, spec: JobSpec, events: EventQueue) -> None:
        self._spec = spec
        self._events = events
        self._folder = PublishedFolder(spec.publishing.folder) if spec.publishing.folder else None
        self._lock: FolderLock | None = None
        self._writer = ThreadPoolExecutor(1, "rayps publisher")
        self._merger = ThreadPoolExecutor(1, "rayps merger")
        self._writing: Future[None] | None = None
        self._merging: Future[None] | None = None
        self._last: _Published | None = None  # that the next delta may build on
        self._began_empty = False  # and nothing is published yet, so the changed rows are all the rows
        self._next_version = 0
        self._step = 0  # of the last version
        self._due_at = math.inf
        self._deltas = 0  # since the last base
        self._delta_rows = 0

    def begin(self, workers: WorkerGroup) -> None:
        """Start an attempt. Its tables may have gone back to a checkpoint, so its first version is whole."""
        if self._folder is None:
            return
        if self._lock is None:
            self._lock = FolderLock(self._folder.place)
            self._next_version = max(self._folder.versions(), default=0) + 1
        self._spec = workers.spec
        self._last = None
        self._step = 0
        self._due_at = time.monotonic() + self._spec.publishing.seconds
        tables = _ShardedTable.all_of(workers)
        self._began_empty = not any(table.whole().size for table in tables)
        if self._began_empty:
            for table in tables:
                table.clear_changes()

    def is_due(self, workers: WorkerGroup) -> bool:
        """Whether it is time for a version, there is something new, and the last one has been written."""
        if time.monotonic() < self._due_at or (self._writing and not self._writing.done()):
            return False
        return workers.steps != self._step

    def publish(self, workers: WorkerGroup, rows: int) -> None:
        """At a pause, begin to publish the model as it is, after so many `rows` of training."""
        self.wait()
        self._step = workers.steps
        self._due_at = time.monotonic() + self._spec.publishing.seconds
        tables = _ShardedTable.all_of(workers)
        if (self._last or self._began_empty) and tables and all(table.copy_changes() for table in tables):
            copies = [table.copied(as_delta=bool(self._last)) for table in tables]
            version = self._new_version(workers, rows, copies, self._last and base_on(*self._last))
            self._writing = self._writer.submit(self._write_copied, version)
        else:
            self._write_whole(self._new_version(workers, rows, [table.whole for table in tables], None))
        self._began_empty = False
        for table in tables:
            table.clear_changes()

    def finish(self, workers: WorkerGroup, rows: int) -> None:
        """Publish the model that the job ends with, and wait. Eviction or early stopping may change it with no step."""
        if self._folder is None:
            return
        self.publish(workers, rows)
        self.wait()

    def wait(self) -> None:
        """Wait until the version that was begun has been written."""
        if self._writing:
            self._writing.result()

    def close(self) -> None:
        self._writer.shutdown()
        self._merger.shutdown()
        if self._lock:
            self._lock.release()

    def _new_version(self, workers: WorkerGroup, rows: int, sparse: list[ReadTable], base: Base | None) -> _Version:
        number = self._next_version
        self._next_version += 1
        extra = {"job": self._spec.text, "shapes": dict(self._spec.model.shapes), "version": number}
        manifest = Manifest(values_only=True, base=base, extra=extra | {"published_at": time.time(), "rows": rows})
        return _Version(number, workers.step, manifest, sparse, workers.dense.pull(DENSE, served=True))

    def _write_whole(self, version: _Version) -> None:
        """Write a base, which reads the shards as it goes. If the next will be one too, put it off accordingly."""
        began = time.monotonic()
        is_first = self._last is None
        self._warning_of_failure(self._write, version)
        if not (is_first and self._last):
            self._due_at = max(self._due_at, began + (time.monotonic() - began) / _SHARE_FOR_BASES)

    def _write_copied(self, version: _Version) -> None:
        with suppress(ActorLostError):  # the controller meets that loss itself
            self._warning_of_failure(self._write, version)

    def _write(self, version: _Version) -> None:
        assert self._folder is not None
        number, step, manifest, sparse, weights = version
        self._last = None
        self._folder.write(number, manifest, [read() for read in sparse], {DENSE: (self._spec.dense_table, weights)})
        self._last = _Published(number, manifest.id)
        event = {"version": number, "rows": manifest.extra["rows"], "step": step, "delta": manifest.base is not None}
        self._events.emit("publish", **event, folder=self._folder.folder_of(number).address)
        self._count(number, manifest)

    def _warning_of_failure(self, work: Callable[..., None], *arguments: Any) -> None:
        try:
            work(*arguments)
        except ActorLostError:
            raise
        except (InputError, JobError) as error:
            self._events.warn(f"Publishing has failed, and will be tried again: {error}")
            if self._last is None:
                self._step = -1

    def _count(self, version: int, manifest: Manifest) -> None:
        """Count a written version, and start a new base and the pruning when they are due."""
        tables = manifest.sparse_tables.values()
        self._deltas += 1
        self._delta_rows += sum(file.rows for table in tables for file in table.files)
        has_outgrown = self._delta_rows >= _ROWS_RATIO * sum(sum(table.rows_by_shard) for table in tables)
        is_due = self._deltas >= (_FEWEST_DELTAS if has_outgrown else _MOST_DELTAS)
        if manifest.base is None or (is_due and (self._merging is None or self._merging.done())):
            self._deltas = 0
            self._delta_rows = 0
            self._merging = self._merger.submit(self._warning_of_failure, self._new_base, version, manifest)

    def _new_base(self, version: int, manifest: Manifest) -> None:
        assert self._folder is not None
        if manifest.base:
            self._folder.make_whole(version)
        self._folder.prune(min(self._folder.bases()[-self._spec.publishing.kept_bases :], default=0))


class _ShardedTable(NamedTuple):
    """A sparse table, and its rows on each shard."""

    table: SparseTableProto
    stores: list[RowStoreStub]

    @classmethod
    def all_of(cls, workers: WorkerGroup) -> list[_ShardedTable]:
        shards = range(len(workers.sparse.shards))
        tables = workers.spec.sparse_tables
        return [cls(table, [workers.sparse.store(shard, table.name) for shard in shards]) for table in tables]

    def whole(self) -> SparseVersion:
        """Describe all the rows. They are read from the shards only as they are written."""
        return self._version(store.served_segment(segment) for store in self.stores for segment in range(SEGMENTS))

    def copy_changes(self) -> bool:
        """Have the shards copy their changes. Returns False if those are unknown, or if idle rows change too."""
        if sparse_optimizer(self.table).code.derived:
            return False
        return all(in_threads(lambda shard: self.stores[shard].copy_changes(), len(self.stores)))

    def copied(self, *, as_delta: bool) -> ReadTable:
        """Note the table's size now, and return what fetches the copied changes while training goes on."""
        now = self._version(())

        def read() -> SparseVersion:
            changes = in_threads(lambda shard: self.stores[shard].take_changes(), len(self.stores))
            removed = np.concatenate([each.removed for each in changes]) if as_delta else None
            return now._replace(rows=[(each.keys, each.values) for each in changes], removed=removed)

        return read

    def clear_changes(self) -> None:
        for store in self.stores:
            store.clear_changes()

    def _version(self, rows: Rows) -> SparseVersion:
        size = sum(store.count() for store in self.stores)
        return SparseVersion(self.table, size, self.stores[0].clocks(), rows)
