"""Local steps: where many trainers share a node, each steps its own copy of the dense weights, and merges it often.

If all stepped the node's replica, every gradient would be as many steps stale as the node has trainers, and momentum
would make the weights oscillate. So the trainers are averaged in the replica, just as the nodes are in the shards.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...tables.storage.dedup import request_ids
from ...tables.storage.dense import DensePartition
from ...tables.storage.replica import Replica
from ..messages import NodeContext, Progress, TrainerContext
from ..model.train_step import Step, StepModel
from ..spec import JobSpec

_MERGED_SHARE = np.float32(0.5)  # of the way to the replica that a copy goes; see `Replica.reconcile`


class LocalStepsSync:
    """A `DenseSync` over a private copy. A trainer that dies loses the dense steps since its last merge."""

    def __init__(
        self,
        model: StepModel,
        replica: Replica,
        start: Progress,
        spec: JobSpec,
        node: NodeContext,
        context: TrainerContext,
    ) -> None:
        self.committed = start
        self._model = model
        self._replica = replica
        self._every = spec.sync.local_steps
        self._weight = np.float32(1 / node.trainers)
        self._is_chief = context.local_rank == 0
        self._request_ids = request_ids()
        self.partition = DensePartition(None, spec.dense_table)  # the copy
        self.partition.restore(replica.state())
        self._merged = self.partition.values.copy()  # the copy's values after its last merge
        self._unmerged_steps = 0
        self._is_drained = False
        model.bind(self.partition.values)

    def pull(self, step: Step) -> None:
        """After a pause, go on from the replica's values. Otherwise the model is bound to the copy's own memory."""
        if self._is_drained:
            self._is_drained = False
            self._merged[:] = self._replica.values
            self.partition.values[:] = self._merged

    def push(self, step: Step) -> None:
        self.partition.step_in_place(self._model.dense_grads, step.at)
        self.stepped([step])

    def steps_until_needed(self) -> int:
        return self._every - self._unmerged_steps

    def stepped(self, steps: Sequence[Step]) -> None:
        self.committed = steps[-1].end
        self._unmerged_steps += len(steps)
        if self._unmerged_steps >= self._every:
            self._merge()

    def drain(self) -> None:
        """Merge what is left. The node's first trainer also gives the replica its optimizer state, for checkpoints."""
        if self._unmerged_steps:
            self._merge()
        if self._is_chief:
            self._replica.take_optimizer_state(self.partition.state())
        self._is_drained = True

    def _merge(self) -> None:
        values = self.partition.values
        theirs = self._replica.add(self._weight * (values - self._merged), next(self._request_ids))
        values += _MERGED_SHARE * (theirs - values)
        self._merged[:] = values
        self._unmerged_steps = 0
