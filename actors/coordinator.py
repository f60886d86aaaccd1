"""The actor that runs a job from inside the cluster. It owns the others, so they end when it or its driver does."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, placement_group_table, remove_placement_group

from ..tables.remote import Handle
from ..tables.saved.place import Place
from ..workers import coordinator
from ..workers.janitor import watch_over
from ..workers.launcher import new_job_id
from ..workers.plan import Data, Plan
from ..workers.tally import Event
from .connection import home_node, own_node, through_client
from .envoy import EnvoyHandle, start_envoy
from .handle import ActorHandle
from .launcher import RayLauncher, on_node
from .metrics import RunMetrics
from .registered import Registered
from .stage import Stage

_THREADS = 4  # to run, to listen, to stop and to hand over files


class Coordinator(coordinator.Coordinator):
    def __init__(self, _: Registered, plan: Plan, data: Data, run_id: str) -> None:
        super().__init__(self._launch, plan, data)
        self._job_ids = (f"{run_id}{attempt:03x}" for attempt in itertools.count())
        self._stage, self._metrics = Stage(), RunMetrics(os.path.basename(str(Place(plan.out))))

    def listen(self) -> list[Event]:
        events = super().listen()
        for event in events:
            self._metrics.record(event)
        return events

    def on_stage(self, method: str, *arguments: Any) -> Any:
        return getattr(self._stage, method)(*arguments)

    def relocate(self, moved: Mapping[str, str]) -> None:
        """Before `run`: these inputs, and perhaps the run's folder, are elsewhere on this node."""
        plan, data = self._plan, self._data
        train, test = ([moved.get(p, p) if isinstance(p, str) else p for p in own] for own in (data.train, data.test))
        super().__init__(
            self._launch, replace(plan, out=moved.get(plan.out, plan.out)), data._replace(train=train, test=test)
        )

    def _launch(self) -> RayLauncher:
        launcher = RayLauncher(own_node(), next(self._job_ids))
        self._hold = watch_over(launcher.job_id, at_home=True)
        return launcher


@contextmanager
def coordinating(plan: Plan, data: Data, runtime_env: Mapping[str, Any] = {}) -> Iterator[Handle]:
    run_id, who = new_job_id()[:-3], "the coordinator"
    arguments = Registered(), plan, data, run_id
    options: dict[str, Any] = {"num_cpus": 0, "max_concurrency": _THREADS, "scheduling_strategy": on_node(home_node())}
    options |= {"runtime_env": dict(runtime_env)} if runtime_env else {}
    handle: EnvoyHandle | ActorHandle
    if through_client():
        handle = EnvoyHandle(start_envoy(Coordinator, *arguments, **options), who)
    else:
        handle = ActorHandle(ray.remote(Coordinator).options(**options).remote(*arguments), who)
    try:
        yield handle
    except BaseException:
        ray.kill(handle.actor)
        _free_cpus(run_id)
        raise
    ray.kill(handle.actor)


def _free_cpus(run_id: str) -> None:
    """Ray keeps the placement group of a killed actor for as long as the driver lives."""
    for group_id, group in placement_group_table().items():
        if run_id in group["name"] and group["state"] != "REMOVED":
            remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group_id)))
