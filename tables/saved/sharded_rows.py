"""A served model's rows, divided among shards that each read their own part of its saves."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..files.chain import SavedFolder, read_chain
from ..files.manifest import read_manifest
from ..filesystem.path import StoragePath
from ..kernels.unique import UniqueKeys
from .inference import Holding, Snapshot

Keys = Mapping[str, NDArray[np.uint64]]
Rows = dict[str, NDArray[np.float32]]
# Starts a shard's `pull`, and returns what waits for its reply.
ShardCall = Callable[[str, str, Keys], Callable[[], Rows]]

_KEPT_S = 5  # after it has been replaced, so that a version's last requests are answered


class RowShard:
    """Holds one part of the rows of the last few versions, which share most of their memory. Any thread may call it."""

    def __init__(self, shard: int, shards: int) -> None:
        self._holding = Holding(shard, shards)
        self._loading = threading.Lock()
        self._snapshots: dict[str, tuple[Snapshot, float]] = {}  # by id, oldest first, each with when it came

    def pull(self, folder: str, save_id: str, keys: Keys) -> Rows:
        """Return these keys' rows in one save, which is first read if need be."""
        snapshot, _ = self._snapshots.get(save_id) or self._load(folder, save_id)
        if len(self._snapshots) > 1 and self._loading.acquire(blocking=False):
            self._drop_replaced()
            self._loading.release()
        return snapshot.pull_all(keys)

    def _drop_replaced(self) -> None:
        now = time.monotonic()
        held = list(self._snapshots.items())
        replaced_at = [*(came for _, (_, came) in held[1:]), now]
        self._snapshots = dict(each for each, at in zip(held, replaced_at, strict=True) if now - at < _KEPT_S)

    def _load(self, folder: str, save_id: str) -> tuple[Snapshot, float]:
        with self._loading:
            if save_id in self._snapshots:
                return self._snapshots[save_id]
            held = list(self._snapshots.values())
            wanted = read_manifest(folder).extra.get("version", 0)
            # A caller may ask for a version that another has skipped.
            earlier = [each for each, _ in held if each.manifest.extra.get("version", 0) < wanted]
            snapshot = earlier[-1].updated(folder) if earlier else Snapshot(read_chain(folder), holding=self._holding)
            self._snapshots = self._snapshots | {save_id: (snapshot, time.monotonic())}
            return self._snapshots[save_id]


class ShardedSnapshot(Snapshot):
    """A save's dense weights, with its rows on shards. Making one has those read their parts."""

    def __init__(self, folder: str, shards: Sequence[ShardCall]) -> None:
        super().__init__([SavedFolder(StoragePath(folder), read_manifest(folder))], rows={})
        self._shards = shards
        self.pull_all({})

    def pull(self, name: str, keys: NDArray[np.uint64]) -> NDArray[np.float32]:
        return self.pull_all({name: keys})[name]

    def pull_all(self, keys: Keys) -> Rows:
        """Make one call to each shard, for all the tables."""
        distinct = {name: UniqueKeys.of(of_table, len(self._shards)) for name, of_table in keys.items()}
        waits = [
            call(self.folder.address, self.manifest.id, {name: each.of_shard(shard) for name, each in distinct.items()})
            for shard, call in enumerate(self._shards)
        ]
        replies = [wait() for wait in waits]
        return {name: np.concatenate([each[name] for each in replies])[distinct[name].inverse] for name in keys}
