"""The actor that runs a job from inside the cluster. It owns the others, so they end when it or its driver does."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import ray
from ray.core.generated import gcs_pb2
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup, remove_placement_group

from ..tables.remote import Handle
from ..tables.saved.place import Place
from ..workers import coordinator
from ..workers.janitor import watch_over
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
    def __init__(self, _: Registered, plan: Plan, data: Data) -> None:
        super().__init__(self._launch, plan, data)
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
        launcher = RayLauncher(own_node())
        self._hold = watch_over(launcher.job_id, at_home=True)
        return launcher


@contextmanager
def coordinating(plan: Plan, data: Data, runtime_env: Mapping[str, Any] = {}) -> Iterator[Handle]:
    who, arguments = "the coordinator", (Registered(), plan, data)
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
        with suppress(RayError, ConnectionError):  # the cluster may be what failed
            ray.kill(handle.actor)
            _free_cpus(handle.actor._actor_id.binary())
        raise
    ray.kill(handle.actor)


def _free_cpus(creator: bytes) -> None:
    """Ray keeps a killed actor's placement group while the driver lives. Only its raw table says whose a group is."""

    def free() -> None:
        table = ray._private.state.state._connect_and_get_accessor().get_placement_group_table()
        for group in map(gcs_pb2.PlacementGroupTableData.FromString, table):  # type: ignore[attr-defined]
            if group.creator_actor_id == creator and group.state != group.REMOVED:
                remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))

    ray.get(ray.remote(num_cpus=0)(free).remote()) if through_client() else free()
