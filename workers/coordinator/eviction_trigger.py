"""When a job pauses to evict rows. Steps and growth decide, and no clock, so that a run repeats."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...tables.storage.eviction import has_eviction
from ...tables.storage.sparse import Occupancy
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
        self._asked = {name: now.asked - grown.get(name, 0) for name, now in self._occupancy().items()}

    @property
    def next_step(self) -> int:
        return int(self._last + self._gap) if self._tables else NEVER

    def state(self) -> dict[str, Any]:
        grown = {name: now.asked - self._asked[name] for name, now in self._occupancy().items()}
        return {"last": self._last, "gap": self._gap, "grown": grown}

    def evict(self) -> dict[str, Occupancy]:
        """Evict, if that is due in any table. Returns how full they are afterwards."""
        occupancy = self._occupancy()
        if not any(table.wants_eviction for table in occupancy.values()):
            return occupancy
        self._workers.sparse.evict(list(occupancy))
        return self._occupancy()

    def plan_next(self, occupancy: Mapping[str, Occupancy]) -> None:
        """Choose the step of the next eviction, from how fast the tables have grown."""
        gaps = [2 * self._gap, _MOST_STEPS_BETWEEN]
        groups = self._workers.spec.cluster.groups
        for table in self._tables:
            conf = table.eviction
            asked, room, _ = occupancy[table.name]
            if room is not None:
                gaps.append(room * self._gap // (_CAUTION * max(asked - self._asked[table.name], 1)))
            self._asked[table.name] = asked
            if conf.HasField("max_idle_updates"):
                gaps.append(conf.max_idle_updates // (_PAUSES_A_LIFE * groups))
            if conf.HasField("delete_threshold") and conf.updates_per_day:
                gaps.append(conf.updates_per_day // (_PAUSES_A_LIFE * groups))
        self._last = self.next_step
        self._gap = max(min(gaps), 1)

    def _occupancy(self) -> dict[str, Occupancy]:
        return self._workers.sparse.occupancy([table.name for table in self._tables]) if self._tables else {}
