"""The actor that runs a job from inside the cluster. It owns the others, so they end when it or its driver does."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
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
from .runtime.channel import ActorChannel
from .runtime.connection import home_node, own_node, through_client
from .runtime.nodes import on_node
from .runtime.user_registry import RegistrySnapshot

_THREADS = 5  # to run, to listen, to stop, to take tables and to hand over files


class Coordinator(service.Coordinator):
    """The coordinator as a Ray actor, which also places trainers, watches actors and reports Ray metrics.

    `placement` is the driver's, for the first attempt. After a rollback, `placer` makes another.
    """

    def __init__(self, _: RegistrySnapshot, placer: Placer, placement: Placement) -> None:
        super().__init__(self._launch)
        self._placer = placer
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
        self._launcher = RayLauncher(own_node(), self._place)
        self._hold = start_cleaner(self._launcher.job_id, with_coordinator=True)
        return self._launcher

    def _place(self, needs: ResourceRequest) -> list[TrainerPlace]:
        placement = self._unused_placement
        self._unused_placement = None
        if placement is None:
            self._placer.release()
            placement = self._placer.place(lambda _: needs, self._events.warn, self._raise_if_stopping)
        return placement.trainers

    def _raise_if_stopping(self) -> None:
        if self._stopping.is_set():
            raise Stopped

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
    placer: Placer, placement: Placement, runtime_env: Mapping[str, Any]
) -> Iterator[RayCoordinatorStub]:
    """Start a job's coordinator, and end it, and so all the job's actors, with the block."""
    name = "the coordinator"
    arguments = RegistrySnapshot(), placer, placement
    options: dict[str, Any] = {"num_cpus": 0, "max_concurrency": _THREADS, "scheduling_strategy": on_node(home_node())}
    options |= {"runtime_env": dict(runtime_env)} if runtime_env else {}
    channel: ProxyChannel | ActorChannel
    if through_client():
        channel = ProxyChannel(start_proxy(Coordinator, *arguments, **options), name)
    else:
        channel = ActorChannel(ray.remote(Coordinator).options(**options).remote(*arguments), name)
    try:
        yield RayCoordinatorStub(channel)
    finally:
        with suppress(RayError, ConnectionError):  # the cluster may be what failed
            ray.kill(channel.actor)
