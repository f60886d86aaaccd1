"""The state machine that runs a job.

    STARTING -> PAUSED <-> TRAINING
                  |-> RESIZING -> RESTARTING -> PAUSED
                  |-> FINISHING or STOPPING -> DONE

An attempt has workers of its own. After a resize, the next keeps the shards and goes on from the pause. If rows have
been lost, the next has new shards, and is STARTING at the last checkpoint.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ...nets.metrics import Metrics
from ...protos.errors import InputError, JobError
from ...tables.memory.mapped_file import OutOfMemory
from ..messages import Progress
from ..model.logging_hook import metrics_line
from ..modes import OWLQN
from ..runtime.launcher import ActorLostError, Launcher, PlacementError, Stopped
from ..shards.manager import ShardManager
from ..spec import JobSpec
from .events import EventQueue
from .eviction_trigger import EvictionTrigger
from .geo_checkpoint import load_local_tables, set_aside_local_tables, take_over_local_tables
from .job_shards import follow_trainers, start_shards
from .policies import Policies
from .publisher import Publisher
from .resizing import Handover, ResizeTrigger
from .restore import saved_state
from .schedule import Purpose, TrainingSchedule
from .stats import JobStats, final_stats
from .worker_group import WorkerGroup, resources_for

_MOST_LOSSES_IN_A_RESIZE = 8

_logger = logging.getLogger(__name__)


class State(Enum):
    """What the controller does next."""

    STARTING = auto()  # start the workers, and fill the tables
    PAUSED = auto()  # every push has arrived: test and save, if that is due
    TRAINING = auto()  # up to the next pause
    RESIZING = auto()  # end the workers, and keep the shards
    RESTARTING = auto()  # move the shards, and start other workers
    FINISHING = auto()  # save the model, and test it
    STOPPING = auto()  # save a checkpoint, on request
    DONE = auto()


@dataclass
class Attempt:
    """One start of a job's workers, at its beginning or later. A rollback or a resize makes another."""

    workers: WorkerGroup
    schedule: TrainingSchedule
    eviction: EvictionTrigger
    resize: ResizeTrigger
    step: int  # the last planned pause that every group has come to
    due: list[str]  # the actions owed at this pause


class JobController:
    """Runs one job, on the calling thread. Another may set `stopping`, to have it end at a checkpoint.

    If `finishing` is set by then, the job ends as if its data had: with its model and its test.
    """

    def __init__(
        self,
        spec: JobSpec,
        policies: Policies,
        events: EventQueue,
        stopping: threading.Event,
        finishing: threading.Event | None = None,
    ) -> None:
        self.attempt: Attempt | None = None
        self.shards: ShardManager | None = None
        self._spec = spec
        self._policies = policies
        self._events = events
        self._stopping = stopping
        self._finishing = finishing or threading.Event()
        self._stats = JobStats(events, spec.schedule.progressive_rows)
        self._publisher = Publisher(spec, events)
        self._saved_work = (-1, 0)  # at the last save
        self._launcher: Launcher | None = None
        self._checkpoint: str | None = None  # the save that a new attempt would start from
        self._handover: Handover | None = None  # during a resize
        self._nodes = 0  # with trainers, for which the spec has been fitted
        self._has_saved_for_drain = False
        self._result: dict[str, Any] = {}

    def run(self) -> dict[str, Any]:
        """Run the job, and return its figures. A job that was stopped has `stopped_at`, its checkpoint."""
        if self._spec.checkpoints.resume and (latest := self._policies.checkpoints.latest()):
            self._checkpoint = latest
            self._stats.restore(saved_state(latest)["totals"])
        state = State.STARTING
        try:
            while state is not State.DONE:
                _logger.debug("The job is %s", state.name)
                state = self._step_or_recover(state)
        finally:
            self._end_attempt()
            self._publisher.close()
        return self._result

    def _step_or_recover(self, state: State) -> State:
        try:
            return self._step(state)
        except Stopped:
            return self._stop_at_last_checkpoint()
        except PlacementError as error:
            raise JobError(f"{error}. The last checkpoint is {self._checkpoint}; go on with --resume") from None
        except ActorLostError as lost:
            return self._roll_back(lost.with_traceback(None))

    def _step(self, state: State) -> State:
        if state is State.STARTING:
            return self._start()
        if state is State.RESTARTING:
            assert self._handover is not None
            return self._restart_or_save(self._handover)
        assert self.attempt is not None
        if state is State.RESIZING:
            return self._resize(self.attempt)
        if state is State.FINISHING:
            return self._finish(self.attempt)
        if state is State.STOPPING:
            return self._stop(self.attempt)
        try:
            return self._pause(self.attempt) if state is State.PAUSED else self._train(self.attempt)
        except OutOfMemory as error:
            self.attempt.workers.abort_requests()
            self.attempt.workers.sync_replicas()
            saved = self._save(self.attempt)
            raise JobError(
                f"{error} What has been learned is saved in {saved}; go on from there with --resume."
            ) from None

    def _start(self) -> State:
        self._publisher.wait()
        self._launcher = launcher = self._policies.new_launcher()
        nodes = self._reserve(launcher)
        self.shards = start_shards(launcher, self._spec, nodes)
        if self.shards.published.copies < self._spec.cluster.replicas:
            self._events.warn("There is only one node, so each row has one copy until another node comes.")
        workers = WorkerGroup(launcher, self._spec, self.shards, nodes, self._events.warn)
        saved = saved_state(self._checkpoint) if self._checkpoint else {}
        schedule = self._policies.new_schedule(self._spec, self._stats, saved.get("position", {}))
        if self._stats.started_over:
            self._stats.started_over = False
            saved = {}
        workers.create_tables()
        self._policies.fill_tables(workers, self._checkpoint)
        workers.start(_progress_of_groups(self._spec, saved.get("marks", ())))
        if self._checkpoint:
            load_local_tables(workers, self._checkpoint)
        self._begin_attempt(launcher, workers, schedule, saved)
        precision = self._spec.model.precision
        if precision not in workers.call_trainers(lambda trainer: trainer.precision()):
            self._events.warn(f"This processor lacks {precision} instructions, so the job runs in float32.")
        self._stats.start_clock()
        self._policies.triggers.restart_save_timer()
        return State.PAUSED

    def _reserve(self, launcher: Launcher, meanwhile: Callable[[], None] = lambda: None) -> list[str]:
        """Find room for the trainers, fit the job to it, and return each trainer's node."""
        nodes = launcher.reserve(resources_for(self._spec.cluster), meanwhile)
        size = len(nodes), len(set(nodes))
        if self._policies.scaling and self._nodes and size != (self._spec.cluster.trainers, self._nodes):
            self._spec = self._policies.scaling.fit(self._spec, *size)
        self._nodes = len(set(nodes))
        return nodes

    def _begin_attempt(
        self, launcher: Launcher, workers: WorkerGroup, schedule: TrainingSchedule, saved: Mapping[str, Any]
    ) -> None:
        self._policies.checkpoints.base = None
        self._publisher.begin(workers)
        has_same_groups = len(saved.get("marks", ())) == len(workers.groups)
        eviction = EvictionTrigger(workers, saved.get("sweeper", {}) if has_same_groups else {})
        schedule.begin(workers)
        resize = ResizeTrigger(workers, launcher, self._policies.scaling)
        step = min(group.committed.step for group in workers.groups)
        due = saved.get("due", self._policies.triggers.due(self._spec.schedule.first_step))
        self.attempt = Attempt(workers, schedule, eviction, resize, step, due)
        self._saved_work = (-1, 0)

    def _resize(self, attempt: Attempt) -> State:
        workers = attempt.workers
        self._publisher.wait()
        if self._spec.mode == OWLQN:  # its history lies on the shards by row number, and moves only in a save
            self._save(attempt)
            self._end_attempt()
            return State.STARTING
        set_aside_local_tables(workers)
        state = self._state_of(attempt) | {"due": attempt.due}
        self._handover = Handover(self._spec, workers.shards, workers.step, state, attempt.resize.reason() or "")
        self.attempt = None
        workers.stop()
        return State.RESTARTING

    def _restart_or_save(self, handover: Handover) -> State:
        """Restart the job. Nothing trains meanwhile, so it may try again after a loss, and is saved if it must end."""
        try:
            return self._restart(handover)
        except ActorLostError:
            handover.losses += 1
            if handover.losses > _MOST_LOSSES_IN_A_RESIZE:
                raise
            handover.shards.mend()
            return State.RESTARTING
        except (Stopped, InputError, JobError):
            self._policies.checkpoints.base = None
            self._checkpoint = self._policies.checkpoints.save(handover, handover.state)
            self._events.emit(
                "checkpoint", step=handover.step, rows=self._stats.totals["rows"], folder=self._checkpoint
            )
            raise

    def _restart(self, handover: Handover) -> State:
        launcher = self._launcher
        assert launcher is not None
        shards = handover.shards
        shards.evacuate(replace=bool(self._spec.cluster.shards))  # first, since room for trainers may be long in coming
        nodes = self._reserve(launcher, shards.tend)
        follow_trainers(shards, launcher, self._spec, nodes, self._events.warn)
        workers = WorkerGroup(launcher, self._spec, shards, nodes, self._events.warn)
        try:
            schedule = self._policies.new_schedule(self._spec, self._stats, handover.state["position"])
            workers.start(_progress_of_groups(self._spec, handover.state["marks"]))
            take_over_local_tables(workers)
            self._begin_attempt(launcher, workers, schedule, handover.state)
        except ActorLostError:
            workers.stop()
            raise
        self._handover = None
        self._stats.report_resize(workers, handover.reason, time.monotonic() - handover.began)
        return State.PAUSED

    def _pause(self, attempt: Attempt) -> State:
        triggers = self._policies.triggers
        if attempt.schedule.finished or attempt.step >= triggers.last_step:
            return State.FINISHING
        if self._stopping.is_set():
            return State.FINISHING if self._finishing.is_set() else State.STOPPING
        if attempt.resize.reason():
            return State.RESIZING
        due = attempt.due
        attempt.due = []
        if "validate" in due:
            self._evaluate(attempt, "validate")
        if "test" in due:
            self._evaluate(attempt, "test")
        with self._stats.pausing():
            if "checkpoint" in due or self._is_time_to_save(attempt):
                self._save(attempt)
                self._has_saved_for_drain = attempt.resize.is_ending
                triggers.restart_save_timer()
            if self._publisher.is_due(attempt.workers):
                self._publisher.publish(attempt.workers, self._stats.totals["rows"])
        return State.TRAINING

    def _train(self, attempt: Attempt) -> State:
        triggers = self._policies.triggers
        next_pause = triggers.next_pause(attempt.step)
        until = min(next_pause, attempt.eviction.next_step)
        if attempt.schedule.advance(until, lambda: self._must_pause(attempt)):
            attempt.step = until
            attempt.due = triggers.due(until)
        with self._stats.pausing():
            if attempt.step >= attempt.eviction.next_step:
                attempt.eviction.plan_next(attempt.eviction.evict())
                if attempt.step < next_pause and not (attempt.schedule.finished or self._must_pause(attempt)):
                    return State.TRAINING  # eviction alone needs no exchange of dense weights
            elif attempt.schedule.finished:
                attempt.eviction.evict()
            attempt.workers.sync_replicas()
        return State.PAUSED

    def _must_pause(self, attempt: Attempt) -> bool:
        if self._stopping.is_set() or attempt.resize.reason():
            return True
        return self._is_time_to_save(attempt) or self._publisher.is_due(attempt.workers)

    def _is_time_to_save(self, attempt: Attempt) -> bool:
        """A stream that waits for rows has nothing new to save."""
        is_time = self._policies.triggers.is_time_to_save() or (
            attempt.resize.is_ending and not self._has_saved_for_drain
        )
        return is_time and not (self._spec.is_stream and self._work(attempt) == self._saved_work)

    def _work(self, attempt: Attempt) -> tuple[int, int]:
        """An iterable's table may be found to be finished only after its last step has been saved."""
        return attempt.workers.steps, self._stats.totals["tables"]

    def _finish(self, attempt: Attempt) -> State:
        self._result = final_stats(attempt.workers, self._stats) | attempt.schedule.result()
        self._save(attempt, final=True)
        self._publisher.finish(attempt.workers, self._stats.totals["rows"])
        if (metrics := self._evaluate(attempt, "last test")) is not None:
            self._result |= {**attempt.schedule.result(), "test": metrics.report(), "curves": metrics.curves()}
        return State.DONE

    def _stop(self, attempt: Attempt) -> State:
        self._result = final_stats(attempt.workers, self._stats) | attempt.schedule.result()
        self._result["stopped_at"] = self._save(attempt)
        if attempt.workers.steps:
            self._publisher.finish(attempt.workers, self._stats.totals["rows"])
        return State.DONE

    def _roll_back(self, lost: ActorLostError) -> State:
        if self._checkpoint and self._stopping.is_set():
            self._events.warn(f"{lost}.")
            return self._stop_at_last_checkpoint()
        try:
            checkpoint = self._policies.failure.allow(lost, self._checkpoint)
        except JobError as error:
            raise error from None
        self._events.warn(f"{lost}. Going back to {checkpoint}.")
        self._stats.totals["rollbacks"] += 1
        self._end_attempt()
        return State.STARTING

    def _stop_at_last_checkpoint(self) -> State:
        """End a job that was told to stop while it had no tables to save."""
        assert self._checkpoint is not None
        self._stats.restore(saved_state(self._checkpoint)["totals"])
        self._result = {**self._stats.throughput(), "stopped_at": self._checkpoint}
        return State.DONE

    def _end_attempt(self) -> None:
        launcher = self._launcher
        self._launcher = None
        self.attempt = None
        self.shards = None
        self._handover = None
        if launcher:
            launcher.close()

    def _evaluate(self, attempt: Attempt, purpose: Purpose) -> Metrics | None:
        metrics = attempt.schedule.evaluate(purpose)
        if metrics is not None:
            step = attempt.workers.step
            report = metrics.report()
            event = "validate" if purpose == "validate" else "test"
            self._events.emit(event, step=step, rows=self._stats.totals["rows"], metrics=report)
            if purpose != "last test":
                self._events.log(f"{purpose.capitalize()} @ step {step}: {metrics_line(report)}")
        return metrics

    def _state_of(self, attempt: Attempt) -> dict[str, Any]:
        return {  # these keys are part of the saved format
            "position": attempt.schedule.position(),
            "marks": [group.committed for group in attempt.workers.groups],
            "due": [action for action in attempt.due if action != "checkpoint"],
            "sweeper": attempt.eviction.state(),
            "totals": self._stats.state(),
        }

    def _save(self, attempt: Attempt, *, final: bool = False) -> str:
        workers = attempt.workers
        self._checkpoint = self._policies.checkpoints.save(workers, self._state_of(attempt), final=final)
        self._saved_work = self._work(attempt)
        if not final or self._spec.input.from_iterable:  # whose source must learn what it need not give again
            totals = self._stats.totals
            fed = {"tables": totals["tables"]} if self._spec.input.from_iterable else {}
            self._events.emit("checkpoint", step=workers.step, rows=totals["rows"], folder=self._checkpoint, **fed)
        return self._checkpoint


def _progress_of_groups(spec: JobSpec, saved: Sequence[Sequence[int]]) -> list[Progress]:
    """Where each group starts. With another number of groups than were saved, they all go on from the furthest step.

    They then share the rows equally, so that a schedule which counts the job's samples goes on where it was.
    """
    progress = [Progress(*pair) for pair in saved]
    if len(progress) == spec.cluster.groups:
        return progress
    step = max((each.step for each in progress), default=spec.schedule.first_step)
    rows = sum(each.rows for each in progress) // spec.cluster.groups
    return [Progress(step, rows)] * spec.cluster.groups
