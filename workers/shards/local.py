"""The directory of a Cluster without Ray, which any process on the machine can read."""

from __future__ import annotations

import os
import pickle
from functools import partial
from pathlib import Path
from typing import Any

from ...protos.errors import InputError
from ...tables.memory.mapped_file import MappedFile
from ...tables.memory.shm_dir import ShmDir
from ...tables.service.remote import Channel, ShardLocation
from ...tables.service.table_files import write_file
from ...tables.storage.dedup import RequestId
from ..runtime.local import LocalLauncher, LoopbackChannel
from .cluster import start_cluster_shards
from .manager import ShardManager
from .push_records import PushRecords
from .shard_map import Kind, ShardMap

_FOLDER = "directory"


class LocalShards:
    """A `ResizingDirectory` in a file. Only the process that has started the shards has their `manager`."""

    def __init__(self, job_id: str, manager: ShardManager | None = None) -> None:
        self.job_id = job_id
        self._manager = manager
        self._pid = os.getpid()

    @classmethod
    def start(cls, launcher: LocalLauncher, shards: int | None) -> LocalShards:
        manager = start_cluster_shards(launcher, shards)
        ShmDir(launcher.job_id, _FOLDER)
        started = cls(launcher.job_id, manager)
        started._publish(manager)
        return started

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalShards, (self.job_id,)

    def shard_map(self, node: str | None, newer_than: int) -> ShardMap:
        with MappedFile(self._path, ".lock"):  # which a resize holds
            found, _ = self._read()
            return found.reached_by(partial(_mapped_here, found))

    def applied(self, resizes: int, table: str, request_id: RequestId) -> list[bool]:
        return self._read()[1].applied(resizes, table, request_id)

    def resize(self, shards: int) -> None:
        if self._manager is None or os.getpid() != self._pid:
            raise InputError("a local Cluster's shards belong to the process that made it; call resize there")
        with MappedFile(self._path, ".lock"):
            try:
                self._manager.arrange(shards)
            finally:
                self._publish(self._manager)

    def copies(self) -> int:
        return 1

    def own_node(self) -> str:
        return LocalLauncher.node

    def release(self) -> None:
        """Let go of the shards' memory."""
        self._manager = None

    @property
    def _path(self) -> Path:
        return ShmDir(self.job_id, _FOLDER, must_exist=True).path / "map"

    def _publish(self, manager: ShardManager) -> None:
        write_file(self._path, pickle.dumps((manager.published.without_channels(), manager.records)))

    def _read(self) -> tuple[ShardMap, PushRecords]:
        found: tuple[ShardMap, PushRecords] = pickle.loads(self._path.read_bytes())
        return found


def _mapped_here(found: ShardMap, kind: Kind, location: ShardLocation) -> Channel:
    locations = [copies.primary for copies in found.of(kind)]
    return LoopbackChannel(kind(location.job_id, locations.index(location), len(locations), True, location.serial))
