"""In Geo mode the sparse optimizer state is in the trainers' own copies, so a checkpoint holds those too."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ..protos import job_pb2
from ..tables.clients import SparseClient
from ..tables.remote import Address
from ..tables.saved import load_tables, save_tables
from ..tables.saved.manifest import MANIFEST
from ..tables.saved.place import Place
from ..tables.saved.reach import in_threads
from .crew import Crew
from .group import Member
from .launcher import Lost


def save_copies(crew: Crew, folder: str) -> None:
    def save(place: Place, client: SparseClient) -> None:
        save_tables(place.address, client, crew.dense, crew.plan.job.sparse_table)

    _with_each_copy(crew, folder, save)


def load_copies(crew: Crew, folder: str) -> None:
    """A trainer that the saved run did not have starts with fresh state."""

    def load(place: Place, client: SparseClient) -> None:
        if place.holds(MANIFEST):
            load_tables(place.address, client, crew.dense)

    _with_each_copy(crew, folder, load)


def _with_each_copy(crew: Crew, folder: str, work: Callable[[Place, SparseClient], None]) -> None:
    def for_trainer(number: int) -> None:
        member = crew.members[number]
        try:
            work(Place(folder).follow(f"trainer-{number}"), SparseClient([Address(_Copy(member), "", "")], None))
        except Lost as lost:  # its state went with it, and its next order brings a replacement
            if lost.who != member.who:
                raise

    if crew.plan.job.mode == job_pb2.geo and crew.plan.job.sparse_table:
        in_threads(for_trainer, len(crew.members))


class _Copy:
    """A handle on a trainer's copy, as if it were a shard."""

    def __init__(self, member: Member) -> None:
        self._member = member

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        return self._member.call("visit", _serve, method, *arguments)


def _serve(trainer: Any, method: str, *arguments: Any) -> Any:
    return getattr(trainer.loop.as_shard, method)(*arguments)
