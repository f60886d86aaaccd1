"""Finding the tables and the job in a folder that a user names."""

from typing import Any

from google.protobuf import text_format

from ..protos.errors import InputError
from ..protos.job_pb2 import JobProto
from ..tables.saved import Manifest, read_manifest
from ..tables.saved.place import Place
from ..workers.checkpoints import newest_in
from . import flags


def job_in(manifest: Manifest, folder: str) -> JobProto:
    if "job" not in manifest.extra:
        raise InputError(f"{Place(folder)} holds a Cluster's tables, not a model; open them with Cluster.load")
    return parsed_job(manifest.extra["job"])


def keep_saved_scales(job: JobProto) -> None:
    """Weights from `checkpoint_path` were learned for their own run's scales and buckets of each number."""
    for folder in filter(None, map(newest_in, job.checkpoint_path)):
        saved = {column.name: column for column in parsed_job(read_manifest(folder).extra.get("job", "")).input.column}
        for column in job.input.column:
            if (old := saved.get(column.name)) and old.role == column.role == old.number and old.width == column.width:
                column.CopyFrom(old)


def folder_named(given: Any) -> str:
    try:
        return flags.path(given)
    except ValueError:
        raise InputError(
            f"a folder is named by a path or an address, not by a {type(given).__name__}: {given!r:.60}"
        ) from None


def saved_in(folder: str) -> str:
    """Where the tables are, given a run, a checkpoint or an export."""
    found = newest_in(folder)
    if found is None:
        raise InputError(
            f"{Place(folder)} holds no model; name the --out folder of a run, one of its checkpoints, or an export"
        )
    return found


def parsed_job(text: str) -> JobProto:
    return text_format.Parse(text, JobProto(), allow_unknown_extension=True)
