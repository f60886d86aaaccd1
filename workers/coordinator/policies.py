"""The decisions that the controller leaves to others: when to pause, when to save, and what a failure means."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...protos.errors import JobError
from ..runtime.launcher import ActorLostError, Launcher
from ..spec import JobSpec
from .checkpoints import Checkpoints
from .resizing import Scaling
from .restore import init_or_restore
from .schedule import TrainingSchedule
from .stats import JobStats
from .worker_group import WorkerGroup

_MOST_ROLLBACKS = 5  # to one and the same checkpoint


class Triggers:
    """When a job validates, tests, saves and ends. Step t means after t updates."""

    def __init__(self, spec: JobSpec) -> None:
        self.last_step = spec.schedule.last_step
        self._periods = {
            "validate": spec.schedule.validate,
            "test": spec.schedule.test,
            "checkpoint": spec.checkpoints.steps,
        }
        self._save_every_s = spec.checkpoints.seconds or math.inf
        self._save_at = math.inf

    def due(self, step: int) -> list[str]:
        """The actions that are due at a step."""
        return [action for action, period in self._periods.items() if period.includes(step)]

    def next_pause(self, step: int) -> int:
        """The first step after this one at which the job must pause."""
        return min(self.last_step, *(period.next_after(step) for period in self._periods.values()))

    def restart_save_timer(self) -> None:
        self._save_at = time.monotonic() + self._save_every_s

    def is_time_to_save(self) -> bool:
        return time.monotonic() >= self._save_at


class RollbackPolicy:
    """After a loss that cannot be mended in place, go back to the last checkpoint, but not for ever."""

    def __init__(self) -> None:
        self._rollbacks: Counter[str] = Counter()

    def allow(self, lost: ActorLostError, checkpoint: str | None) -> str:
        """Count a rollback, and return the checkpoint to go back to. Raises JobError if the job should end instead."""
        if checkpoint is None:
            raise JobError(f"{lost}. There is no checkpoint to go back to; --checkpoint-every SECONDS makes them")
        self._rollbacks[checkpoint] += 1
        if self._rollbacks[checkpoint] > _MOST_ROLLBACKS:
            raise JobError(f"{lost}. Going back to {checkpoint} has not helped")
        return checkpoint


class Policies(NamedTuple):
    """All that a `JobController` is given to decide with."""

    new_launcher: Callable[[], Launcher]  # where the workers run
    new_schedule: Callable[[JobSpec, JobStats, Mapping[str, Any]], TrainingSchedule]  # from a saved position, or {}
    triggers: Triggers
    checkpoints: Checkpoints
    failure: RollbackPolicy
    fill_tables: Callable[[WorkerGroup, str | None], None] = init_or_restore  # from a checkpoint, or None
    scaling: Scaling | None = None  # where the cluster may change
