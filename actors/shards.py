"""The shard actors. A restarted one finds its mapped files, and receipts make a repeated call harmless."""

import warnings

import ray

from ..tables import shards
from ..workers.janitor import watch_over
from .registered import Registered


def is_restart() -> bool:
    with warnings.catch_warnings(action="ignore"):  # Ray calls a deprecated function of its own here
        return bool(ray.get_runtime_context().was_current_actor_reconstructed)


class SparseShard(shards.SparseShard):
    def __init__(self, _: Registered, job_id: str, number: int, count: int) -> None:
        super().__init__(job_id, number, count, must_exist=is_restart())
        self._hold = watch_over(job_id)


class DenseShard(shards.DenseShard):
    def __init__(self, _: Registered, job_id: str, number: int, count: int) -> None:
        super().__init__(job_id, number, count, must_exist=is_restart())
        self._hold = watch_over(job_id)
