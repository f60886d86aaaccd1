"""Running a job's processes as objects and threads of this one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from ...feeds.references import InMemory, Reference
from ...tables.memory.cleaner import start_cleaner
from ...tables.memory.shm_dir import remove_shm_dirs
from ...tables.service.remote import Channel, InProcess
from .launcher import ClusterNodes, ResourceRequest, new_job_id

T = TypeVar("T")


class ThreadChannel:
    """A channel to an object of this process, whose calls run in the background."""

    def __init__(self, target: Any, name: str, threads: int = 1) -> None:
        self._target = target
        self._pool = ThreadPoolExecutor(threads, f"rayps {name}")

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        return self._pool.submit(getattr(self._target, method), *arguments)

    def close(self, *, wait: bool = True) -> None:
        self._pool.shutdown(wait, cancel_futures=True)


class LoopbackChannel:
    """Clients count and pack what they send through it, so that `--local --transport rpc` shows the real traffic."""

    def __init__(self, target: Any) -> None:
        self.call = InProcess(target).call


class LocalLauncher:
    """Everything in this process, with a thread for each trainer."""

    node = "local"
    owner: Channel | None = None

    def __init__(self) -> None:
        self.job_id = new_job_id()
        self._trainers: list[ThreadChannel] = []
        self._readers: list[ThreadChannel] = []
        self._blas_limit: Any = None
        self._hold = start_cleaner(self.job_id, with_coordinator=True)

    def cluster(self) -> ClusterNodes:
        return ClusterNodes(frozenset([self.node]), frozenset([self.node]), [self.node])

    def reserve(self, needs: ResourceRequest, meanwhile: Callable[[], None] = lambda: None) -> list[str]:
        self._blas_limit = threadpool_limits(1, "blas")
        return [self.node] * needs.trainers

    def start(self, kind: type, name: str, node: str, arguments: Sequence[Any], *, rank: int | None = None) -> Channel:
        if rank is None:
            return LoopbackChannel(kind(*arguments))
        self._trainers.append(ThreadChannel(kind(*arguments), name))
        return self._trainers[-1]

    def stop(self, name: str) -> None:
        """Do nothing. Only shards end early here, and they are plain objects."""

    def start_reader(self, kind: type, name: str, arguments: Sequence[Any]) -> Channel:
        self._readers.append(ThreadChannel(kind(*arguments), name))
        return self._readers[-1]

    def trainer_reader(self, name: str, find: Callable[[], object]) -> Channel:
        self._readers.append(ThreadChannel(find(), f"reader of {name}"))
        return self._readers[-1]

    def share(self, value: T) -> Reference[T]:
        return InMemory(value)

    def check(self) -> None:
        """There is one node, and this is it."""

    def close(self) -> None:
        for trainer in self._trainers:
            trainer.close(wait=False)
        remove_shm_dirs(self.job_id)  # which also frees a trainer that waits for the others
        for trainer in self._trainers:
            trainer.close()
        for reader in self._readers:  # only now, since a trainer may have been waiting for one
            reader.close()
        remove_shm_dirs(self.job_id)
        if self._blas_limit:
            self._blas_limit.restore_original_limits()
