"""Sync, and asynchronous steps that the shards may discard: every step pulls from the shards and pushes to them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tables.kernels.unique import UniqueKeys
from ...tables.service.accumulator import Turn, take_turn
from ...tables.service.clients import Client, ShardFuture
from ..messages import Progress
from ..model.train_step import Step
from ..spec import DENSE, NodeContext, Plan, TrainerContext
from ..trainer.loop import Loop


class _Gradients(NamedTuple):
    sparse: dict[str, tuple[UniqueKeys, NDArray[np.float32]]]
    step: Step


class GatheredLoop(Loop):
    """A step's gradients travel with the next step's pull, so a step costs one call to each shard."""

    def __init__(self, plan: Plan, site: NodeContext, seat: TrainerContext, mark: Progress, first_step: int) -> None:
        super().__init__(plan, site, seat, mark)
        ratio = plan.job.async_lagged_grad_discard_ratio
        # Trainers that take strict turns lag by their number, and must not be dropped.
        max_lag = max(math.floor(plan.groups * ratio), plan.groups + 1) if ratio else 0
        self._turn = Turn(seat.group, seat.rank, plan.group_size, plan.groups, first_step, None, 0, max_lag)
        self._unsent: _Gradients | None = None

    def feed(self, window: Sequence[Step]) -> None:
        for step in window:
            keys = {name: self.sparse.unique_keys(keys) for name, keys in self.learner.tables.keys(step.batch).items()}
            values = self._take_turn(keys, needs=step.at.step - self.plan.job.staleness)
            lookups = {name: self.learner.lookup(name, values[name], keys[name].inverse) for name in keys}
            self.learner.run(step, lookups)
            self.count(step)
            sparse = {name: (keys[name], x.grads) for name, x in lookups.items() if x.grads is not None}
            self._unsent = _Gradients(sparse, step)

    def settle(self) -> None:
        if self._unsent:
            self._take_turn({}, needs=self._unsent.step.end.step)

    def _take_turn(self, pulls: dict[str, UniqueKeys], *, needs: int) -> dict[str, NDArray[np.float32]]:
        unsent = self._unsent
        self._unsent = None
        at = unsent.step.at if unsent else None
        turn = self._turn._replace(step=at.step if at else None, needs=needs)
        net = self.learner.net
        sparse = None
        if net.tables:
            messages = self.sparse.messages(unsent.sparse if unsent else {}, pulls, self.learner.pushed, False, at, 1)
            sparse = _send(self.sparse, turn, messages)
        dense = _send(self.dense, turn, self.dense.messages({DENSE: net.grads} if at else {}, {}, [DENSE], False, at))
        values = sparse.values() if sparse else {}
        net.bind(dense.values()[DENSE])
        if unsent:
            self.done = unsent.step.end
        return values


def _send(client: Client, turn: Turn, messages: Sequence[Any]) -> ShardFuture:
    return client.send("visit", [(take_turn, (turn, message)) for message in messages])
