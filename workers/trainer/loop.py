"""What the loops share: their contract with the trainer, and the dense side of an asynchronous step."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence

from ...tables.kernels.lookup import Lookup
from ...tables.service.clients import ShardFuture
from ...tables.storage.dedup import MAX_IN_FLIGHT
from ..messages import Progress
from ..model.train_step import Step, TrainStep
from ..spec import DENSE, NodeContext, Plan, TrainerContext
from ..sync.pull_dense import PullDense

_USUAL_DENSE_WAIT = 4


class Loop:
    """Takes windows of steps. It may hold one back while its rows are on their way, until `settle`."""

    window_steps = 1

    def __init__(self, plan: Plan, site: NodeContext, seat: TrainerContext, mark: Progress) -> None:
        self.plan = plan
        self.seat = seat
        self._done = mark
        self.sparse = site.sparse_client(plan)
        self.dense = site.dense_client(plan)
        self.learner = TrainStep(plan, seat, self.dense)
        self.puller = PullDense(plan, site)
        self.replica = self.puller.replica
        self.learner.net.bind(self.replica.values)
        self._steps_replica = plan.steps_replica
        self._polls = plan.local and self.puller.periodic
        self._dense_wait = min(plan.program.dense_wait or (1 if plan.local else _USUAL_DENSE_WAIT), MAX_IN_FLIGHT)
        self._dense_pushes: deque[ShardFuture] = deque()

    @property
    def done(self) -> Progress:
        """Trained, and safe at the shards. The replica keeps the step for whoever takes the seat over."""
        return self._done

    @done.setter
    def done(self, mark: Progress) -> None:
        self._done = mark
        kept = self.replica.done
        kept[self.seat.on_node] = max(kept[self.seat.on_node], mark.step)

    def feed(self, window: Sequence[Step]) -> None:
        """Train it, now or later, and move `done` past the steps whose pushes have arrived."""
        raise NotImplementedError

    def settle(self) -> None:
        """Finish all that was fed."""
        self._await_dense_pushes()

    def step(self, step: Step, lookups: Mapping[str, Lookup]) -> None:
        """Compute the gradients, and apply or push the dense ones."""
        self.learner.run(step, lookups)
        if self._steps_replica:
            self.replica.step(self.learner.net.grads, step.at)
        else:
            self._dense_pushes.append(self.dense.exchange(grads={DENSE: self.learner.net.grads.copy()}, at=step.at))
            if len(self._dense_pushes) >= self._dense_wait:
                self._await_dense_pushes()
        self.count(step)

    def count(self, step: Step) -> None:
        self.replica.steps[self.seat.on_node] += 1
        self.replica.rows[self.seat.on_node] += len(step.batch)
        if self._polls:
            self.puller.poll()

    def _await_dense_pushes(self) -> None:
        while self._dense_pushes:
            self._dense_pushes.popleft().replies()
