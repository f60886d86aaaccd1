"""When a job pauses to evict rows. Steps and growth decide, and no clock, so that a run repeats."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...tables.storage.eviction import has_eviction
from ..spec import NEVER
from .worker_group import WorkerGroup

_MOST_STEPS_BETWEEN = 1024
_PAUSES_A_LIFE = 8  # of a row that is left idle, or in a day
_CAUTION = 2  # new keys may come this much faster than they have been coming


class EvictionTrigger:
    """Plans the next eviction. A full table turns new keys away, so that must come before any table is full."""

    def __init__(self, workers: WorkerGroup, state: Mapping[str, Any]) -> None:
        self._workers = workers
        self._tables = list(filter(has_eviction, workers.spec.sparse_tables))
        self._last = state.get("last", workers.step)
        self._gap = state.get("gap", 1)
        grown = state.get("grown", {})
        self._asked = {table.name: self._gauge(table.name)[0] - grown.get(table.name, 0) for table in self._tables}

    @property
    def next_step(self) -> int:
        return int(self._last + self._gap) if self._tables else NEVER

    def state(self) -> dict[str, Any]:
        grown = {name: self._gauge(name)[0] - asked for name, asked in self._asked.items()}
        return {"last": self._last, "gap": self._gap, "grown": grown}

    def evict(self) -> None:
        if self._tables and self._workers.sparse.wants_eviction(list(self._asked)):
            self._workers.sparse.evict(list(self._asked))

    def plan_next(self) -> None:
        """Choose the step of the next eviction, from how fast the tables have grown."""
        gaps = [2 * self._gap, _MOST_STEPS_BETWEEN]
        groups = self._workers.spec.cluster.groups
        for table in self._tables:
            conf = table.eviction
            asked, room = self._gauge(table.name)
            gaps.append(room * self._gap // (_CAUTION * max(asked - self._asked[table.name], 1)))
            self._asked[table.name] = asked
            if conf.HasField("max_idle_updates"):
                gaps.append(conf.max_idle_updates // (_PAUSES_A_LIFE * groups))
            if conf.HasField("delete_threshold") and conf.updates_per_day:
                gaps.append(conf.updates_per_day // (_PAUSES_A_LIFE * groups))
        self._last = self.next_step
        self._gap = max(min(gaps), 1)

    def _gauge(self, name: str) -> tuple[int, int]:
        """How many rows have ever been asked for, and how many more fit."""
        partitions = self._workers.sparse.stats_by_shard(name)
        counts = self._workers.sparse.broadcast(lambda shard: shard.count(name))
        room = min(NEVER if capacity is None else capacity - keys for keys, capacity in counts)
        return sum(stats.keys + stats.evicted + stats.turned_away for stats in partitions), room * len(counts)
