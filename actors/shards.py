"""The shard actors. A restarted one finds its mapped files, and receipts make a repeated call harmless."""

import warnings
from typing import Any

import ray

from ..tables import shards
from ..workers.janitor import watch_over
from ..workers.launcher import Lost
from .allocator import keep_freed_memory
from .registered import Registered


def is_restart() -> bool:
    with warnings.catch_warnings(action="ignore"):  # Ray calls a deprecated function of its own here
        return bool(ray.get_runtime_context().was_current_actor_reconstructed)


class _Restarting(shards.Shard[Any]):
    def __init__(self, _: Registered, job_id: str, number: int, count: int) -> None:
        keep_freed_memory()
        super().__init__(job_id, number, count)
        self._hold = watch_over(job_id)

    def part(self, name: str) -> Any:
        """No files are wrong only once a table is asked for: the first process may have died before it had any."""
        if name not in self._parts and self.describe(name) is None and is_restart():
            raise Lost(f"{self.kind} shard {self.number}", "its mapped files are gone, and with them its rows")
        return super().part(name)


class SparseShard(_Restarting, shards.SparseShard):
    pass


class DenseShard(_Restarting, shards.DenseShard):
    pass
