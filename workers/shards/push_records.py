"""The pushes that each shard had applied when its buckets moved, for the clients whose calls met that move."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import JobError
from ...tables.storage.dedup import DedupLog, RequestId

_RESIZES_KEPT = 64

Logs = Sequence[Mapping[str, NDArray[np.uint64]]]  # for each shard, by table: the entries of a `DedupLog`


class PushRecords:
    """Keeps the records of the last resizes.

    They stay apart from the new owners' own logs: one push goes to all shards under one id, so a merged log could not
    say which of them had applied it.
    """

    def __init__(self) -> None:
        self._logs: dict[int, Logs] = {}

    def add(self, resizes: int, logs: Logs) -> None:
        self._logs[resizes] = logs
        self._logs.pop(resizes - _RESIZES_KEPT, None)

    def applied(self, resizes: int, table: str, request_id: RequestId) -> list[bool]:
        if resizes not in self._logs:
            raise JobError(f"a push has waited through {_RESIZES_KEPT} resizes, and may have been applied only in part")
        return [table in logs and DedupLog.of(logs[table]).contains(request_id) for logs in self._logs[resizes]]
