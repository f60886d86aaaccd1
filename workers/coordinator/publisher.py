"""Publishing a model while it trains: a base, and then deltas."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError, JobError
from ...protos.table_pb2 import SparseTableProto
from ...tables.files.manifest import Manifest
from ...tables.filesystem.folder_lock import FolderLock
from ...tables.saved.published import PublishedFolder, SparseVersion, base_on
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


class _Published(NamedTuple):
    version: int
    id: str


class Publisher:
    """Publishes a job's versions, if it has a folder for them. Call it from the controller's thread.

    Training stops only while a delta's rows are copied. One thread then writes them, and another makes new bases from
    the files. A failure to write is a warning, and the next version is whole.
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
        self._next_version = 0
        self._step = 0  # of the last version
        self._due_at = math.inf
        self._deltas = 0  # since the last base
        self._delta_rows = 0

    def begin(self) -> None:
        """Start an attempt. Its tables may have gone back to a checkpoint, so its first version is whole."""
        if self._folder is None:
            return
        self._wait()
        if self._lock is None:
            self._lock = FolderLock(self._folder.place)
            self._next_version = max(self._folder.versions(), default=0) + 1
        self._last = None
        self._step = 0
        self._due_at = time.monotonic() + self._spec.publishing.seconds

    def is_due(self, workers: WorkerGroup) -> bool:
        """Whether it is time for a version, there is something new, and the last one has been written."""
        if time.monotonic() < self._due_at or (self._writing and not self._writing.done()):
            return False
        return workers.steps != self._step

    def publish(self, workers: WorkerGroup, rows: int) -> None:
        """At a pause, begin to publish the model as it is, after so many `rows` of training."""
        folder = self._folder
        assert folder is not None
        self._wait()
        version = self._next_version
        self._next_version += 1
        self._step = workers.steps
        self._due_at = time.monotonic() + self._spec.publishing.seconds
        extra = {"job": self._spec.text, "shapes": dict(self._spec.model.shapes), "version": version}
        manifest = Manifest(values_only=True, extra=extra | {"published_at": time.time(), "rows": rows})
        dense = {DENSE: (self._spec.dense_table, workers.dense.pull(DENSE, served=True))}
        tables = [(table, _stores(workers, table)) for table in self._spec.sparse_tables]
        deltas = [_delta(*each) for each in tables] if self._last else [None]
        whole = None in deltas or not deltas
        if self._last and not whole:
            manifest.base = base_on(*self._last)
        sparse = [_whole(*each) for each in tables] if whole else list(filter(None, deltas))
        event = {"version": version, "rows": rows, "step": workers.step, "delta": not whole}

        def write() -> None:
            self._last = None
            folder.write(version, manifest, sparse, dense)
            self._last = _Published(version, manifest.id)
            self._events.emit("publish", **event, folder=folder.folder_of(version).address)
            self._count(version, manifest)

        if whole:
            began = time.monotonic()
            is_first = self._last is None
            self._warning_of_failure(write)  # it reads the shards as it goes, so training must wait
            if not (is_first and self._last):  # the next will take as long
                self._due_at = max(self._due_at, began + (time.monotonic() - began) / _SHARE_FOR_BASES)
        else:
            self._writing = self._writer.submit(self._warning_of_failure, write)
        for _, stores in tables:
            for store in stores:
                store.clear_changes()

    def finish(self, workers: WorkerGroup, rows: int) -> None:
        """Publish the model that the job ends with, and wait. Eviction or early stopping may change it with no step."""
        if self._folder is None:
            return
        self.publish(workers, rows)
        self._wait()

    def close(self) -> None:
        self._writer.shutdown()
        self._merger.shutdown()
        if self._lock:
            self._lock.release()

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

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


def _stores(workers: WorkerGroup, table: SparseTableProto) -> list[RowStoreStub]:
    return [workers.sparse.store(shard, table.name) for shard in range(len(workers.sparse.shards))]


def _delta(table: SparseTableProto, stores: list[RowStoreStub]) -> SparseVersion | None:
    """Copy a table's changes. Returns None if they are unknown, or if its rows also change while they are idle."""
    if sparse_optimizer(table).code.derived:
        return None
    with ThreadPoolExecutor(min(len(stores), 32)) as pool:
        changes = list(filter(None, pool.map(lambda store: store.served_changes(), stores)))
    if len(changes) < len(stores):
        return None
    rows = [(each.keys, each.values) for each in changes]
    return _whole(table, stores)._replace(rows=rows, removed=np.concatenate([each.removed for each in changes]))


def _whole(table: SparseTableProto, stores: list[RowStoreStub]) -> SparseVersion:
    """Describe all of a table. Its rows are read from the shards only as they are written."""

    def rows() -> Iterator[tuple[NDArray[np.uint64], NDArray[np.float32]]]:
        for store in stores:
            yield from map(store.served_segment, range(SEGMENTS))

    return SparseVersion(table, sum(store.count() for store in stores), stores[0].clocks(), rows())
