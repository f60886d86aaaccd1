"""The shard actors. A restarted one finds its mapped files, and request ids make a repeated call harmless."""

import warnings
from typing import Any

import ray

from ..tables.memory.cleaner import start_cleaner
from ..tables.service import shards
from ..tables.service.shard import Shard
from ..workers.runtime.launcher import ActorLostError
from .runtime.malloc_tuning import keep_freed_memory
from .runtime.user_registry import RegistrySnapshot


def is_restart() -> bool:
    with warnings.catch_warnings(action="ignore"):  # Ray calls a deprecated function of its own here
        return bool(ray.get_runtime_context().was_current_actor_reconstructed)


class _Restarting(Shard[Any]):
    """What a shard adds as an actor that Ray restarts."""

    def __init__(
        self, _: RegistrySnapshot, job_id: str, number: int, count: int, must_exist: bool, serial: int
    ) -> None:
        keep_freed_memory()
        super().__init__(job_id, number, count, must_exist, serial)
        self._hold = start_cleaner(job_id)

    def partition(self, name: str) -> Any:
        """Return a table's partition. Raises ActorLostError if this is a restart and its files have gone.

        That is checked here and not at the start, because the first process may have died before it had any files.
        """
        if name not in self._partitions and self.describe(name) is None and is_restart():
            raise ActorLostError(
                f"{self.kind} shard {self.serial}", "its mapped files are gone, and with them its rows"
            )
        return super().partition(name)


class SparseShard(_Restarting, shards.SparseShard):
    """A sparse shard as a Ray actor."""


class DenseShard(_Restarting, shards.DenseShard):
    """A dense shard as a Ray actor."""
