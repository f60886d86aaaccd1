"""The asynchronous kinds of `DenseSync`. In each, a step reads its node's replica, which pull-dense keeps fresh."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import numpy as np

from ...tables.service.clients import Arrays, DenseClient, ShardFuture
from ...tables.storage.replica import Replica
from ..messages import Progress
from ..model.all_to_all import AllToAll
from ..model.train_step import Step, StepModel
from ..spec import DENSE, NEVER

_NOTHING = np.empty(0, np.float32)


class ReplicaSync:
    """Each trainer applies its gradients to the replica, racing with the node's others."""

    def __init__(self, model: StepModel, replica: Replica, start: Progress) -> None:
        self.committed = start
        self._model = model
        self._replica = replica
        self.partition = replica.partition
        model.bind(replica.values)

    def pull(self, step: Step) -> None:
        """Do nothing, since the model is bound to the replica's own memory."""

    def push(self, step: Step) -> None:
        self._replica.step(self._model.dense_grads, step.at)
        self.stepped([step])

    def steps_until_needed(self) -> int:
        return NEVER

    def stepped(self, steps: Sequence[Step]) -> None:
        self.committed = steps[-1].end

    def drain(self) -> None:
        """Do nothing, since every push has been applied when it returns."""


class OnShardSync(ReplicaSync):
    """The shards apply the gradients. The trainer waits for them whenever `most_unanswered` pushes are under way."""

    def __init__(
        self, model: StepModel, replica: Replica, start: Progress, client: DenseClient, most_unanswered: int
    ) -> None:
        super().__init__(model, replica, start)
        self._client = client
        self._most_unanswered = most_unanswered
        self._pushes: deque[ShardFuture[Arrays]] = deque()

    def push(self, step: Step) -> None:
        self._pushes.append(self._client.push_pull(grads={DENSE: self._model.dense_grads.copy()}, at=step.at))
        if len(self._pushes) >= self._most_unanswered:
            self.drain()
        self.committed = step.end

    def drain(self) -> None:
        while self._pushes:
            self._pushes.popleft().results()


class GroupReduceSync(ReplicaSync):
    """Rank 0 of a group sends the others the replica's weights, and applies the sum of all their gradients to it."""

    def __init__(
        self, model: StepModel, replica: Replica, start: Progress, all_to_all: AllToAll, rank: int, size: int
    ) -> None:
        super().__init__(model, replica, start)
        self._all_to_all = all_to_all
        self._is_chief = rank == 0
        self._size = size

    def pull(self, step: Step) -> None:
        self._all_to_all.begin(step.at.step)
        weights = self._replica.values.copy() if self._is_chief else _NOTHING
        self._model.bind(self._all_to_all.exchange([weights] * self._size)[0])

    def push(self, step: Step) -> None:
        grads = self._all_to_all.exchange([self._model.dense_grads, *[_NOTHING] * (self._size - 1)])
        if self._is_chief:
            self._replica.step(sum(grads[1:], grads[0]), step.at)
        self.committed = step.end
