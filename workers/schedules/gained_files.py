"""Resuming on input that has gained files: the saved run's own are finished, and then only the new are trained."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...nets.metrics import Metrics
from ..coordinator.schedule import NewSchedule, Purpose
from ..coordinator.stats import JobStats
from ..coordinator.worker_group import WorkerGroup
from ..spec import JobInputs, JobSpec
from .dataset import Dataset

Files = list[tuple[str, Any]]  # each file or table, after its digest


class GainedFiles:
    """A `TrainingSchedule` that runs another over the files in hand, and then one more over those that wait.

    Its position adds the digests of the `files` in hand and of the `trained_files` before them.
    """

    def __init__(
        self, new_schedule: NewSchedule, spec: JobSpec, inputs: JobInputs, stats: JobStats, position: Mapping[str, Any]
    ) -> None:
        self._new_schedule = new_schedule
        self._spec = spec
        self._inputs = inputs
        self._stats = stats
        self._trained: list[str] = position.get("trained_files", [])
        every = list(zip(Dataset(spec, inputs.train).digests(), inputs.train, strict=True))
        saved = position.get("files", [])
        trained, others = _divided(every, self._trained)
        self._files, self._waiting = _divided(others, saved)
        if len(self._files) < len(saved) and position["finished"] and (trained or self._files):
            # Some have gone, as from a folder that keeps only the last days. The saved position is no longer needed.
            self._trained = [*self._trained, *saved]
            self._files = []
        elif len(self._files) < len(saved) or not self._files:
            self._files = others or every
            self._waiting = []
            if not others:
                self._trained = []
        self._schedule = new_schedule(spec, self._over(self._files), stats, position if self._files else {})

    @property
    def finished(self) -> bool:
        return self._has_finished_files and not self._waiting

    def begin(self, workers: WorkerGroup) -> None:
        self._workers = workers
        self._schedule.begin(workers)

    def advance(self, until: int, must_pause: Callable[[], bool]) -> bool:
        if self._has_finished_files and self._waiting:
            self._begin_waiting()
        return self._schedule.advance(until, must_pause)

    def position(self) -> dict[str, Any]:
        files = {"files": [digest for digest, _ in self._files], "trained_files": self._trained}
        return self._schedule.position() | files | {"finished": self._has_finished_files}

    def evaluate(self, purpose: Purpose) -> Metrics | None:
        return self._schedule.evaluate(purpose)

    def result(self) -> dict[str, Any]:
        return self._schedule.result()

    @property
    def _has_finished_files(self) -> bool:
        return not self._files or self._schedule.finished

    def _over(self, files: Files) -> JobInputs:
        return self._inputs._replace(train=[part for _, part in files])

    def _begin_waiting(self) -> None:
        self._trained = [*self._trained, *(digest for digest, _ in self._files)]
        self._files = self._waiting
        self._waiting = []
        count = len(self._files)
        self._stats.events.log(f"Training {count:,} new or changed file{'s' * (count > 1)}, from the first row.")
        spec = replace(self._spec, schedule=replace(self._spec.schedule, refit=False))  # that would forget the others
        self._schedule = self._new_schedule(spec, self._over(self._files), self._stats, {})
        self._schedule.begin(self._workers)


def _divided(files: Files, digests: Sequence[str]) -> tuple[Files, Files]:
    """Return the files that have these digests, and the others. A further copy of a file is one of the others."""
    left = Counter(digests)
    known: Files = []
    others: Files = []
    for digest, part in files:
        (known if left[digest] > 0 else others).append((digest, part))
        left[digest] -= 1
    return known, others
