"""SINGA's way to train: every group makes the same number of steps over records that go round."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ...nets.metrics import Metrics
from ...protos import net_pb2
from ..coordinator.stats import JobStats
from ..coordinator.worker_group import ORDERS_IN_FLIGHT, WorkerGroup
from ..messages import TrainRequest
from ..spec import JobInputs, Plan
from ..trainer.service import Trainer
from . import records

_ORDER_S = 0.2  # about how long an order should take, and so how soon a job can pause


class Steps:
    """The position is in the groups' marks. Only the test's and the validation's cursors are its own."""

    finished = False  # the timetable ends it

    def __init__(self, plan: Plan, data: JobInputs, tally: JobStats, position: Mapping[str, Any]) -> None:
        self._plan = plan
        self._tally = tally
        self._stride = 1
        self._cursors: dict[str, int] = {"test": 0, "validate": 0, **position.get("cursors", {})}

    def begin(self, crew: WorkerGroup) -> None:
        self._crew = crew

    def advance(self, until: int, must_pause: Callable[[], bool]) -> bool:
        groups = self._crew.groups
        ordered = {group: group.done.step for group in groups}
        answered_at = time.monotonic()
        while ordered or any(group.open_orders for group in groups):
            pausing = must_pause()
            for group in list(ordered):
                while group in ordered and group.open_orders < ORDERS_IN_FLIGHT:
                    ordered[group] = step = min(ordered[group] + self._stride, max(until, ordered[group]))
                    group.send(TrainRequest(until=step, settle=pausing or step >= until))
                    if pausing or step >= until:
                        del ordered[group]
            self._crew.wait()
            for group in groups:
                if self._tally.collect(group) and group is groups[0]:
                    quick = time.monotonic() - answered_at < _ORDER_S
                    answered_at = time.monotonic()
                    self._stride = min(self._stride * 2, 4096) if quick else max(self._stride * 3 // 4, 1)
            self._tally.progress(step=self._crew.step)
        reached = min(group.done.step for group in groups) >= until
        if reached and until == self._plan.job.train_steps:
            self._tally.progress(force=True, step=until)
            self._crew.ask_trainers("visit", _close_outputs)
        return reached

    def position(self) -> dict[str, Any]:
        return {"cursors": dict(self._cursors)}

    def measure(self, purpose: str) -> Metrics | None:
        """The last test starts at the first record, so that it can be repeated. The others go on where they stopped."""
        job = self._plan.job
        phase, count = (net_pb2.kVal, job.validate_steps) if purpose == "validate" else (net_pb2.kTest, job.test_steps)
        if purpose == "last test":
            first = 0
            wanted = self._plan.ends_with_test
        else:
            first = self._cursors[purpose]
            wanted = count > 0
            self._cursors[purpose] += count
        return next(self._crew.spread("visit", [partial(_measure, phase, first, count)])) if wanted else None

    def findings(self) -> dict[str, Any]:
        return {}


def _measure(phase: int, first: int, count: int, trainer: Trainer) -> Metrics:
    return records.measure(trainer.scorer(phase).net, first=first, count=count)


def _close_outputs(trainer: Trainer) -> None:
    if trainer.outputs:
        trainer.outputs.close()
