"""When a table forgets rows, and which: by age, by Paddle's score, and to stay within a budget."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...protos.counters import COUNTERS
from ...protos.errors import InputError
from ...protos.table_pb2 import EvictionProto, SparseTableProto
from .store import EVICTED, SWEPT_AT, RowStore

_CROWDED = 0.9  # of a store's capacity: the rest takes the keys that come before the pause does


def scores(counters: NDArray[np.float32], conf: EvictionProto) -> NDArray[np.float32]:
    """Return Paddle's score of each row, from its first two columns: shows and clicks."""
    shows = counters[:, 0]
    clicks = counters[:, 1]
    return np.float32(conf.nonclk_coeff) * (shows - clicks) + np.float32(conf.click_coeff) * clicks


def has_eviction(table: SparseTableProto) -> bool:
    return any(map(table.eviction.HasField, ("max_idle_updates", "memory_bytes", "delete_threshold")))


def check_eviction(table: SparseTableProto) -> None:
    conf = table.eviction
    for name in "max_idle_updates", "memory_bytes", "updates_per_day", "delete_threshold":
        if not 0 <= getattr(conf, name) < math.inf:
            raise InputError(f"eviction.{name} must be 0 or more, not {getattr(conf, name)}")
    if conf.disk and not conf.HasField("memory_bytes"):
        raise InputError("disk takes the rows beyond a memory budget, and there is none; give memory too")
    if conf.max_idle_updates >= 1 << 29:
        raise InputError(f"eviction.max_idle_updates must be below {1 << 29}")
    if not 0 < conf.show_click_decay_rate <= 1:
        raise InputError("eviction.show_click_decay_rate must be above 0 and at most 1")
    if conf.HasField("delete_threshold") and not table.counters:
        raise InputError("eviction.delete_threshold needs shows and clicks to score: set counters")


def is_due(store: RowStore, conf: EvictionProto) -> bool:
    """Return whether a store has rows to evict by now. Takes no lock, and reads only a few words."""
    days = _days(conf, int(store.rows.metadata[SWEPT_AT]), store.rows.time[0])
    return _has_aged(store, conf) or days > 0 or _is_crowded(store)


def _has_aged(store: RowStore, conf: EvictionProto) -> bool:
    next_sweep = max(conf.max_idle_updates, int(store.rows.metadata[SWEPT_AT]) + conf.max_idle_updates // 2)
    return conf.HasField("max_idle_updates") and store.rows.time[0] > next_sweep


def evict(store: RowStore, conf: EvictionProto, *, asked: bool, lower_tiers: Sequence[RowStore] = ()) -> int:
    """Evict by score, by age and for room, and return how many rows went. Hold the store's lock.

    `asked` is false where a shard evicts by itself. Without `updates_per_day`, each call that was asked for is a day.
    """
    clock = store.rows.time[0]
    metadata = store.rows.metadata
    before = int(metadata[EVICTED])
    is_only_for_room = _is_crowded(store) and not _has_aged(store, conf)
    days = _days(conf, int(metadata[SWEPT_AT]), clock)
    if asked and conf.HasField("delete_threshold") and not conf.updates_per_day:
        days = 1
    metadata[SWEPT_AT] = clock  # first, so that a kill cannot make a day count twice
    _forget(store, conf, days)
    for tier in lower_tiers:
        if days or _has_aged(tier, conf) or not is_only_for_room:  # a sweep reads all of a tier's rows
            with tier.locked():
                tier.rows.metadata[SWEPT_AT] = clock
                _forget(tier, conf, days)
                metadata[EVICTED] += tier.rows.metadata[EVICTED]
                tier.rows.metadata[EVICTED] = 0
    if _is_crowded(store):
        store.make_room(0)
    return int(metadata[EVICTED]) - before


def _forget(store: RowStore, conf: EvictionProto, days: int) -> None:
    """Let so many days pass over the scores, and evict by score and by age."""
    cells = store.rows.cells(0, store.rows.count)
    if days and conf.show_click_decay_rate < 1:

        def decay(keys: NDArray[np.uint64], rows: NDArray[np.int64]) -> NDArray[np.bool_]:
            store.journal.add(keys)
            store.rows.stamps()[rows] |= np.uint32(1)
            store.rows.note_changed(rows)
            cells[rows, :COUNTERS] *= np.float32(conf.show_click_decay_rate**days)
            return scores(cells[rows, :COUNTERS], conf) < conf.delete_threshold

        store.sweep(decay)
    elif days:
        store.sweep(lambda _, rows: scores(cells[rows, :COUNTERS], conf) < conf.delete_threshold)
    if conf.HasField("max_idle_updates"):
        store.sweep(lambda _, rows: store.rows.idle(rows) > conf.max_idle_updates)


def _days(conf: EvictionProto, since: int, clock: int) -> int:
    """Count the days of `updates_per_day` that have ended between two clocks; 0 for a table that keeps no scores."""
    if not (conf.HasField("delete_threshold") and conf.updates_per_day):
        return 0
    return max(clock // conf.updates_per_day - since // conf.updates_per_day, 0)


def _is_crowded(store: RowStore) -> bool:
    return store.capacity is not None and len(store.index) > _CROWDED * store.capacity
