"""How a group of workers divides the rows and the features of a layer's output."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ..protos.errors import InputError


@dataclass(frozen=True)
class Partition:
    """One worker's rank among the `count` workers that divide a net, and its means of talking to them.

    `exchange` is a blocking all-to-all: `arrays[j]` goes to worker j, and the result's `[j]` came from worker j.
    The net never changes an array that it has sent or received.
    """

    rank: int
    count: int
    exchange: Callable[[list[NDArray[Any]]], list[NDArray[Any]]]

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.count:
            raise InputError(f"a group of {self.count} workers has no worker {self.rank}")


def share_of(total: int, rank: int, count: int) -> slice:
    """Return the slice of `total` items that falls to `rank`. Shares differ by one at most, and may be empty."""
    return slice(total * rank // count, total * (rank + 1) // count)


class ShardingType(enum.Enum):
    """What each worker holds of a layer's output. Its features are the first axis of a row: units, or channels."""

    ROWS = "rows"  # every feature of its own rows
    FEATURES = "features"  # its own features of every row
    REPLICATED = "everywhere"  # all of it
    RANK_ZERO = "first"  # worker 0 has all of it, and the others have no rows

    def block(self, rank: int, row_offsets: Sequence[int], features: int) -> tuple[slice, slice]:
        """Return a worker's rows and features. Worker j was given rows `row_offsets[j]` up to `[j + 1]`."""
        if self is ShardingType.ROWS:
            return slice(row_offsets[rank], row_offsets[rank + 1]), slice(0, features)
        if self is ShardingType.FEATURES:
            return slice(0, row_offsets[-1]), share_of(features, rank, len(row_offsets) - 1)
        holds_rows = self is ShardingType.REPLICATED or rank == 0
        return slice(0, row_offsets[-1] if holds_rows else 0), slice(0, features)
