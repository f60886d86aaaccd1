"""What the coordinator needs of each way to train: passes over files, a number of steps, or a line search."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ...nets.metrics import Metrics
from ..messages import Progress
from .worker_group import WorkerGroup


class Course(Protocol):
    """It is built from the plan, the data, a Tally and the `position` of a checkpoint, or an empty one."""

    @property
    def finished(self) -> bool: ...

    def begin(self, crew: WorkerGroup) -> None:
        """The crew has started, with the tables as they were at the position."""

    def advance(self, until: int, must_pause: Callable[[], bool]) -> bool:
        """Train up to a step, a natural break or a wish to pause, and settle. Return whether it was the step."""

    def position(self) -> dict[str, Any]:
        """As JSON, at a pause."""

    def measure(self, purpose: str) -> Metrics | None:
        """For a "validate", a "test" or the "last test", at a pause. None if the job has no such data."""

    def findings(self) -> dict[str, Any]:
        """What it adds to the result."""


def marks_for(groups: int, saved: Sequence[Sequence[int]], first_step: int) -> list[Progress]:
    """With another number of groups than were saved, they all go on from the furthest."""
    marks = [Progress(*mark) for mark in saved]
    return marks if len(marks) == groups else [max(marks, default=Progress(first_step, 0))] * groups
