"""The actor that runs a job from inside the cluster. It owns the others, so they end when it or its driver does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import ray

from ..tables.remote import Handle
from ..workers import coordinator
from ..workers.janitor import watch_over
from ..workers.plan import Data, Plan
from .connection import own_node
from .handle import ActorHandle
from .launcher import RayLauncher, on_node
from .registered import Registered

_THREADS = 3  # to run, to listen and to stop


@ray.remote(num_cpus=0, max_concurrency=_THREADS)
class Coordinator(coordinator.Coordinator):
    def __init__(self, _: Registered, plan: Plan, data: Data) -> None:
        super().__init__(self._launch, plan, data)

    def _launch(self) -> RayLauncher:
        launcher = RayLauncher(own_node())
        self._hold = watch_over(launcher.job_id, at_home=True)
        return launcher


@contextmanager
def coordinating(plan: Plan, data: Data) -> Iterator[Handle]:
    actor = Coordinator.options(scheduling_strategy=on_node(own_node())).remote(Registered(), plan, data)  # type: ignore[attr-defined]
    try:
        yield ActorHandle(actor, "the coordinator")
    finally:
        ray.kill(actor)
