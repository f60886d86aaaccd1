"""A synchronous group under one of several SINGA server groups: its first worker steps that server group's replica."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..model.train_step import Step
from ..trainer.loop import Loop

_NOTHING = np.empty(0, np.float32)


class LedLoop(Loop):
    def feed(self, window: Sequence[Step]) -> None:
        learner = self.learner
        size = self.plan.group_size
        leads = self.seat.rank == 0
        for step in window:
            learner.mailbox.begin(step.at.step)
            learner.net.bind(learner.mailbox.exchange([self.replica.values.copy() if leads else _NOTHING] * size)[0])
            learner.run(step, {})
            grads = learner.mailbox.exchange([learner.net.grads, *[_NOTHING] * (size - 1)])
            if leads:
                self.replica.step(sum(grads[1:], grads[0]), step.at)
            self.count(step)
            self.done = step.end
