"""The training modes. One loop runs them all, and this table says which parts it has in each."""

from enum import Enum, auto
from typing import NamedTuple


class SparseKind(Enum):
    """How a trainer gets and updates rows. Each has a `SparseAccess` in `workers/sync`."""

    ASYNCHRONOUS = auto()  # mapped where all the shards are on its node, and otherwise by windows
    GEO = auto()  # trains a private copy, and exchanges changes once a window
    SYNCHRONOUS = auto()  # every step waits for the shards to apply its group's last


class DenseKind(Enum):
    """Who applies a step's dense gradients. Each has a `DenseSync` in `workers/sync`."""

    REPLICA = auto()  # the trainer, to its node's replica
    GROUP_REDUCE = auto()  # the first trainer of its group, to the replica, for the whole group
    ON_SHARD = auto()  # the shards, as they come
    SYNCHRONOUS = auto()  # the shards, once the whole group's have come


class Mode(NamedTuple):
    """A choice of parts. With neither `sparse` nor `dense`, it does not train by batches."""

    sparse: SparseKind | None
    dense: DenseKind | None
    pulls_dense: bool = False  # whether each node's pull-dense exchanges with the shards between pauses
    one_node: bool = False  # whether all the trainers and shards must share a node

    @property
    def trains_replica(self) -> bool:
        """Whether a node's replica, and not the shards, holds the dense optimizer's state between pauses."""
        return self.dense in (DenseKind.REPLICA, DenseKind.GROUP_REDUCE)


HOGWILD = Mode(SparseKind.ASYNCHRONOUS, DenseKind.REPLICA, one_node=True)
HOGWILD_IN_GROUPS = Mode(SparseKind.ASYNCHRONOUS, DenseKind.GROUP_REDUCE, one_node=True)
DOWNPOUR = Mode(SparseKind.ASYNCHRONOUS, DenseKind.REPLICA, pulls_dense=True)
DOWNPOUR_ON_SHARD = Mode(SparseKind.ASYNCHRONOUS, DenseKind.ON_SHARD, pulls_dense=True)
GEO = Mode(SparseKind.GEO, DenseKind.REPLICA, pulls_dense=True)
GEO_IN_GROUPS = Mode(SparseKind.GEO, DenseKind.GROUP_REDUCE, pulls_dense=True)
SYNC = Mode(SparseKind.SYNCHRONOUS, DenseKind.SYNCHRONOUS)  # also Downpour where every step is a call
OWLQN = Mode(None, None)

ACROSS_NODES = DOWNPOUR, DOWNPOUR_ON_SHARD, GEO, SYNC  # whose trainers meet only at the shards, wherever they are
