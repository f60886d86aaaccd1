"""The actor classes that a coordinator or a Cluster starts. Ray's dashboard shows these names."""

from __future__ import annotations

from typing import Any, NamedTuple

import ray

from ..tables import shards
from ..workers import pull_dense, trainer
from ..workers.janitor import watch_over
from ..workers.plan import Plan, Seat, Site
from .registered import Registered

# A restarted actor finds its mapped files, and receipts make a repeated call harmless.
_RESTARTING = {"num_cpus": 0, "max_restarts": 256, "max_task_retries": -1}
_SHARD_THREADS = 1024  # made on demand; a synchronous step keeps one waiting for each trainer


def _is_restart() -> bool:
    return bool(ray.get_runtime_context().was_current_actor_reconstructed)


class SparseShard(shards.SparseShard):
    def __init__(self, _: Registered, job_id: str, number: int, count: int) -> None:
        super().__init__(job_id, number, count, must_exist=_is_restart())
        self._hold = watch_over(job_id)


class DenseShard(shards.DenseShard):
    def __init__(self, _: Registered, job_id: str, number: int, count: int) -> None:
        super().__init__(job_id, number, count, must_exist=_is_restart())
        self._hold = watch_over(job_id)


class PullDense(pull_dense.PullDense):
    def __init__(self, _: Registered, plan: Plan, site: Site) -> None:
        super().__init__(plan, site)
        self._hold = watch_over(site.job_id)
        if _is_restart():
            self.start()


class Trainer(trainer.Trainer):
    def __init__(self, _: Registered, plan: Plan, site: Site, seat: Seat) -> None:
        super().__init__(plan, site, seat)
        self._hold = watch_over(site.job_id)


class Role(NamedTuple):
    actor: Any
    options: dict[str, Any]


ROLES: dict[type, Role] = {
    shards.SparseShard: Role(ray.remote(SparseShard), {**_RESTARTING, "max_concurrency": _SHARD_THREADS}),
    shards.DenseShard: Role(ray.remote(DenseShard), {**_RESTARTING, "max_concurrency": _SHARD_THREADS}),
    pull_dense.PullDense: Role(ray.remote(PullDense), _RESTARTING),
    trainer.Trainer: Role(ray.remote(Trainer), {}),  # the coordinator replaces one, since it knows its leases
}
