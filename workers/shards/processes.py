"""The shard processes of one job or Cluster: starting and ending them, and telling them their roles."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future
from typing import TypeVar

from ...protos.errors import JobError
from ...tables.kernels.buckets import BucketMap
from ...tables.service.membership import Role
from ...tables.service.remote import ShardLocation
from ...tables.service.stubs import ShardStub
from ..runtime.launcher import ActorLostError, Launcher
from .shard_map import Copies, Kind, ShardMap, name_of

R = TypeVar("R")

_RETIRING_S = 5


def results(calls: Iterable[Future[R]]) -> list[R]:
    """Start all the calls, and wait for all. After a failure none is left running, to meet a later change."""
    started = list(calls)
    for call in started:
        call.exception()
    return [call.result() for call in started]


class ShardProcesses:
    """Every shard process that has been started and not yet ended, whether or not a map has it."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._running: dict[str, ShardLocation] = {}  # by name
        self._started: Counter[Kind] = Counter()

    def start(self, kind: Kind, number: int, shards: int, node: str) -> ShardLocation:
        """Start a process for shard `number` of `shards`. It does not wait for it."""
        serial = self._started[kind]
        self._started[kind] += 1
        job_id = self._launcher.job_id
        channel = self._launcher.start(
            kind, f"{kind.kind} shard {serial}", node, (job_id, number, shards, False, serial)
        )
        location = ShardLocation(channel, node, job_id, serial)
        self._running[name_of(kind, location)] = location
        return location

    def wait_until_up(self) -> None:
        results(ShardStub(location.channel).version() for location in self._running.values())

    def lost(self, shard_map: ShardMap, *, has_roles: bool) -> dict[str, ActorLostError]:
        """Find which of a map's processes are lost, by name. If all had roles, one without has lost its files."""
        live = self._launcher.cluster().live
        lost = {}
        pings = {}
        for name, location in shard_map.processes().items():
            if location.node in live:
                pings[name] = ShardStub(location.channel).version()
            else:
                lost[name] = ActorLostError(name, f"its node, {location.node[:12]}, has died")
        for name, ping in pings.items():
            try:
                if not ping.result() and has_roles:
                    lost[name] = ActorLostError(name, "its mapped files are gone, and with them its rows")
            except ActorLostError as error:
                lost[name] = error
        return lost

    def retire_all_but(self, shard_map: ShardMap) -> None:
        """End the processes that a map does not have, and free their memory."""
        live = self._launcher.cluster().live
        retired = {name: self._running.pop(name) for name in self._running.keys() - shard_map.processes().keys()}
        for call in [ShardStub(location.channel).retire() for location in retired.values() if location.node in live]:
            with contextlib.suppress(JobError, TimeoutError):  # then its node's cleaner does it
                call.result(_RETIRING_S)
        for name in retired:
            self._launcher.stop(name)


def assign_roles(shards: Iterable[tuple[int, Copies]], buckets: BucketMap, version: int) -> None:
    """Give these shards of one kind their numbers. Backups come first, to be ready for what the primaries ship."""
    roles = [(copies, Role(version, number, buckets)) for number, copies in shards]
    results(
        ShardStub(copies.backup.channel).assign(role._replace(primary=copies.primary.serial))
        for copies, role in roles
        if copies.backup
    )
    results(
        ShardStub(copies.primary.channel).assign(role._replace(backup=copies.backup.channel if copies.backup else None))
        for copies, role in roles
    )
