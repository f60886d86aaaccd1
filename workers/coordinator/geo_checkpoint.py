"""In Geo mode the sparse optimizer state is in the trainers' own copies, so a checkpoint holds those too."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ...protos import job_pb2
from ...tables.files.manifest import MANIFEST
from ...tables.filesystem.path import StoragePath
from ...tables.saved import load_tables, save_tables
from ...tables.saved.shard_io import in_threads
from ...tables.service.clients import SparseClient
from ...tables.service.remote import ShardLocation
from ..runtime.launcher import ActorLostError
from .sync_group import TrainerHandle
from .worker_group import WorkerGroup


def save_copies(crew: WorkerGroup, folder: str) -> None:
    def save(place: StoragePath, client: SparseClient) -> None:
        save_tables(place.address, client, crew.dense, crew.plan.job.sparse_table)

    _with_each_copy(crew, folder, save)


def load_copies(crew: WorkerGroup, folder: str) -> None:
    """A trainer that the saved run did not have starts with fresh state."""

    def load(place: StoragePath, client: SparseClient) -> None:
        if place.has_file(MANIFEST):
            load_tables(place.address, client, crew.dense)

    _with_each_copy(crew, folder, load)


def _with_each_copy(crew: WorkerGroup, folder: str, work: Callable[[StoragePath, SparseClient], None]) -> None:
    def for_trainer(number: int) -> None:
        member = crew.members[number]
        try:
            work(
                StoragePath(folder).join(f"trainer-{number}"),
                SparseClient([ShardLocation(_Copy(member), "", "")], None),
            )
        except ActorLostError as lost:  # its state went with it, and its next order brings a replacement
            if lost.who != member.who:
                raise

    if crew.plan.job.mode == job_pb2.geo and crew.plan.job.sparse_table:
        in_threads(for_trainer, len(crew.members))


class _Copy:
    """A handle on a trainer's copy, as if it were a shard."""

    def __init__(self, member: TrainerHandle) -> None:
        self._member = member

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        return self._member.call("visit", _serve, method, *arguments)


def _serve(trainer: Any, method: str, *arguments: Any) -> Any:
    return getattr(trainer.loop.as_shard, method)(*arguments)
