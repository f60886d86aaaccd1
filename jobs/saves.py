"""Finding the tables and the job in a folder that a user names."""

from typing import Any

from google.protobuf import text_format

from ..protos.errors import InputError
from ..protos.job_pb2 import JobProto
from ..tables.filesystem.path import StoragePath
from ..tables.saved import Manifest
from ..tables.saved.published import PublishedFolder
from ..workers.coordinator.checkpoints import newest_in
from . import option_parsers


def job_in(manifest: Manifest, folder: str) -> JobProto:
    """Return the job that made a save. Raises InputError, naming `folder`, for a Cluster's save, which has none."""
    if "job" not in manifest.extra:
        raise InputError(f"{StoragePath(folder)} holds a Cluster's tables, not a model; open them with Cluster.load")
    return parsed_job(manifest.extra["job"])


def folder_named(given: Any) -> str:
    """Return a user's path or address as text, or raise InputError for any other value."""
    try:
        return option_parsers.path(given)
    except ValueError:
        raise InputError(
            f"a folder is named by a path or an address, not by a {type(given).__name__}: {given!r:.60}"
        ) from None


def saved_in(folder: str) -> str:
    """Find the folder with the tables, given a run, a checkpoint or an export. Raises InputError if there is none."""
    found = newest_in(folder)
    if found is None:
        raise InputError(
            f"{StoragePath(folder)} holds no model; "
            "name the --out folder of a run, one of its checkpoints, an export, or a --publish folder"
        )
    return found


def parsed_job(text: str) -> JobProto:
    """Parse a saved job's text, passing over extensions that this process has not loaded."""
    return text_format.Parse(text, JobProto(), allow_unknown_extension=True)


def version_in(folder: str, version: int | None) -> str:
    """Find one version of a published folder or, with None, what `saved_in` does. Raises InputError if it is gone."""
    if version is None:
        return saved_in(folder)
    published = PublishedFolder(folder)
    kept = published.versions()
    if version not in kept:
        has = f"has versions {kept[0]} to {kept[-1]}" if kept else "is not a --publish folder"
        raise InputError(f"there is no version {version!r} in {published.place}, which {has}")
    return published.folder_of(version).address
