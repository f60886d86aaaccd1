"""The coordinator, as a driver calls it. It chooses a job's policies, and runs the controller with them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ..tables.service.remote import Stub, remote
from .coordinator.checkpoints import Checkpoints
from .coordinator.controller import JobController
from .coordinator.events import Event, EventQueue
from .coordinator.policies import Policies, RollbackPolicy, Triggers
from .coordinator.resizing import Scaling
from .coordinator.restore import init_or_restore
from .coordinator.schedule import NewSchedule, TrainingSchedule
from .coordinator.stats import JobStats, live_stats
from .modes import OWLQN
from .runtime.launcher import ActorLostError, Launcher
from .schedules.early_stopping import EarlyStopping
from .schedules.feeds import TableFeed
from .schedules.fixed_steps import FixedStepSchedule
from .schedules.gained_files import GainedFiles
from .schedules.passes import PassSchedule
from .schedules.stream import StreamSchedule
from .shards.shard_map import ShardMap
from .spec import JobInputs, JobSpec

_LISTEN_S = 1.5


class Coordinator:
    """Runs one job. `run` takes as long as the job, and other threads call the rest meanwhile."""

    def __init__(self, new_launcher: Callable[[], Launcher], scaling: Scaling | None = None) -> None:
        self._scaling = scaling
        self._new_launcher = new_launcher
        self._events = EventQueue()
        self._stopping = threading.Event()
        self._finishing = threading.Event()
        self._tables = TableFeed()
        self._controller: JobController | None = None

    def run(self, spec: JobSpec, inputs: JobInputs) -> dict[str, Any]:
        """Train, and return the result's figures. A job that was stopped has `stopped_at`, its checkpoint.

        Raises InputError for bad data, and JobError if the job fails.
        """
        try:
            checkpoints = Checkpoints(spec.checkpoints.out)
            fill_tables = partial(init_or_restore, pretrained=inputs.pretrained)
            new_schedule = partial(_new_schedule, self._tables, inputs)
            policies = Policies(
                self._new_launcher,
                new_schedule,
                Triggers(spec),
                checkpoints,
                RollbackPolicy(),
                fill_tables,
                self._scaling,
            )
            self._controller = JobController(spec, policies, self._events, self._stopping, self._finishing)
            return self._controller.run()
        finally:
            self._tables.close()
            self._events.emit("end")

    def listen(self) -> list[Event]:
        """Return the events since the last call, waiting a short while for the first."""
        events = self._events.take(_LISTEN_S)
        progress = [event for event in events if event["event"] == "progress"]
        if progress and self._controller and (attempt := self._controller.attempt):
            progress[-1].update(live_stats(attempt.workers))
        return events

    def shard_map(self, node: str | None, newer_than: int) -> ShardMap:
        """Answer a worker whose shard is lost or has refused it, as a `Directory` does."""
        if not (self._controller and (shards := self._controller.shards)):
            raise ActorLostError("the job's shards", "they have ended")
        return shards.shard_map(node, newer_than)

    def stop(self) -> None:
        """Ask for a checkpoint and an early end."""
        self._stopping.set()

    def finish(self) -> None:
        """Ask for an early end, with the model and the test that any job ends with."""
        self._finishing.set()
        self._stopping.set()

    def offer(self, table: Any) -> bool:
        """Give a stream one more table, and wait for room for the next. Returns whether more are wanted."""
        return self._tables.offer(table)

    def end_tables(self) -> None:
        """Have a stream end once it has trained the tables that it was offered."""
        self._tables.close()


class CoordinatorStub(Stub):
    """The calls that a `Coordinator` takes."""

    run = remote(Coordinator.run)
    listen = remote(Coordinator.listen)
    stop = remote(Coordinator.stop)
    finish = remote(Coordinator.finish)
    offer = remote(Coordinator.offer)
    end_tables = remote(Coordinator.end_tables)


def _new_schedule(
    tables: TableFeed, inputs: JobInputs, spec: JobSpec, stats: JobStats, position: Mapping[str, Any]
) -> TrainingSchedule:
    return _schedule_class(spec, tables)(spec, inputs, stats, position)


def _schedule_class(spec: JobSpec, tables: TableFeed) -> NewSchedule:
    if spec.is_stream:
        return partial(StreamSchedule, tables if spec.input.from_iterable else None)
    if spec.mode == OWLQN:
        from .schedules.owlqn import OwlqnSchedule

        return OwlqnSchedule
    if spec.model.reads_records:
        return FixedStepSchedule
    return partial(GainedFiles, EarlyStopping if spec.input.holdout or spec.input.validates else PassSchedule)
