"""A job's data: finding its files and tables, and looking at how they are written."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

from ...feeds import sources
from ...feeds.detection.inspect import inspect_files
from ...feeds.schema import coverage
from ...feeds.splitting.splits import Part
from ...protos.errors import InputError
from ...protos.job_pb2 import JobProto
from ...tables.filesystem.files import is_address
from ...tables.filesystem.path import StoragePath
from ...workers.spec import JobInputs
from ..compat import paddle
from ..compiler.paddle import pipe_command_of
from ..inputs import sources_in
from ..options import Options
from ..report.diagnostics import logger
from . import streams
from .warm_start.columns import quoted

_INSPECTED_TESTS = 16


def find_inputs(
    job: JobProto, options: Options, notices: list[str], *, resumed: JobProto | None, needs_data: bool
) -> tuple[JobInputs, Iterator[Any] | None]:
    """List the job's files and tables, and write the files into it. `resumed` is the job that it continues.

    Of a stream, they are only the first. Also returns all the tables of an iterable, if the job was given one.
    """
    spec = job.input
    tables = None
    spec.ClearField("from_iterable")
    if streams.is_iterable_of_tables(options.get("train", ())):
        spec.from_iterable = True
        spec.ClearField("follow")
        spec.ClearField("train_folders")
        train, tables = streams.tables_of(options["train"][0], spec.header)
        if train and not spec.column and train[0].shape[0] < streams.FEWEST_FIRST_ROWS:
            logger.warning(
                f"Roles and scales are chosen from the first table, which has only {train[0].shape[0]} rows. "
                "Make it larger, or check them."
            )
    elif spec.follow:
        folders = options.get("train", [*(spec.train_folders or spec.train)])
        own = [options.get("out", ""), job.publish]
        train = streams.first_files(job, folders, own, wait=needs_data and not spec.column)
    else:
        train = _training_sources(job, options, notices, resumed, needs_data)
    test = sources_in(options.get("test", [*spec.test]), spec.header)
    validation = sources_in(options.get("validation", [*spec.validation]), spec.header)
    judging = set(_paths(validation))
    if both := [path for path in _paths(train) if path in judging]:
        if len(both) == len(train):
            notices.append("--validation names all the training files, so it cannot show when the model overfits.")
        else:
            notices.append(f"The training data leaves out the {len(both):,} of its files that --validation names.")
            train = [part for part in train if not (isinstance(part, str) and part in judging)]
    command = pipe_command_of(job)
    if sources.is_piped(command) and not options.get("allow_pipe_command"):
        warning = f"data_desc.pipe_command would run {command!r} in a shell; if you trust it, add --allow-pipe-command"
        if train or needs_data:
            raise InputError(warning)
        notices.append(warning)
    if spec.validates and not validation and needs_data:
        raise InputError("the job stops early by rows that were given as a frame; give them again with validation=")
    if validation:
        spec.validates = True
        if spec.holdout:
            notices.append("No rows are held out, since early stopping goes by --validation.")
            spec.ClearField("holdout")
    if not spec.follow:
        spec.train[:] = _paths(train)
    spec.test[:] = _paths(test)
    spec.validation[:] = _paths(validation)
    streams.fill_stream(job, options, resumed)
    return JobInputs(train, test, validation=validation), tables


def inspected(job: JobProto, parts: Sequence[Any]) -> list[Part]:
    """Pair each source with how it is written. Raises InputError if one cannot be read."""
    return list(zip(parts, inspect_files(parts, job.input, pipe_command_of(job)), strict=True))


def coverage_notices(job: JobProto, train: Sequence[Part], inputs: JobInputs) -> list[str]:
    """Name the columns that some of a described job's data lacks, and the training columns that it does not read."""
    spec = job.input
    formats = [file_format for _, file_format in train]
    notices = coverage.absent_columns(spec, formats) + coverage.unused_partitions(formats)
    if unused := coverage.unused_columns(spec, formats):
        notices.append(
            f"The job keeps the columns that it has, so it leaves out {quoted(unused)}. "
            "To learn new columns, begin another run with --warm-start."
        )
    for parts in (inputs.test, inputs.validation):
        others = [file_format for _, file_format in inspected(job, parts[:_INSPECTED_TESTS])]
        notices += coverage.absent_columns(spec, others)
    return notices


def _training_sources(
    job: JobProto, options: Options, notices: list[str], resumed: JobProto | None, needs_data: bool
) -> list[Any]:
    """List the files and tables to train on: those of the options or the job, or else Paddle's `filelist`."""
    spec = job.input
    looks_again = resumed is not None and spec.train == resumed.input.train
    given = options.get("train", [*((looks_again and spec.train_folders) or spec.train)])
    spec.ClearField("train_folders")
    if not given:
        return _file_list(job, notices, needs_data)
    found = sources_in(given, spec.header)
    if resumed is not None and "out" in options:  # the run's own files may lie in the data's folder
        own = StoragePath(options["out"]).address.rstrip("/") + "/"
        found = [part for part in found if not (isinstance(part, str) and part.startswith(own))]
    named = [path if is_address(path) else os.path.abspath(os.path.expanduser(path)) for path in _paths(given)]
    if named != _paths(found):
        spec.train_folders[:] = named
    return found


def _file_list(job: JobProto, notices: list[str], needs_data: bool) -> list[Any]:
    try:
        return sources_in([*paddle.fields.file_list(job)])
    except InputError as error:
        if needs_data:
            raise InputError(f"trainer.filelist: {error}") from None
        notices.append(f"trainer.filelist cannot be read here: {error}")
        return []


def _paths(parts: Sequence[object]) -> list[str]:
    return [part for part in parts if isinstance(part, str)]
