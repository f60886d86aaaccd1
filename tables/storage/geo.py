"""A sparse table that adds deltas, and records for each trainer the rows that have changed since it last asked."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.table_pb2 import SparseTableProto
from ..kernels.jit import kernel, readonly
from ..kernels.unique import UniqueKeys
from ..memory.mapped_file import MappedFile
from ..optim.schedules import Timestep
from .dedup import RequestId
from .index import SEGMENTS
from .sparse import SparsePartition
from .store import QUEUES_ARE_STALE, RowImage

_QUEUED = 1
_SUBSCRIBED = 2

# Words of a queue's head. Its first _REPORTED keys were in the last reply, which went to the call with that request id.
_LENGTH = 0
_REPORTED = 1
_REQUEST_ID = slice(2, 4)
_HEAD_WORDS = 4


@kernel
def _enqueue(queue: Any, flags: Any, trainer: int, keys: Any, rows: Any, wanted: int) -> None:
    """Queue the rows whose flags, of those that `wanted` and _QUEUED name, are exactly `wanted`."""
    for i in range(len(keys)):
        if flags[rows[i], trainer] & (wanted | _QUEUED) == wanted:
            length = np.int64(queue[_LENGTH])
            queue[_HEAD_WORDS + length] = keys[i]
            queue[_LENGTH] = length + 1
            flags[rows[i], trainer] |= _QUEUED


def _drop_reported(queue: NDArray[np.uint64]) -> None:
    """Overwrite the reported keys with the queue's last keys. A kill midway leaves too many, never too few."""
    keys = queue[_HEAD_WORDS:]
    reported = int(queue[_REPORTED])
    left = len(keys) - reported
    moved = min(reported, left)
    queue[_REPORTED] = 0
    keys[:moved] = keys[len(keys) - moved :]
    queue[_LENGTH] = left


class GeoPartition(SparsePartition):
    """A sparse partition that queues, for each Geo trainer, the keys whose rows have changed.

    Keys are queued and deltas are added under one lock, so no pull can fall between them and miss a change.
    """

    def __init__(self, stem: Path | None, table: SparseTableProto) -> None:
        super().__init__(stem, table)
        self._flag_file = MappedFile(stem, ".flags")  # a byte for each row and trainer
        self._queues = [MappedFile(stem, f".queue{trainer}") for trainer in range(table.geo_trainers)]
        for queue in self._queues:
            queue.reserve(8 * _HEAD_WORDS)

    def push(
        self,
        keys: NDArray[np.uint64],
        grads: NDArray[np.float32],
        request_id: RequestId,
        at: Timestep | None = None,
        batches: int = 1,
    ) -> None:
        """Add deltas, and queue their keys for every trainer."""
        self.push_from(None, keys, grads, request_id, at, batches)

    def push_from(
        self,
        sender: int | None,
        keys: NDArray[np.uint64],
        deltas: NDArray[np.float32],
        request_id: RequestId,
        at: Timestep | None,
        batches: int,
    ) -> None:
        """Add deltas, [len(keys), dim]. Those of a `sender` are queued only for other trainers that `subscribe`."""
        keys = readonly(keys, np.uint64)
        with self.locked():
            if self.rows.applied(request_id):
                return
            self._rebuild_stale_queues()
            rows = self._find_or_create(keys)
            self.journal.add(keys)
            for trainer in range(len(self._queues)):
                if trainer != sender:
                    queue = self._queue(trainer, room=len(keys))
                    _enqueue(queue, self._flags(), trainer, keys, rows, 0 if sender is None else _SUBSCRIBED)
            self.rows.update(rows, deltas, request_id, at, batches)

    def subscribe(self, trainer: int, keys: NDArray[np.uint64]) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
        """Start recording rows for a trainer. Return which existed, and their values; it can make the rest itself."""
        with self.locked():
            existed = self.index.find(keys) >= 0
            rows = self._find_or_create(keys)
            self.journal.add(keys)
            self._flags()[rows, trainer] |= _SUBSCRIBED
            return existed, self.rows.values(rows[existed])

    def pull_changed(
        self, trainer: int, request_id: RequestId | None = None
    ) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
        """Return the distinct keys that have changed since the trainer's last call, and their current values.

        A call with the same request id as the last one is a repeat whose reply was lost, so it gets those keys again.
        """
        with self.locked():
            if not 0 <= trainer < len(self._queues):
                raise InputError(
                    f"Geo table {self.table.name!r} has trainers 0 to {len(self._queues) - 1}, not {trainer}"
                )
            self._rebuild_stale_queues()
            queue = self._queue(trainer)
            if request_id is None or request_id != tuple(queue[_REQUEST_ID].tolist()):
                _drop_reported(queue)
                queue[_REQUEST_ID] = request_id or 0
            keys = UniqueKeys.of(self._queue(trainer)[_HEAD_WORDS:], 1).keys
            rows = self.index.find(keys)
            self.journal.add(keys)
            self._flags()[rows, trainer] &= _SUBSCRIBED
            queue[_REPORTED] = queue[_LENGTH]
            return keys, self.rows.values(rows)

    def reset(self, clock: int, at: Timestep) -> None:
        super().reset(clock, at)
        for trainer in range(len(self._queues)):
            self._queue(trainer)[:_HEAD_WORDS] = 0

    def image_of(self, keys: NDArray[np.uint64]) -> RowImage:
        image = super().image_of(keys)
        return image._replace(flags=self._flags()[self.index.find(image.keys)])

    def put_image(self, image: RowImage) -> None:
        self._metadata[QUEUES_ARE_STALE] = 1
        super().put_image(image)
        assert image.flags is not None
        self._flags()[self.index.find(image.keys)] = image.flags

    def _release(self, rows: NDArray[np.int64]) -> None:
        self._flags()[rows] = 0
        super()._release(rows)

    def _remove(self, keys: NDArray[np.uint64]) -> None:
        self._metadata[QUEUES_ARE_STALE] = 1
        super()._remove(keys)

    def _rebuild_stale_queues(self) -> None:
        """Make the queues list the rows that are flagged, if rows have come from another shard or gone to one."""
        if not self._metadata[QUEUES_ARE_STALE]:
            return
        keys, rows = map(np.concatenate, zip(*map(self.index.items, range(SEGMENTS)), strict=True))
        for trainer in range(len(self._queues)):
            queued = keys[self._flags()[rows, trainer] & _QUEUED > 0]
            self._queue(trainer)[:_HEAD_WORDS] = 0
            queue = self._queue(trainer, room=len(queued))
            queue[_HEAD_WORDS:] = queued
            queue[_LENGTH] = len(queued)
        self._metadata[QUEUES_ARE_STALE] = 0

    def _flags(self) -> NDArray[np.uint8]:
        return self._flag_file.array(np.uint8, self.rows.count * len(self._queues)).reshape(-1, len(self._queues))

    def _queue(self, trainer: int, room: int = 0) -> NDArray[np.uint64]:
        """Return a live view of a trainer's queue: its head, its keys, and `room` for more."""
        file = self._queues[trainer]
        words = _HEAD_WORDS + int(file.array(np.uint64, _HEAD_WORDS)[_LENGTH]) + room
        file.reserve(8 * words)
        return file.array(np.uint64, words)

    def _grow(self, rows: int) -> None:
        start = self.rows.count
        self._flag_file.reserve(rows * len(self._queues))
        super()._grow(rows)
        self._flags()[start:] = 0
