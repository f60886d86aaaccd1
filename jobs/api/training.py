"""`rayps.train`: resolve a job, start its coordinator, follow its events, and keep the run's folder."""

from __future__ import annotations

import gc
import inspect
import math
import os
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from functools import partial
from typing import Any, Unpack, get_type_hints

from ...nets.user_module import UserModule
from ...protos.credentials import redacted
from ...protos.errors import InputError
from ...protos.job_pb2 import JobProto
from ...tables.saved import read_manifest
from ...workers.coordinator.checkpoints import MODEL
from ...workers.spec import is_stream, reads_records
from ..compat import singa
from ..config.builder import JobBuilder, Resolved
from ..config.mode_traits import stops_early, traits_of
from ..options import OPTIONS, Options, TrainOptions, parse_options
from ..report.diagnostics import logger
from ..run.driver import start_job
from ..run.feeder import Feeder
from ..run.listener import Listener, interrupted_by_sigterm
from ..run.progress import ProgressBar, log_notices
from ..run.run_folder import RunFolder
from ..saved_addresses import asking_for_credentials, restore_credentials
from ..saves import saved_in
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

    With `follow`, or an iterable of tables as `train`, the job is a stream. There an interrupt or SIGTERM is a usual
    end: it saves a checkpoint, and the call returns.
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
        return _run_in(folder, resolved, builder.tables, options, began)


def _run_in(
    folder: RunFolder, resolved: Resolved, tables: Iterator[Any] | None, options: Options, began: float
) -> Result:
    """Run the job in its folder, which stays locked until the result has been written. `tables` are an iterable's."""
    job, data, notices = resolved
    stream = is_stream(job.input)
    if not (data.train or stream or reads_records(job.neuralnet)):
        raise InputError("there is no data to train on; name it with --train PATH")
    if stream:
        data = data._replace(train=())  # they were only a sample
    if job.resume and not folder.latest:
        notices.append(f"{folder.place} has no checkpoint yet, so the run starts from the beginning.")
    log_notices(job, [*notices, *folder.warnings()])
    try:
        with (
            closing(ProgressBar(_expected_rows(job, data.rows))) as progress,
            start_job(job, data, options, folder) as running,
            interrupted_by_sigterm() if stream else nullcontext(),
        ):
            feeder = tables and Feeder(tables, running)
            listener = Listener(running, folder, progress, options.get("callbacks", ()))
            figures = listener.listen(began)
            error = listener.error or (feeder.error if feeder else None)
    except BaseException:
        folder.withdraw()
        raise
    if options.get("local"):
        del running, feeder, listener
        gc.collect()  # its tables are mapped for as long as anything refers to them
    figures = folder.finish(job, {**redacted(figures), "out": str(folder.place)})
    if error:
        error.add_note(f"What the job had learned is saved in {folder.place}; resume=True goes on from there.")
        raise error
    if "stopped_at" in figures and not stream:  # which has no other end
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
    model = saved_in(folder.place.address) if "stopped_at" in figures else folder.place.join(MODEL).address
    trusted = options.get("allow_pipe_command", False)
    module = data.module and UserModule(data.module.code)  # without its first values
    return Result(figures, partial(load_unchanged, model, read_manifest(model).id, trusted, module))


def _is_far_worse_than_a_guess(metrics: dict[str, Any]) -> bool:
    return bool((metrics.get("logloss") or 0) > 2 * (metrics.get("baseline_logloss") or math.inf))


def _expected_rows(job: JobProto, rows: int) -> int:
    """Estimate how many rows the job will train, or return 0 if nobody can tell."""
    has_no_end = stops_early(job) or is_stream(job.input) or not traits_of(job).by_batches
    return 0 if has_no_end else rows * max(job.input.passes, 1)
