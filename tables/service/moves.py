"""Moving buckets between sparse shards, while no client can reach them. Every step may be repeated."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.buckets import ALL_BUCKETS, Buckets
from ..storage.dedup import RequestId
from ..storage.index import SEGMENTS
from ..storage.store import RowImage, RowStore, TableClock
from ..storage.updates import Counters
from .mirror import KEYS_AT_ONCE, StoreId

_IN_FLIGHT = 2


class MovedRows(NamedTuple):
    """Rows on their way to their bucket's new owner."""

    store: StoreId
    image: RowImage
    clocks: TableClock


def send_rows(stores: Mapping[StoreId, RowStore], buckets: Buckets, send: Callable[[MovedRows], Future[None]]) -> int:
    """Send the rows of some buckets, and keep them too. Returns how many there were."""
    sent = 0
    unanswered: deque[Future[None]] = deque()
    for store_id, store in stores.items():
        for keys in _keys_in(store, buckets):
            with store.locked():
                rows = MovedRows(store_id, store.image_of(keys), store.held_clocks())
            if len(unanswered) == _IN_FLIGHT:
                unanswered.popleft().result()
            unanswered.append(send(rows))
            sent += len(keys)
    for answer in unanswered:
        answer.result()
    return sent


def take_rows(store: RowStore, rows: MovedRows) -> None:
    """Add rows that another shard has sent. The later of the two clocks counts, so that no row is from the future."""
    with store.locked():
        store.set_clocks(max(store.held_clocks(), rows.clocks))
        store.put_image(rows.image)


def drop_foreign_rows(store: RowStore, own: Buckets) -> None:
    """Remove the rows of other shards' buckets. The next save is a full one."""
    store.end_save(0)
    for keys in _keys_in(store, ALL_BUCKETS - own):
        store.remove(keys)


def add_counters(store: RowStore, counters: Counters, request_id: RequestId) -> None:
    """Take over what a retired shard has counted, once for each request id."""
    with store.locked():
        if not store.rows.applied(request_id):
            store.rows.dedup.record(request_id)
            Counters(*np.add(Counters.of(store), counters).tolist()).apply(store)


def _keys_in(store: RowStore, buckets: Buckets) -> Iterator[NDArray[np.uint64]]:
    """Yield the keys of some buckets, in runs that are worth a call. The last may be empty."""
    keys = np.empty(0, np.uint64)
    for segment in range(SEGMENTS):
        keys = np.concatenate([keys, store.keys_of(segment, buckets=buckets)])
        while len(keys) > KEYS_AT_ONCE:
            yield keys[:KEYS_AT_ONCE]
            keys = keys[KEYS_AT_ONCE:]
    yield keys
