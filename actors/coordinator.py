"""The actor that runs a job from inside the cluster. It owns the others, so they end when it or its driver does."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError

from ..tables.remote import Handle
from ..tables.saved.place import Place
from ..workers import coordinator
from ..workers.janitor import watch_over
from ..workers.launcher import Needs, Stopped
from ..workers.plan import Data, Plan
from ..workers.tally import Event
from .bundles import Placement, TrainerPlace
from .connection import home_node, own_node, through_client
from .envoy import EnvoyHandle, start_envoy
from .handle import ActorHandle
from .launcher import RayLauncher
from .metrics import RunMetrics
from .nodes import on_node
from .placement import Placer
from .registered import Registered
from .stage import Stage

_THREADS = 4  # to run, to listen, to stop and to hand over files


class Coordinator(coordinator.Coordinator):
    """`placement` is the driver's, for the first attempt. After a rollback, `placer` makes another."""

    def __init__(self, _: Registered, plan: Plan, data: Data, placer: Placer, placement: Placement) -> None:
        super().__init__(self._launch, plan, data)
        self._placer = placer
        self._unused_placement: Placement | None = placement
        self._launcher: RayLauncher | None = None
        self._stage, self._metrics = Stage(), RunMetrics(os.path.basename(str(Place(plan.out))))

    def listen(self) -> list[Event]:
        self._watch_actors()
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
        self._launcher = RayLauncher(own_node(), self._place)
        self._hold = watch_over(self._launcher.job_id, at_home=True)
        return self._launcher

    def _place(self, needs: Needs) -> list[TrainerPlace]:
        placement = self._unused_placement
        self._unused_placement = None
        if placement is None:
            self._placer.release()
            placement = self._placer.place(lambda _: needs, self._tally.tell, self._raise_if_stopping)
        return placement.trainers

    def _raise_if_stopping(self) -> None:
        if self._stopping.is_set():
            raise Stopped

    def _watch_actors(self) -> None:
        """Name the actors that do not answer. This is not left to `run`, which may be waiting for one of them."""
        if self._launcher is None:
            return
        for line in self._launcher.watchdog.poll():
            self._tally.tell(line)
        if self._stopping.is_set():
            for who in self._launcher.watchdog.kill_silent():
                self._tally.tell(f"{who.capitalize()} has been killed, so that the job can save and stop.")


@contextmanager
def coordinating(
    plan: Plan, data: Data, placer: Placer, placement: Placement, runtime_env: Mapping[str, Any]
) -> Iterator[Handle]:
    """Start a job's coordinator, and end it, and so all the job's actors, with the block."""
    who = "the coordinator"
    arguments = Registered(), plan, data, placer, placement
    options: dict[str, Any] = {"num_cpus": 0, "max_concurrency": _THREADS, "scheduling_strategy": on_node(home_node())}
    options |= {"runtime_env": dict(runtime_env)} if runtime_env else {}
    handle: EnvoyHandle | ActorHandle
    if through_client():
        handle = EnvoyHandle(start_envoy(Coordinator, *arguments, **options), who)
    else:
        handle = ActorHandle(ray.remote(Coordinator).options(**options).remote(*arguments), who)
    try:
        yield handle
    finally:
        with suppress(RayError, ConnectionError):  # the cluster may be what failed
            ray.kill(handle.actor)
