"""What the controller needs of a way to train. `workers/schedules` has them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol

from ...nets.metrics import Metrics
from ..spec import JobInputs, JobSpec
from .stats import JobStats
from .worker_group import WorkerGroup

Purpose = Literal["validate", "test", "last test"]


class TrainingSchedule(Protocol):
    """Decides what is trained next, and when the job has finished. A new one is made for each attempt."""

    @property
    def finished(self) -> bool: ...

    def begin(self, workers: WorkerGroup) -> None:
        """Take the workers, which have started with the tables as they were at the schedule's position."""

    def advance(self, until: int, must_pause: Callable[[], bool]) -> bool:
        """Train up to a step, a natural break or a wish to pause, and drain. Returns whether it reached the step."""

    def position(self) -> dict[str, Any]:
        """Where it stands at a pause, as JSON for a checkpoint."""

    def evaluate(self, purpose: Purpose) -> Metrics | None:
        """Measure the model at a pause. Returns None if the job has no data for that purpose."""

    def result(self) -> dict[str, Any]:
        """What it adds to the job's result."""


NewSchedule = Callable[[JobSpec, JobInputs, JobStats, Mapping[str, Any]], TrainingSchedule]  # from a saved position
