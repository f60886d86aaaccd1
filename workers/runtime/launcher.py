"""How the coordinator starts the others without knowing about Ray."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from ...feeds.references import Reference
from ...protos.errors import InputError, JobError
from ...tables.service.remote import Channel

T = TypeVar("T")

MOST_TRAINERS_A_CPU = 8  # where they have to share


class PlacementError(InputError):
    """The cluster has no room for the job's trainers, and none came in time."""


class Stopped(Exception):
    """The job was told to stop while it was waiting for room."""


class ActorLostError(JobError):
    """A process or a node is gone, and will not come back by itself."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(name, why)
        self.name = name

    def __str__(self) -> str:
        return f"{self.name} was lost: {self.args[1]}"


class ResourceRequest(NamedTuple):
    """What a job's trainers need of the cluster."""

    trainers: int
    per_node: int = 0  # 0: as the cluster has room
    gpus: int = 0  # the first so many trainers get one each
    always_rpc: bool = False  # they call even the shards on their own node
    packed: bool = False  # on as few nodes as will hold them, and not on as many as there are
    most_trainers: int = 0  # that the job would like, if it may start with fewer


class ClusterNodes(NamedTuple):
    """The cluster's nodes at one moment."""

    live: frozenset[str]
    usable: frozenset[str]  # the live ones that are not being drained
    homes: Sequence[str]  # the usable ones that are meant for work, the caller's first


class Launcher(Protocol):
    """Starts the processes of one job or Cluster. All their mapped files carry its `job_id`."""

    job_id: str
    node: str  # the caller's own
    owner: Channel | None  # by which the processes that it starts can call the job's coordinator

    def cluster(self) -> ClusterNodes: ...

    def reserve(self, needs: ResourceRequest, meanwhile: Callable[[], None] = ...) -> list[str]:
        """Make room for the trainers, and return the node of each. Raises PlacementError if none comes in time.

        A job that follows its cluster may get another number. `meanwhile` is called every second of a wait.
        """

    def start(self, kind: type, name: str, node: str, arguments: Sequence[Any], *, rank: int | None = None) -> Channel:
        """Build `kind(*arguments)` on a node. A trainer, which has a `rank`, takes its calls in order.

        On another node than the one reserved for it, a trainer shares the CPUs of others.
        """

    def stop(self, name: str) -> None:
        """End the process of that name, if there is one. Calls to it then raise ActorLostError."""

    def start_reader(self, kind: type, name: str, arguments: Sequence[Any]) -> Channel:
        """Build `kind(*arguments)` on the caller's node. Each reply is a `Reference`, whose value stays there."""

    def trainer_reader(self, name: str, find: Callable[[], object]) -> Channel:
        """Reach a trainer's reader, on a thread beside the trainer's own. Each reply is a `Reference`.

        `find` returns that reader if it is called in the trainer's process.
        """

    def share(self, value: T) -> Reference[T]:
        """Put a value where all the job's processes can take it."""

    def check(self) -> None:
        """Raise ActorLostError if a node of the job has gone."""

    def close(self) -> None:
        """End all that was started, and remove its mapped files."""


def new_job_id() -> str:
    return secrets.token_hex(6)
