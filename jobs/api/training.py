"""`rayps.train`: resolve a job, start its coordinator, follow its events, and keep the run's folder."""

from __future__ import annotations

import gc
import inspect
import math
import os
import time
from collections import deque
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any, Unpack, get_type_hints

from ...nets.user_module import UserModule
from ...protos.credentials import redacted
from ...protos.errors import InputError
from ...protos.job_pb2 import JobProto
from ...tables.saved import read_manifest
from ...workers.coordinator.checkpoints import MODEL
from ...workers.coordinator.events import Event
from ...workers.spec import reads_records
from ..compat import singa
from ..config.builder import JobBuilder, Resolved
from ..config.mode_traits import stops_early, traits_of
from ..options import OPTIONS, Options, TrainOptions, parse_options
from ..report.diagnostics import logger
from ..run.driver import RunningJob, start_job
from ..run.progress import ProgressBar, log_notices
from ..run.run_folder import RunFolder
from ..saved_addresses import asking_for_credentials, restore_credentials
from .model import load_unchanged
from .result import Result


def train(job: str | os.PathLike[str] | None = None, **options: Unpack[TrainOptions]) -> Result:
    """Train a model, and return its figures and the model itself. The call blocks until the job has ended.

        result = rayps.train(train=frame, test=later_frame, label="click")
        result.test["auc"], result.model.predict(new_frame)

    `job` is a job file. The keywords are the flags of `rayps train`, with underscores; None leaves one unset.
    `train` and `test` take paths, pandas, Polars or Arrow tables, or Ray Data datasets, and do not change them.
    `model` is a preset's name, or anything that makes a `torch.nn.Module` when called with no arguments.
    `set` takes any fields of the job, as in {"updater.learning_rate.base_lr": 0.01}.
    `address` is a Ray cluster, such as "ray://head:10001"; by default the connected or running one, else a new one.

    Raises InputError for bad options or data, and JobError if the job fails. An interrupt saves a checkpoint, frees
    everything and raises KeyboardInterrupt; `resume=True` goes on from there. A second interrupt does not wait.
    """
    if not isinstance(job, str | os.PathLike | None):
        raise InputError(f"the first argument is a job file; pass a {type(job).__name__} of data as train=...")
    return run(None if job is None else os.fspath(job), parse_options(options), began=time.monotonic())


def _list_keywords(function: Any) -> None:
    """Spell out `**options` in the function's signature and docstring, for `help` and a notebook's completion."""
    signature = inspect.signature(function)
    keywords = [
        inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        for keyword, hint in get_type_hints(TrainOptions).items()
    ]
    function.__signature__ = signature.replace(parameters=[signature.parameters["job"], *keywords])
    lines = [f"    {keyword}: {option.help}" for keyword, option in OPTIONS.items()]
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keywords:", *lines])


_list_keywords(train)


def run(job_file: str | None, options: Options, *, began: float) -> Result:
    """Run a job from parsed options. `began` is when the user started it, by `time.monotonic`."""
    if options.get("local") and "address" in options:
        raise InputError("--local runs without Ray, so it takes no --address; keep one")
    builder = JobBuilder(job_file, options)
    with closing(
        RunFolder(options.get("out"), workspace=singa.workspace(builder.job), resume=builder.job.resume)
    ) as folder:
        saved = folder.saved_job()
        if saved:
            restore_credentials(saved, folder.place.address)
            builder = JobBuilder(job_file, options, saved)
        with asking_for_credentials(saved):
            resolved = builder.resolve()
        return _run_in(folder, resolved, options, began)


def _run_in(folder: RunFolder, resolved: Resolved, options: Options, began: float) -> Result:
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
            start_job(job, data, options, folder) as running,
        ):
            figures = _follow(running, folder, progress, began)
    except BaseException:
        folder.withdraw()
        raise
    if options.get("local"):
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
    elif any(map(_is_far_worse_than_a_guess, test.get("labels", {"": test}).values())):
        logger.warning(
            "The model is far worse than a constant guess. It may have diverged or overfitted: lower --lr or --passes."
        )
    model = folder.place.join(MODEL).address
    trusted = options.get("allow_pipe_command", False)
    module = data.module and UserModule(data.module.code)  # without its first values
    return Result(figures, partial(load_unchanged, model, read_manifest(model).id, trusted, module))


def _is_far_worse_than_a_guess(metrics: dict[str, Any]) -> bool:
    return bool((metrics.get("logloss") or 0) > 2 * (metrics.get("baseline_logloss") or math.inf))


def _expected_rows(job: JobProto, rows: int) -> int:
    """Estimate how many rows the job will train, or return 0 if it stops when it no longer gains."""
    return 0 if stops_early(job) or not traits_of(job).by_batches else rows * max(job.input.passes, 1)


def _follow(running: RunningJob, folder: RunFolder, progress: ProgressBar, began: float) -> dict[str, Any]:
    """Record and show the job's events until it ends, and return its figures.

    The first interrupt asks for a checkpoint, if training has begun. The second does not wait for it.
    """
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
