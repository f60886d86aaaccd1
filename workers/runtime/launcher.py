"""How the coordinator starts the others without knowing about Ray."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from ...protos.errors import InputError, JobError
from ...tables.service.remote import Channel

MOST_TRAINERS_A_CPU = 8  # where they have to share


class PlacementError(InputError):
    """The cluster has no room for the job's trainers, and none came in time."""


class Stopped(Exception):
    """The job was told to stop while it was waiting for room."""


class ActorLostError(JobError):
    """A process is gone, and will not come back by itself."""

    def __init__(self, who: str, why: str) -> None:
        super().__init__(who, why)
        self.who = who

    def __str__(self) -> str:
        return f"{self.who} was lost: {self.args[1]}"


class ResourceRequest(NamedTuple):
    trainers: int
    per_node: int = 0  # 0: as the cluster has room
    gpus: int = 0  # the first so many trainers get one each
    always_calls: bool = False  # even to shards on their own node


class Launcher(Protocol):
    """Starts the processes of one job or Cluster. All their mapped files carry its `job_id`."""

    job_id: str
    node: str  # the caller's own

    def nodes(self) -> list[str]:
        """Those that may hold shards."""

    def reserve(self, needs: ResourceRequest) -> list[str]:
        """Make room for the trainers, and return the node of each. Raises NoRoom if none comes in time."""

    def start(self, kind: type, who: str, node: str, arguments: Sequence[Any], *, seat: int | None = None) -> Channel:
        """Build `kind(*arguments)` on a node. A trainer, which has a `seat`, takes its calls in order."""

    def check(self) -> None:
        """Raise Lost if a node of the job has gone."""

    def close(self) -> None:
        """End all that was started, and remove its mapped files."""


NewLauncher = Callable[[], Launcher]


def new_job_id() -> str:
    return secrets.token_hex(6)
