"""What clients send to shards. Each request is one object that holds all its arrays, so Ray ships it in one piece."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..optim.schedules import Timestep
from ..storage.dedup import RequestId

Keys = NDArray[np.uint64]
Floats = NDArray[np.float32]
KeyedRows = dict[str, tuple[Keys, NDArray[Any]]]  # by table: distinct keys, and a row for each


class SparseRequest(NamedTuple):
    """Push, then pull, for any number of sparse tables."""

    pushes: KeyedRows
    pulls: dict[str, Keys]
    request_id: RequestId
    at: Timestep | None
    batches: int  # how many the pushes sum up
    create: frozenset[str]  # the tables in which a pull creates rows
    served: bool  # pull the values to test and predict with, which may be averages
    counts: dict[str, NDArray[Any]] | None = None  # how often each pulled key occurs, where admission asks
    packed: bool = False  # gradients and values are in each table's `wire_precision`
    whole_pulls: dict[str, Keys] | None = None  # the reply also has these whole rows, under `whole_rows_of(table)`


def whole_rows_of(table: str) -> str:
    """Name the entry of a reply that holds a table's whole rows, [keys, cells]."""
    return f"{table}\0whole"


class DenseRequest(NamedTuple):
    """Apply gradients and add deltas, then pull. A table that is given a delta is always pulled."""

    grads: dict[str, Floats]
    deltas: dict[str, Floats]
    pulls: tuple[str, ...]
    request_id: RequestId
    at: Timestep | None
    served: bool


class GeoRequest(NamedTuple):
    """Add a Geo trainer's deltas, and return its rows that the other trainers have changed."""

    trainer: int
    request_id: RequestId
    at: Timestep | None
    deltas: KeyedRows
    new_keys: dict[str, Keys]  # that the trainer's next window is the first to use


class SyncStep(NamedTuple):
    """Where a request belongs in a group's synchronous steps."""

    group: int
    rank: int
    size: int  # of the group
    groups: int
    first_step: int  # of the group's work at these shards
    step: int | None  # whose gradients the request brings
    needs: int  # the pull waits until the steps before this one have been applied
    max_lag: int  # above 0: drop a step if this many pushes have come since the group's last


class AllToAllRequest(NamedTuple):
    """One worker's side of an exchange within its group."""

    group: int
    rank: int
    step: int
    round: int  # of the step's exchanges
    arrays: list[NDArray[Any]]  # one for each worker
