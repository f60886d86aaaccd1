"""How many rows fit in some bytes, with their index and everything else that a store maps."""

import bisect

from ...protos.errors import InputError
from ..memory.mapped_file import backed_bytes
from .index import MAX_ROWS, KeyIndex
from .rows import HEAD_BYTES, REDO_BYTES_KEPT


def redo_bytes_within(budget_bytes: int | None) -> int:
    """Return how much memory a store with this budget keeps for its redo record."""
    return REDO_BYTES_KEPT if budget_bytes is None else min(REDO_BYTES_KEPT, budget_bytes // 32)


def capacity_within(budget_bytes: int, row_bytes: int) -> int:
    """Return the most rows that a store can hold within a budget. Raises InputError if not even one fits."""

    def needed(rows: int) -> int:
        files = HEAD_BYTES, redo_bytes_within(budget_bytes), KeyIndex.bytes_for(rows), rows * row_bytes, 4 * rows
        return sum(map(backed_bytes, files))

    capacity = bisect.bisect_right(range(MAX_ROWS), budget_bytes, key=needed) - 1
    if capacity < 1:
        raise InputError(
            f"eviction.memory_bytes leaves a shard {budget_bytes} bytes, where one row needs {needed(1)}: raise it"
        )
    return capacity
