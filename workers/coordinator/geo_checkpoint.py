"""Saving and loading Geo trainers' local tables, which hold that mode's sparse optimizer state."""

from __future__ import annotations

from collections.abc import Callable

from ...tables.files.manifest import MANIFEST
from ...tables.filesystem.path import StoragePath
from ...tables.filesystem.retries import best_effort
from ...tables.saved import load_tables, save_tables
from ...tables.saved.shard_io import in_threads
from ...tables.service.clients import SparseClient
from ...tables.service.remote import ShardLocation, Via
from ..modes import SparseKind
from ..runtime.launcher import ActorLostError
from .resizing import Handover
from .worker_group import WorkerGroup

_ASIDE = "resizing"


def save_local_tables(workers: WorkerGroup | Handover, folder: str) -> None:
    """Save each trainer's local tables in a folder inside a checkpoint's. In other modes it does nothing."""

    def save(place: StoragePath, client: SparseClient) -> None:
        save_tables(place.address, client, workers.dense, workers.spec.trained_tables)

    _for_each_trainer(workers, folder, save)


def load_local_tables(workers: WorkerGroup, folder: str) -> None:
    """Load what `save_local_tables` saved. A trainer that the saved run did not have starts with fresh state."""

    def load(place: StoragePath, client: SparseClient) -> None:
        if place.has_file(MANIFEST):
            load_tables(place.address, client, workers.dense)

    _for_each_trainer(workers, folder, load)


def set_aside_local_tables(workers: WorkerGroup) -> None:
    """Keep the local tables in the run's folder, for the trainers that follow these."""
    save_local_tables(workers, _aside(workers).address)


def take_over_local_tables(workers: WorkerGroup) -> None:
    """Load what `set_aside_local_tables` has kept, and remove it."""
    if workers.spec.mode.sparse is SparseKind.GEO:
        load_local_tables(workers, _aside(workers).address)
        with best_effort():
            StoragePath(workers.spec.checkpoints.out).remove(f"{_ASIDE}/")


def _aside(workers: WorkerGroup) -> StoragePath:
    return StoragePath(workers.spec.checkpoints.out).join(_ASIDE)


def _for_each_trainer(
    workers: WorkerGroup | Handover, folder: str, work: Callable[[StoragePath, SparseClient], None]
) -> None:
    def for_trainer(rank: int) -> None:
        trainer = workers.trainers[rank]
        client = SparseClient([ShardLocation(Via(trainer.stub.in_local_shard), "", "")], None)
        try:
            work(StoragePath(folder).join(f"trainer-{rank}"), client)
        except ActorLostError as lost:  # its state went with it, and its next request restarts it
            if lost.name != trainer.name:
                raise

    if workers.spec.mode.sparse is SparseKind.GEO and workers.spec.sparse_tables:
        in_threads(for_trainer, len(workers.trainers))
