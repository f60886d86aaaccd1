"""A node's copy of a dense table, which its trainers step, and what it takes to reconcile that with the shards."""

import secrets
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ...protos.table_pb2 import DenseTableProto
from ..memory.mapped_file import MappedFile
from ..memory.shm_dir import ShmDir
from ..optim.schedules import Timestep
from .dedup import RequestId
from .dense import DensePartition, DenseState

Floats = NDArray[np.float32]

# Words of the head. _STAGES only grows. Modulo 4 it is the phase of the present exchange: idle, delta stored, reply
# stored, applied. Divided by 4 it numbers the request. A restarted process goes on from that phase.
_SENDER = 0
_STAGES = 1
_HEAD_WORDS = 8
_IDLE, _DELTA_STORED, _REPLY_STORED = range(3)


class Replica:
    """A node's copy of a whole dense table. Trainers `step` it, and `reconcile` trades its change with the shards.

    `values` is a live view, [elements]. All its state is mapped: every process or thread of the node opens its own
    Replica, and may die at any instant.
    """

    def __init__(self, folder: ShmDir, table: DenseTableProto) -> None:
        self._folder = folder
        stem = folder.path / "dense"
        self.partition = DensePartition(stem, table)
        self.values = self.partition.values
        size = len(self.values)
        self.exchange_lock = MappedFile(stem, ".exchange")  # also the lock of an exchange
        self.exchange_lock.reserve(8 * _HEAD_WORDS + 12 * size)
        self._head = self.exchange_lock.array(np.int64, _HEAD_WORDS)
        floats = self.exchange_lock.array(np.float32, 3 * size, 8 * _HEAD_WORDS)
        self._base, self._delta, self._reply = floats.reshape(3, size)

    def step(self, grad: Floats, at: Timestep) -> None:
        """Apply the rule to `values` in place, with a gradient of that shape.

        Trainers race with each other, as in Hogwild, but never with a pull, which would undo their step.
        """
        self.partition.step_in_place(grad, at)

    def add(self, change: Floats, request_id: RequestId) -> Floats:
        """Add a change to `values` exactly, and return a copy of them."""
        return self.partition.add(change, request_id)

    def take_optimizer_state(self, state: DenseState) -> None:
        """Overwrite the rule's buffers and the clock with those of a state, and keep the values."""
        self.partition.restore(state, keep_values=True)

    def state(self) -> DenseState:
        """Return a copy of the values, the rule's buffers and the clock."""
        return self.partition.state()

    def restore(self, state: DenseState) -> None:
        """Start from what the shards hold. Nobody may be training."""
        self.partition.restore(state)
        self._base[:] = self.values
        self._head[_SENDER] = secrets.randbits(63) | 1
        self._head[_STAGES] = 0

    def overwrite(self, values: Floats) -> None:
        """Set the values alone, in place and without a lock."""
        self.values[:] = values

    def reconcile(self, add_and_pull: Callable[[Floats, RequestId], Floats], share: float = 1.0) -> None:
        """Send the change since the last exchange, and take in the other nodes', keeping the steps made meanwhile.

        Hold `exchange_lock`. `add_and_pull(delta, request_id)` adds to the shards' values and returns them. If it
        raises, or a kill cuts the exchange short, the next call first finishes that one, under its old request id.

        It takes in only a `share` of the difference. The steps made meanwhile have already undone some of it, so with
        late answers taking all would overshoot. What is left is part of the next exchange's difference.
        """
        if self._head[_STAGES] % 4 != _IDLE:
            self._finish(add_and_pull, share)
        np.subtract(self.values, self._base, out=self._delta)
        self._head[_STAGES] += 1
        self._finish(add_and_pull, share)

    def _finish(self, add_and_pull: Callable[[Floats, RequestId], Floats], share: float) -> None:
        """Take the present exchange through its remaining phases. Each may be repeated."""
        request_id = RequestId(int(self._head[_SENDER]), int(self._head[_STAGES]) // 4 + 1)
        if self._head[_STAGES] % 4 == _DELTA_STORED:
            theirs = add_and_pull(self._delta, request_id)
            self._reply[:] = theirs - np.float32(1 - share) * (theirs - (self._base + self._delta))
            self._head[_STAGES] += 1
        if self._head[_STAGES] % 4 == _REPLY_STORED:
            # The shard added in this same order, so a lone node's correction is exactly zero and its run repeats.
            from_others = self._reply - (self._base + self._delta)
            if from_others.any():
                self.partition.add(from_others, request_id)
            self._head[_STAGES] += 1
        self._base[:] = self._reply
        self._head[_STAGES] += 1
