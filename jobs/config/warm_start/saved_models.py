"""The saves from which a job takes its first weights."""

from collections.abc import Iterable
from typing import NamedTuple

from ....protos.job_pb2 import JobProto
from ....tables.filesystem.path import StoragePath
from ....tables.saved import read_manifest
from ....workers.coordinator.checkpoints import newest_in
from ...saves import parsed_job


class SavedModel(NamedTuple):
    """One save, as far as its manifest describes it."""

    path: StoragePath
    job: JobProto  # empty for an imported table or a Cluster's tables
    params: frozenset[str]
    tables: frozenset[str]  # the sparse ones


def saved_models(folders: Iterable[str]) -> list[SavedModel]:
    """Find the newest save of each run, checkpoint or export, in order. A path that holds none is passed over."""
    found = []
    for folder in filter(None, map(newest_in, folders)):
        manifest = read_manifest(folder)
        job = parsed_job(manifest.extra.get("job", ""))
        params = frozenset(param.name for table in manifest.dense for param in table.param)
        found.append(SavedModel(StoragePath(folder), job, params, frozenset(manifest.sparse_tables)))
    return found
