"""The driver's side of a run: start the coordinator, listen to it, and keep the run's folder."""

from __future__ import annotations

import os
import time
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from ..protos.errors import InputError
from ..tables.remote import Handle
from .driver import coordinator_of
from .flags import Settings, checked, path
from .progress import Progress, say
from .resolve import Draft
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
    draft = Draft(job_file, settings)
    folder = RunFolder(settings.get("out"), workspace=draft.job.cluster.workspace, resume=draft.job.resume)
    if saved := folder.saved_job():
        draft = Draft(job_file, settings, saved)
    plan, data, notices = draft.resolve()
    if not (data.train or plan.reads_records):
        raise InputError("there is no data to train on; name it with --train PATH")
    if plan.job.resume and not folder.latest:
        notices.append(f"{folder.place} has no checkpoint yet, so the run starts from the beginning.")
    for notice in notices:
        say(notice)
    try:
        with coordinator_of(replace(plan, out=folder.place.address), data, settings, folder) as coordinator:
            figures = _follow(coordinator, folder, Progress(data.rows * max(plan.job.input.passes, 1)), began)
    except BaseException:
        folder.withdraw()
        raise
    if "stopped_at" in figures:
        raise KeyboardInterrupt(
            f"Stopped after {figures['rows']:,} rows. Add --resume to go on from {figures['stopped_at']}"
        )
    figures["out"] = str(folder.place)
    return Result(folder.finish(plan.job, figures))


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
