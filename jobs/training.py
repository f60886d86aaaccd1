"""The driver's side of a run: start the coordinator, listen to it, and keep the run's folder."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

from ..protos.errors import InputError
from ..tables.remote import Handle
from ..workers.coordinator import Coordinator
from ..workers.launcher import LocalLauncher, OnThreads
from ..workers.plan import Data, Plan
from . import defaults
from .flags import Settings, checked, path
from .progress import Progress, say
from .resolve import resolve
from .result import Result
from .run_folder import RunFolder


def train(job: str | os.PathLike[str] | None = None, **settings: Any) -> Result:
    """Train a model, and return its figures and the model itself.

    The keywords are the flags of `rayps train`, with underscores. The usual ones:

        train, test: paths, or pandas, Polars or Arrow tables, or Ray Data datasets
        label: the column to predict
        model: "lr", "fm", "dnn", "wide_deep", "deepfm" (the default) or "dcn"
        out: the run's folder, by default a new one under runs/
        local: True to run in this process, without Ray
        set: any field of the job, as in {"updater.learning_rate.base_lr": 0.01}

    `job` is a job file. Raises InputError for bad input, and JobError if the job fails.
    An interrupt saves a checkpoint and frees everything; `resume=True` goes on from there.
    """
    return run(None if job is None else path(job), checked(settings), began=time.monotonic())


def run(job_file: str | None, settings: Settings, *, began: float) -> Result:
    if settings.get("local") and "address" in settings:
        raise InputError("--local runs without Ray, so it takes no --address; keep one")
    folder = RunFolder(settings.get("out"), resume=settings.get("resume", False))
    plan, data, notices = resolve(job_file, settings, folder.saved_job())
    if not data.train:
        raise InputError("there is no data to train on; name it with --train PATH")
    if plan.job.resume and not folder.latest:
        notices.append(f"{folder.place} has no checkpoint yet, so the run starts from the beginning.")
    for notice in notices:
        say(notice)
    try:
        with _coordinator(plan, data, settings, folder) as coordinator:
            figures = _follow(coordinator, folder, Progress(data.rows * plan.job.input.passes), began)
    except BaseException:
        folder.withdraw()
        raise
    if "stopped_at" in figures:
        raise KeyboardInterrupt(
            f"Stopped after {figures['rows']:,} rows. Add --resume to go on from {figures['stopped_at']}"
        )
    figures.pop("curves", None)
    figures["out"] = str(folder.place)
    folder.finish(figures)
    return Result(figures)


@contextmanager
def _coordinator(plan: Plan, data: Data, settings: Settings, folder: RunFolder) -> Iterator[Handle]:
    with ExitStack() as stack:
        if plan.local:
            defaults.fit(plan.job, data.rows, cpus=1, nodes=1)
            folder.begin(plan.job)
            threads = OnThreads(Coordinator(LocalLauncher, plan, data, folder.place.address), "coordinator", 3)
            stack.callback(threads.close)
            yield threads
        else:
            from ..actors import connection, coordinator

            stack.enter_context(connection.connected(settings.get("address")))
            cpus = connection.cpus_by_node()
            defaults.fit(plan.job, data.rows, cpus=sum(cpus), nodes=len(cpus))
            folder.begin(plan.job)
            yield stack.enter_context(coordinator.coordinating(plan, data, folder.place.address))


def _follow(coordinator: Handle, folder: RunFolder, progress: Progress, began: float) -> dict[str, Any]:
    """The first interrupt asks for a checkpoint. The second does not wait for it."""
    outcome, stopping, ended, startup_seconds = coordinator.call("run"), False, False, 0.0
    listening: Future[Any] | None = None
    while not ended:
        try:
            listening = listening or coordinator.call("listen")
            events, listening = listening.result(), None
            for event in events:
                if event["event"] == "start":
                    startup_seconds = time.monotonic() - began
                ended |= event["event"] == "end"
                folder.record(event)
                progress.show(event)
        except KeyboardInterrupt:
            if stopping:
                raise
            stopping = True
            coordinator.call("stop")
            say("Stopping at a checkpoint. Interrupt again to stop without one.")
    return {**outcome.result(), "startup_seconds": startup_seconds}
