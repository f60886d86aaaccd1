"""Runs a job: starts its crew, trains from pause to pause, tests and saves, and rolls back when a node is lost."""

from __future__ import annotations

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from ...nets.metrics import Metrics
from ...protos import job_pb2
from ...protos.errors import JobError
from ...tables.memory.mapped_file import OutOfMemory
from ..model.logging_hook import metrics_line
from ..runtime.launcher import ActorLostError, Launcher, NewLauncher, PlacementError, Stopped
from ..singa.schedule import Steps
from ..spec import JobInputs, Plan
from ..trainer.service import Trainer
from .checkpoints import Checkpoints
from .eviction import Sweeper
from .final_stats import findings, totals_of
from .geo_checkpoint import load_copies
from .live_stats import gauges
from .passes import Passes
from .restore import fill_tables, saved_progress
from .schedule import Course, marks_for
from .stats import Event, JobStats
from .triggers import Timetable
from .worker_group import WorkerGroup

_LISTEN_S = 1.5
_MOST_ROLLBACKS = 5  # to one and the same checkpoint


class Coordinator:
    """`run` takes as long as the job. Other threads call `listen` and `stop` meanwhile."""

    def __init__(self, new_launcher: NewLauncher, plan: Plan, data: JobInputs) -> None:
        self._new_launcher = new_launcher
        self._plan = plan
        self._data = data
        self._checkpoints = Checkpoints(plan.out)
        self._timetable = Timetable(plan.job)
        self._tally = JobStats()
        self._stopping = threading.Event()

    def run(self) -> dict[str, Any]:
        """The figures of the finished run, or of the stopped one, which then has `stopped_at` its checkpoint."""
        try:
            return self._run_and_roll_back()
        finally:
            self._tally.emit("end")

    def listen(self) -> list[Event]:
        """The events since the last call. It waits a short while for the first."""
        events = []
        with contextlib.suppress(queue.Empty):
            events.append(self._tally.events.get(timeout=_LISTEN_S))
            while True:
                events.append(self._tally.events.get_nowait())
        if progress := [event for event in events if event["event"] == "progress"]:
            progress[-1].update(gauges(self._crew))
        return events

    def stop(self) -> None:
        """Ask for a checkpoint and an early end."""
        self._stopping.set()

    def _run_and_roll_back(self) -> dict[str, Any]:
        saved = self._checkpoints.latest() if self._plan.job.resume else None
        if saved:
            self._tally.restore(saved_progress(saved)["totals"])
        self._safe = saved
        rollbacks = [saved]
        while True:
            with contextlib.closing(self._new_launcher()) as launcher:
                try:
                    return self._attempt(launcher)
                except Stopped:
                    return self._stopped_at_last_checkpoint()
                except PlacementError as error:
                    raise JobError(f"{error}. The last checkpoint is {self._safe}; go on with --resume") from None
                except ActorLostError as lost:
                    if not self._safe:
                        remedy = "There is no checkpoint to go back to; --checkpoint-every SECONDS makes them"
                        raise JobError(f"{lost}. {remedy}") from None
                    if self._stopping.is_set():
                        self._tally.tell(f"{lost}.")
                        return self._stopped_at_last_checkpoint()
                    rollbacks.append(self._safe)
                    if rollbacks.count(self._safe) > _MOST_ROLLBACKS:
                        raise JobError(f"{lost}. Going back to {self._safe} has not helped") from None
                    self._tally.tell(f"{lost}. Going back to {self._safe}.")
                    self._tally.totals["rollbacks"] += 1

    def _stopped_at_last_checkpoint(self) -> dict[str, Any]:
        """The figures of a job that was told to stop while it had no tables to save."""
        assert self._safe is not None
        self._tally.restore(saved_progress(self._safe)["totals"])
        return {**totals_of(self._tally), "stopped_at": self._safe}

    def _attempt(self, launcher: Launcher) -> dict[str, Any]:
        plan = self._plan
        progress = saved_progress(self._safe) if self._safe else {}
        self._course = course = _course_class(plan)(plan, self._data, self._tally, progress.get("position", {}))
        if self._tally.started_over:
            progress = {}
            self._tally.started_over = False
        self._due: list[str] = progress.get(
            "due", self._timetable.due(plan.job.step)
        )  # at this pause, and not yet done
        self._crew = crew = WorkerGroup(launcher, plan, self._tally.tell)
        fill_tables(crew, self._safe)
        self._checkpoints.base = None
        crew.start(marks_for(plan.groups, progress.get("marks", ()), plan.job.step))
        if self._safe:
            load_copies(crew, self._safe)
        self._sweeper = Sweeper(crew, progress.get("sweeper", {}))
        course.begin(crew)
        if plan.job.precision not in crew.ask_trainers("visit", _precision):
            self._tally.tell(f"This processor lacks {plan.job.precision} instructions, so the job runs in float32.")
        self._tally.start_clock()
        try:
            finished = self._train()
        except OutOfMemory as error:
            raise JobError(f"{error} {self._save_after_failure()}") from None
        if not finished:
            return {**findings(crew, course, self._tally), "stopped_at": self._save()}
        result = findings(crew, course, self._tally)
        self._save(final=True)
        if (metrics := self._measure("last test")) is not None:
            result |= {**course.findings(), "test": metrics.report(), "curves": metrics.curves()}
        return result

    def _train(self) -> bool:
        """Return whether the end was reached."""
        crew = self._crew
        timetable = self._timetable
        every_s = self._plan.job.checkpoint_seconds or math.inf
        stop = min(group.done.step for group in crew.groups)  # the last one that all have come to
        self._next_save = time.monotonic() + every_s
        while not self._course.finished and stop < timetable.last_step:
            if self._stopping.is_set():
                return False
            due = self._due
            self._due = []
            for purpose in ("validate", "test"):
                if purpose in due:
                    self._measure(purpose)
            if "checkpoint" in due or time.monotonic() >= self._next_save:
                self._save()
                self._next_save = time.monotonic() + every_s
            until = min(timetable.next_stop(stop), self._sweeper.next_step)
            if self._course.advance(until, self._must_pause):
                stop = until
                self._due = timetable.due(until)
            crew.reconcile()
            if stop >= self._sweeper.next_step:
                self._sweeper.evict()
                self._sweeper.plan_next()
            elif self._course.finished:
                self._sweeper.evict()
        return True

    def _must_pause(self) -> bool:
        return self._stopping.is_set() or time.monotonic() >= self._next_save

    def _measure(self, purpose: str) -> Metrics | None:
        metrics = self._course.measure(purpose)
        if metrics is not None:
            step = self._crew.step
            report = metrics.report()
            self._tally.emit(purpose.split()[-1], step=step, rows=self._tally.totals["rows"], metrics=report)
            if purpose != "last test":
                self._tally.tell(f"{purpose.capitalize()} @ step {step}: {metrics_line(report)}")
        return metrics

    def _save(self, *, final: bool = False) -> str:
        progress = {
            "position": self._course.position(),
            "marks": [group.done for group in self._crew.groups],
            "due": [action for action in self._due if action != "checkpoint"],
            "sweeper": self._sweeper.state(),
            "totals": self._tally.state(),
        }
        self._safe = self._checkpoints.save(self._crew, progress, final=final)
        if not final:
            self._tally.emit("checkpoint", step=self._crew.step, rows=self._tally.totals["rows"], folder=self._safe)
        return self._safe

    def _save_after_failure(self) -> str:
        self._crew.abandon_orders()
        self._crew.reconcile()
        return f"What has been learned is saved in {self._save()}; go on from there with --resume."


def _precision(trainer: Trainer) -> str:
    return trainer.loop.learner.net.precision


def _course_class(plan: Plan) -> Callable[[Plan, JobInputs, JobStats, Mapping[str, Any]], Course]:
    if plan.job.mode == job_pb2.owlqn:
        from ..owlqn import OwlqnSchedule

        return OwlqnSchedule
    if plan.job.input.holdout:
        from .early_stopping import EarlyStopping

        return EarlyStopping
    return Steps if plan.reads_records else Passes
