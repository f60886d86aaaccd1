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

# Words of the head. An exchange passes through four stages, and its sequence number is the stages so far over four.
_SENDER = 0
_STAGES = 1
_HEAD_WORDS = 8
_IDLE, _DELTA_KEPT, _REPLY_KEPT = range(3)  # and last, corrected


class Replica:
    """All its state is mapped. Every process or thread of the node opens its own, and may die at any instant."""

    def __init__(self, folder: ShmDir, table: DenseTableProto) -> None:
        self._folder = folder
        stem = folder.path / "dense"
        self._part = DensePartition(stem, table)
        self.values = self._part.values
        size = len(self.values)
        self.exchanging = MappedFile(stem, ".exchange")  # also the lock of an exchange
        self.exchanging.reserve(8 * _HEAD_WORDS + 12 * size)
        self._head = self.exchanging.array(np.int64, _HEAD_WORDS)
        floats = self.exchanging.array(np.float32, 3 * size, 8 * _HEAD_WORDS)
        self._base, self._delta, self._reply = floats.reshape(3, size)

    def step(self, grad: Floats, at: Timestep) -> None:
        """Trainers race with each other, as in Hogwild, but never with a pull, which would undo their step."""
        self._part.step_in_place(grad, at)

    def state(self) -> DenseState:
        return self._part.state()

    def restore(self, state: DenseState) -> None:
        """Start from what the shards hold. Nobody may be training."""
        self._part.restore(state)
        self._base[:] = self.values
        self._head[_SENDER] = secrets.randbits(63) | 1
        self._head[_STAGES] = 0

    def overwrite(self, values: Floats) -> None:
        self.values[:] = values

    def reconcile(self, add_and_pull: Callable[[Floats, RequestId], Floats]) -> None:
        """Send the change since the last exchange, and take in the other nodes', keeping the steps made meanwhile.

        Hold `exchanging`. An exchange that a kill cut short is finished first, under its old request_id.
        """
        if self._head[_STAGES] % 4 != _IDLE:
            self._finish(add_and_pull)
        np.subtract(self.values, self._base, out=self._delta)
        self._head[_STAGES] += 1
        self._finish(add_and_pull)

    def _finish(self, add_and_pull: Callable[[Floats, RequestId], Floats]) -> None:
        request_id = RequestId(int(self._head[_SENDER]), int(self._head[_STAGES]) // 4 + 1)
        if self._head[_STAGES] % 4 == _DELTA_KEPT:
            self._reply[:] = add_and_pull(self._delta, request_id)
            self._head[_STAGES] += 1
        if self._head[_STAGES] % 4 == _REPLY_KEPT:
            # The shard added in this same order, so a lone node's correction is exactly zero and its run repeats.
            if (from_others := self._reply - (self._base + self._delta)).any():
                self._part.add(from_others, request_id)
            self._head[_STAGES] += 1
        self._base[:] = self._reply
        self._head[_STAGES] += 1
