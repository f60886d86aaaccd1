"""The actor that runs a job from inside the cluster. It owns the others, so they end when it or its driver does."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.exceptions import RayError

from ..tables.filesystem.path import StoragePath
from ..tables.memory.cleaner import start_cleaner
from ..tables.service.remote import Call, remote
from ..workers import service
from ..workers.coordinator.events import Event
from ..workers.runtime.launcher import ResourceRequest, Stopped
from ..workers.spec import JobInputs, JobSpec
from .client.proxy import ProxyChannel, start_proxy
from .client.staging import StagingDir
from .launcher import RayLauncher
from .metrics import RunMetrics
from .placement.bundles import Placement, TrainerPlace
from .placement.placer import Placer
from .placement.scaler import Scaler, Sizing
from .runtime.channel import ActorChannel
from .runtime.connection import home_node, own_node, through_client
from .runtime.nodes import on_node
from .runtime.user_registry import RegistrySnapshot

_NAME = "the coordinator"
_THREADS = 16  # to run, listen, stop, take tables and hand over files; the rest answer workers who need the shard map


class Coordinator(service.Coordinator):
    """The coordinator as a Ray actor, which also places trainers, watches actors and reports Ray metrics.

    `placement` is the driver's, for the first attempt. For each later one, `placer` makes another, by the `sizing` if
    the job follows its cluster. `is_proxied` says how the actor is called.
    """

    def __init__(
        self, _: RegistrySnapshot, placer: Placer, placement: Placement, sizing: Sizing | None, is_proxied: bool
    ) -> None:
        self._scaler = Scaler(placer, sizing) if sizing else None
        super().__init__(self._launch, self._scaler)
        self._placer = placer
        self._sizing = sizing
        self._channel_class = ProxyChannel if is_proxied else ActorChannel
        self._unused_placement: Placement | None = placement
        self._launcher: RayLauncher | None = None
        self._staging = StagingDir()
        self._metrics: RunMetrics | None = None

    def run(self, spec: JobSpec, inputs: JobInputs) -> dict[str, Any]:
        self._metrics = RunMetrics(os.path.basename(str(StoragePath(spec.checkpoints.out))))
        return super().run(spec, inputs)

    def listen(self) -> list[Event]:
        self._watch_actors()
        events = super().listen()
        for event in events:
            if self._metrics:
                self._metrics.record(event)
        return events

    def in_staging(self, call: Call) -> Any:
        """Pass a call on to the `StagingDir` on this node."""
        return call.on(self._staging)

    def _launch(self) -> RayLauncher:
        self._launcher = RayLauncher(
            own_node(), self._place, self._channel_class(ray.get_runtime_context().current_actor, _NAME)
        )
        self._hold = start_cleaner(self._launcher.job_id, with_coordinator=True)
        return self._launcher

    def _place(self, needs: ResourceRequest, meanwhile: Callable[[], None]) -> list[TrainerPlace]:
        def check() -> None:
            if self._stopping.is_set():
                raise Stopped
            meanwhile()

        needs_for = self._sizing.needs if self._sizing else lambda _: needs
        placement = self._unused_placement or self._placer.place_again(needs_for, self._events.warn, check)
        self._unused_placement = None
        if self._scaler:
            self._scaler.take_placement(placement, needs_for(placement.free_cpus).most_trainers)
        return placement.trainers

    def _watch_actors(self) -> None:
        """Name the actors that do not answer. This is not left to `run`, which may be waiting for one of them."""
        if self._launcher is None:
            return
        for line in self._launcher.watchdog.poll():
            self._events.warn(line)
        if self._stopping.is_set():
            for name in self._launcher.watchdog.kill_silent():
                self._events.warn(f"{name.capitalize()} has been killed, so that the job can save and stop.")


class RayCoordinatorStub(service.CoordinatorStub):
    """The coordinator's calls, with the one that only its actor has."""

    in_staging = remote(Coordinator.in_staging)


@contextmanager
def start_coordinator(
    placer: Placer, placement: Placement, sizing: Sizing, runtime_env: Mapping[str, Any]
) -> Iterator[RayCoordinatorStub]:
    """Start a job's coordinator, and end it, and so all the job's actors, with the block."""
    arguments = RegistrySnapshot(), placer, placement, sizing if placer.follows_cluster else None, through_client()
    options: dict[str, Any] = {"num_cpus": 0, "max_concurrency": _THREADS, "scheduling_strategy": on_node(home_node())}
    options |= {"runtime_env": dict(runtime_env)} if runtime_env else {}
    channel: ProxyChannel | ActorChannel
    if through_client():
        channel = ProxyChannel(start_proxy(Coordinator, *arguments, **options), _NAME)
    else:
        channel = ActorChannel(ray.remote(Coordinator).options(**options).remote(*arguments), _NAME)
    try:
        yield RayCoordinatorStub(channel)
    finally:
        with suppress(RayError, ConnectionError):  # the cluster may be what failed
            ray.kill(channel.actor)
