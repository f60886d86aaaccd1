"""Training on rows as they come, each once, until their feed ends or the job is stopped."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ...feeds.schema.coverage import unused_columns
from ...nets.metrics import Metrics
from ..coordinator.schedule import Purpose
from ..coordinator.stats import JobStats
from ..coordinator.worker_group import WorkerGroup
from ..spec import JobInputs, JobSpec
from .dataset import Dataset
from .feeds import Feed, FolderFeed, TableFeed
from .passes import PassSchedule


class _Round(PassSchedule):
    """One pass over some of a stream's files or tables."""

    def unused_columns(self) -> list[str]:
        return unused_columns(self._spec.input, self._train.formats)

    def _report_pass(self) -> None:
        """Say nothing, since a stream has no passes."""


class StreamSchedule:
    """A `TrainingSchedule` of rounds. Without `tables`, they come from the job's folders.

    Its position is its feed's, and how far the round in hand has come.
    """

    def __init__(
        self, tables: TableFeed | None, spec: JobSpec, inputs: JobInputs, stats: JobStats, position: Mapping[str, Any]
    ) -> None:
        self._spec = spec
        self._stats = stats
        self._tables = tables
        self._feed: Feed = tables or FolderFeed(spec, position, stats.events.warn)
        self._test = Dataset(spec, inputs.test, "the test data")
        self._skipped = position.get("skipped_rows", 0)
        self._named_columns: set[str] = set()
        self._round: _Round | None = None
        self._count_tables()
        if self._feed.holds_round_of(position) and position.get("in_round") and (parts := self._feed.take(wait=False)):
            if position["in_round"]["data"] == Dataset(spec, parts).fingerprint():
                self._round = _Round(spec, JobInputs(parts), stats, position["in_round"])
            else:
                stats.events.warn("The files that the saved run had in hand have changed, so they are begun again.")

    @property
    def finished(self) -> bool:
        return self._feed.has_ended

    def begin(self, workers: WorkerGroup) -> None:
        self._workers = workers
        self._test.begin(workers)
        if self._round:
            self._round.begin(workers)

    def advance(self, until: int, must_pause: Callable[[], bool]) -> bool:
        while not self.finished:
            if self._round is None and not self._begin_round(must_pause):
                break
            assert self._round is not None
            reached = self._round.advance(until, must_pause)
            if not self._round.finished:
                return reached
            self._end_round(self._round)
            if reached or must_pause():
                return reached
        return False

    def position(self) -> dict[str, Any]:
        in_round = self._round.position() if self._round else None
        return {"data": "a stream", **self._feed.position(), "in_round": in_round, "skipped_rows": self._skipped}

    def evaluate(self, purpose: Purpose) -> Metrics | None:
        if purpose == "validate" or not self._test.parts:
            return None
        return self._test.evaluate(self._stats.events.warn)[0]

    def result(self) -> dict[str, Any]:
        return {"skipped_rows": self._skipped + (self._round.result()["skipped_rows"] if self._round else 0)}

    def _begin_round(self, must_pause: Callable[[], bool]) -> bool:
        """Wait for rows. Returns False if the job must pause first, or if there are no more."""
        while not (parts := self._feed.take(wait=True)):
            self._workers.check()
            if self.finished or must_pause():
                return False
        self._round = _Round(self._spec, JobInputs(parts), self._stats, {})
        self._round.begin(self._workers)
        if new := [name for name in self._round.unused_columns() if name not in self._named_columns]:
            self._named_columns.update(new)
            self._stats.events.warn(
                f"The stream has gained {', '.join(map(repr, new))}, which the job leaves out. "
                "To learn new columns, begin another run with --warm-start."
            )
        return True

    def _end_round(self, ended: _Round) -> None:
        self._skipped += ended.result()["skipped_rows"]
        self._round = None
        self._feed.finish_round()
        self._count_tables()
        if not self._feed.take(wait=False):
            self._stats.emit_progress(step=self._workers.step, caught_up=True)

    def _count_tables(self) -> None:
        if self._tables:
            self._stats.totals["tables"] = self._tables.finished_tables
