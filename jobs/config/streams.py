"""A job that trains on rows as they come: finding its first rows, its defaults, and what it cannot be given."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from ...feeds.arrivals import Settling, list_files
from ...protos.errors import InputError
from ...protos.job_pb2 import JobProto
from ...tables.filesystem.files import is_address
from ...tables.filesystem.path import StoragePath
from ...tables.saved.published import PublishedFolder
from ...workers.spec import is_stream, reads_records
from ..inputs import sources_in
from ..options import Options
from ..report.diagnostics import logger
from .mode_traits import traits_of

LEAST_ROWS = 100_000  # that a stream is taken to have, for its defaults
FEWEST_FIRST_ROWS = 200  # with fewer, a column of numbers may pass for a category

_SAMPLED_FILES = 256
_CHECKPOINT_SECONDS = 60
_FRAME_PACKAGES = ("numpy", "pandas", "polars", "pyarrow")


def is_iterable_of_tables(given: Sequence[Any]) -> bool:
    """Tell whether `train` is an iterable to read as it goes, and not one table, a dataset or a list of those."""
    if len(given) != 1 or isinstance(given[0], str | bytes | list | tuple | Mapping):
        return False
    module = type(given[0]).__module__
    if hasattr(given[0], "__arrow_c_stream__") or module.startswith("ray.data.dataset"):
        return False
    return isinstance(given[0], Iterator if module.partition(".")[0] in _FRAME_PACKAGES else Iterable)


def tables_of(iterable: Iterable[Any], header: Sequence[str]) -> tuple[list[Any], Iterator[Any]]:
    """Return the first table with any rows, if there is one, and an iterator over all the tables, as Arrow's."""

    def converted() -> Iterator[Any]:
        for each in iterable:
            if isinstance(each, str | os.PathLike):
                raise InputError("an iterable must give tables; give paths as a list, or their folder with follow=True")
            yield from sources_in([[] if each is None else each], header)

    tables = converted()
    seen = []
    for table in tables:
        seen.append(table)
        if table.shape[0]:
            return [table], chain(seen, tables)
    return [], iter(seen)


def first_files(job: JobProto, given: Sequence[Any], own_folders: Sequence[str], *, wait: bool) -> list[str]:
    """Write the folders to follow into the job, and return some whole files from them. With `wait`, there is one."""
    if not given or not all(isinstance(each, str) for each in given):
        raise InputError("--follow needs folders to look in; name them with --train")
    spec = job.input
    spec.train[:] = [each if is_address(each) else os.path.abspath(os.path.expanduser(each)) for each in given]
    spec.ClearField("train_folders")
    own = [StoragePath(folder).address for folder in own_folders if folder]
    settling = Settling(spec.settle_seconds)
    began = time.monotonic()
    has_told = False
    while True:
        listed = sorted(list_files(spec.train, own))
        whole = settling.whole(set(listed[:: len(listed) // _SAMPLED_FILES + 1]))
        is_late = time.monotonic() - began > spec.settle_seconds + 1
        if whole or (not wait and (is_late or not listed)):
            return list(islice(whole, _SAMPLED_FILES))
        if is_late and not has_told:
            logger.warning(
                f"Waiting for the first whole file in {', '.join(str(StoragePath(each)) for each in given)}."
            )
            has_told = True
        time.sleep(0.2)


def fill_stream(job: JobProto, options: Options, resumed: JobProto | None) -> None:
    """Give a stream its one pass and its checkpoints, in place. Raises InputError for what needs all the rows."""
    spec = job.input
    if not is_stream(spec):
        return
    if reads_records(job.neuralnet):
        raise InputError("--follow is for a job over columns, and this net's input layers name their own files")
    if resumed is not None and not is_stream(resumed.input):
        for name in ("holdout", "validates", "validation"):
            spec.ClearField(name)  # type: ignore[arg-type]
        job.ClearField("patience")
        job.ClearField("refit")
    if options.get("passes", 1) != 1:
        raise InputError("a stream trains each row once; leave --passes out")
    if spec.holdout or spec.validates:
        raise InputError("a stream does not stop early; it measures each row before learning it, and takes --test")
    if not traits_of(job).by_batches:
        raise InputError("mode owlqn needs all the rows at once, and a stream has no end; choose another --mode")
    spec.passes = 1
    if not (job.HasField("checkpoint_seconds") or job.checkpoint_freq):
        job.checkpoint_seconds = _CHECKPOINT_SECONDS


def check_publishing(job: JobProto, options: Options) -> None:
    """Make the job's `publish` absolute, in place. Raises InputError if that folder holds anything but versions."""
    if not job.publish:
        if "publish_every" in options:
            raise InputError("--publish-every needs --publish, the folder for the versions")
        return
    folder = PublishedFolder(job.publish)
    job.publish = folder.place.address
    if folder.holds_other_files() or ("out" in options and StoragePath(options["out"]).address == job.publish):
        raise InputError(f"--publish {folder.place} must hold nothing but published versions; name another folder")
