"""SINGA's way to train: every group makes the same number of steps over records that go round."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from ...nets.metrics import Metrics
from ...protos import net_pb2
from ..coordinator.schedule import Purpose
from ..coordinator.stats import JobStats
from ..coordinator.worker_group import REQUESTS_IN_FLIGHT, WorkerGroup
from ..messages import TrainRequest
from ..spec import JobInputs, JobSpec

_REQUEST_S = 0.2  # about how long a request should take, and so how soon a job can pause


class FixedStepSchedule:
    """A `TrainingSchedule` of steps. Its own position is only where the next test and validation begin."""

    finished = False  # the last step ends it

    def __init__(self, spec: JobSpec, inputs: JobInputs, stats: JobStats, position: Mapping[str, Any]) -> None:
        self._spec = spec
        self._stats = stats
        self._stride = 1
        self._cursors: dict[str, int] = {"test": 0, "validate": 0, **position.get("cursors", {})}

    def begin(self, workers: WorkerGroup) -> None:
        self._workers = workers

    def advance(self, until: int, must_pause: Callable[[], bool]) -> bool:
        groups = self._workers.groups
        requested = {group: group.committed.step for group in groups}
        answered_at = time.monotonic()
        while requested or any(group.open_requests for group in groups):
            pausing = must_pause()
            for group in list(requested):
                while group in requested and group.open_requests < REQUESTS_IN_FLIGHT:
                    requested[group] = step = min(requested[group] + self._stride, max(until, requested[group]))
                    group.send(TrainRequest(until=step, drain=pausing or step >= until))
                    if pausing or step >= until:
                        del requested[group]
            for group in self._workers.answered_groups():
                if self._stats.collect(group) and group is groups[0]:
                    quick = time.monotonic() - answered_at < _REQUEST_S
                    answered_at = time.monotonic()
                    self._stride = min(self._stride * 2, 4096) if quick else max(self._stride * 3 // 4, 1)
            if self._stats.is_progress_due:
                self._stats.emit_progress(step=self._workers.step)
        reached = min(group.committed.step for group in groups) >= until
        if reached and until == self._spec.schedule.last_step:
            self._stats.emit_progress(step=until)
            self._workers.call_trainers(lambda trainer: trainer.close_outputs())
        return reached

    def position(self) -> dict[str, Any]:
        return {"cursors": dict(self._cursors)}

    def evaluate(self, purpose: Purpose) -> Metrics | None:
        """Test on the next records. The last test starts at the first record instead, so that it can be repeated."""
        schedule = self._spec.schedule
        phase = net_pb2.kVal if purpose == "validate" else net_pb2.kTest
        count = schedule.validate_batches if purpose == "validate" else schedule.test_batches
        if purpose == "last test":
            first = 0
            wanted = schedule.ends_with_test
        else:
            first = self._cursors[purpose]
            wanted = count > 0
            self._cursors[purpose] += count
        if not wanted:
            return None
        return next(self._workers.map(lambda _, trainer: trainer.evaluate_records(phase, first, count), [None]))

    def result(self) -> dict[str, Any]:
        return {}
