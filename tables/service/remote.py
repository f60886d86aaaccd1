"""How one floor reaches an object that may live in another process, without knowing about Ray."""

from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol


class Channel(Protocol):
    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Return at once. The future raises what the method raised, or JobError if its process is lost."""


class ShardLocation(NamedTuple):
    """A shard or replica: what to call, and what a process on the same node needs to map its memory instead."""

    handle: Channel
    node: str
    job_id: str


class InProcess:
    """A handle on an object of this process. The call is over when it returns."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(getattr(self.target, method)(*arguments))
        return future
