"""The driver's side of a run: start the coordinator, listen to it, and keep the run's folder."""

from __future__ import annotations

import gc
import math
import os
import time
from collections import deque
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any

from ...protos.credentials import redacted
from ...protos.errors import InputError
from ...protos.job_pb2 import JobProto, owlqn
from ...tables.saved import read_manifest
from ...workers.coordinator.checkpoints import MODEL
from ...workers.coordinator.events import Event
from ...workers.spec import reads_records
from ..config.builder import JobBuilder, Resolved
from ..flags import Options, checked
from ..report.diagnostics import logger
from ..run.driver import RunningJob, start_job
from ..run.progress import ProgressBar, log_notices
from ..run.run_folder import RunFolder
from ..saved_addresses import asking_for_credentials, restore_credentials
from .model import load_unchanged
from .result import Result


def train(job: str | os.PathLike[str] | None = None, **settings: Any) -> Result:
    """Train a model, and return its figures and the model itself.

    The keywords are the flags of `rayps train`, with underscores. The usual ones:

        train, test: paths, or pandas, Polars or Arrow tables, or Ray Data datasets
        label: the column to predict
        model: "lr", "fm", "dnn", "wide_deep", "deepfm" (the default) or "dcn"
        out: the run's folder, by default a new one under runs/
        local: True to run in this process, without Ray
        address: a Ray cluster, such as "ray://head:10001"; by default the connected or running one, else a new one
        set: any field of the job, as in {"updater.learning_rate.base_lr": 0.01}

    `job` is a job file. Raises InputError for bad input, and JobError if the job fails.
    An interrupt saves a checkpoint and frees everything; `resume=True` goes on from there. A second does not wait.

        result = rayps.train(train=frame, test=later_frame, label="click")
        result.test["auc"], result.model.predict(new_frame)
    """
    if not isinstance(job, str | os.PathLike | None):
        raise InputError(f"the first argument is a job file; pass a {type(job).__name__} of data as train=...")
    return run(None if job is None else os.fspath(job), checked(settings), began=time.monotonic())


def run(job_file: str | None, settings: Options, *, began: float) -> Result:
    if settings.get("local") and "address" in settings:
        raise InputError("--local runs without Ray, so it takes no --address; keep one")
    draft = JobBuilder(job_file, settings)
    with closing(
        RunFolder(settings.get("out"), workspace=draft.job.cluster.workspace, resume=draft.job.resume)
    ) as folder:
        saved = folder.saved_job()
        if saved:
            restore_credentials(saved, folder.place.address)
            draft = JobBuilder(job_file, settings, saved)
        with asking_for_credentials(saved):
            resolved = draft.resolve()
        return _run_in(folder, resolved, settings, began)


def _run_in(folder: RunFolder, resolved: Resolved, settings: Options, began: float) -> Result:
    """Run the job in its folder, which stays locked until the result has been written."""
    job, data, notices = resolved
    if not (data.train or reads_records(job.neuralnet)):
        raise InputError("there is no data to train on; name it with --train PATH")
    if job.resume and not folder.latest:
        notices.append(f"{folder.place} has no checkpoint yet, so the run starts from the beginning.")
    log_notices(job, [*notices, *folder.warnings()])
    try:
        with (
            closing(ProgressBar(_expected_rows(job, data.rows))) as progress,
            start_job(job, data, settings, folder) as running,
        ):
            figures = _follow(running, folder, progress, began)
    except BaseException:
        folder.withdraw()
        raise
    if settings.get("local"):
        del running
        gc.collect()  # its tables are mapped for as long as anything refers to them
    figures = folder.finish(job, {**redacted(figures), "out": str(folder.place)})
    if "stopped_at" in figures:
        raise KeyboardInterrupt(
            f"Stopped after {figures['rows']:,} rows. Add --resume (resume=True) to go on from {figures['stopped_at']}"
        )
    test = figures.get("test", {})
    if test.get("rows") == 0:
        logger.warning("The test data has no rows.")
    elif (test.get("logloss") or 0) > 2 * (test.get("baseline_logloss") or math.inf):
        logger.warning(
            "The model is far worse than a constant guess. It may have diverged or overfitted: lower --lr or --passes."
        )
    model = folder.place.join(MODEL).address
    trusted = settings.get("allow_pipe_command", False)
    return Result(figures, partial(load_unchanged, model, read_manifest(model).id, trusted))


def _expected_rows(job: JobProto, rows: int) -> int:
    """Nothing, where a job stops when it no longer gains."""
    return 0 if job.mode == owlqn or job.input.holdout else rows * max(job.input.passes, 1)


def _follow(running: RunningJob, folder: RunFolder, progress: ProgressBar, began: float) -> dict[str, Any]:
    """The first interrupt asks for a checkpoint, if training has begun. The second does not wait for it."""
    coordinator, outcome = running
    stopping = False
    ended = False
    startup_seconds = 0.0
    listening: Future[Any] | None = None
    unseen: deque[Event] = deque()
    while unseen or not ended:
        try:
            if not unseen:
                was_over = outcome.done()
                listening = listening or coordinator.listen()
                unseen = deque(listening.result())
                listening = None
                ended = (was_over and not unseen) or any(event["event"] == "end" for event in unseen)
                continue
            event = unseen.popleft()
            if event["event"] == "start":
                startup_seconds = time.monotonic() - began
            folder.record(event)
            progress.show(event)
        except KeyboardInterrupt:
            if stopping or not startup_seconds:
                raise
            stopping = True
            coordinator.stop()
            logger.warning("Stopping at a checkpoint. Interrupt again to stop without one.")
    if "stopped_at" not in outcome.result():
        progress.finish()
    return {**outcome.result(), "startup_seconds": startup_seconds}
