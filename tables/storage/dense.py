"""One shard's part of a dense table. The only part of one shard is the whole table, which is what a replica is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.table_pb2 import DenseTableProto
from ..optim.optimizer import Block, Optimizer, stamp
from ..optim.schedules import Timestep
from .dedup import RequestId
from .rows import RowArray

BLOCK_WIDTH = 4096  # shards are dealt whole blocks, so their number changes nothing that a rule computes

_THE_ROW = np.zeros(1, np.int64)


class DenseState(NamedTuple):
    """All that a dense table holds. Buffers are by ParameterType; one that is left out is zeros."""

    buffers: dict[int, NDArray[np.float32]]  # a number for each element
    block_buffers: dict[int, NDArray[np.float32]]  # a number for each block
    clock: int = 0
    at: Timestep = Timestep()

    @staticmethod
    def of(row: NDArray[np.float32], layout: Optimizer, clock: int, at: Timestep) -> DenseState:
        buffers = {kind: row[cells] for kind, cells in layout.buffers.items()}
        return DenseState(buffers, {kind: row[cells] for kind, cells in layout.block_buffers.items()}, clock, at)

    def share(self, share: Share) -> DenseState:
        return self._replace(
            buffers={kind: cells[share.elements] for kind, cells in self.buffers.items()},
            block_buffers={kind: cells[share.blocks] for kind, cells in self.block_buffers.items()},
        )

    @staticmethod
    def join(parts: Sequence[DenseState]) -> DenseState:
        first = parts[0]
        return first._replace(
            buffers={kind: np.concatenate([p.buffers[kind] for p in parts]) for kind in first.buffers},
            block_buffers={
                kind: np.concatenate([p.block_buffers[kind] for p in parts]) for kind in first.block_buffers
            },
        )


class Share(NamedTuple):
    elements: slice
    blocks: slice


def blocks_of(table: DenseTableProto) -> list[Block]:
    blocks = []
    start = 0
    for param in table.param:
        size = math.prod(param.shape)
        for offset in range(0, size, BLOCK_WIDTH):
            blocks.append(Block(start + offset, min(BLOCK_WIDTH, size - offset), param.lr_scale, param.wd_scale))
        start += size
    return blocks


def shares_of(table: DenseTableProto, shards: int) -> list[Share]:
    """Each shard's run of blocks, which may be empty."""
    blocks = blocks_of(table)
    starts = [*(block.start for block in blocks), sum(block.width for block in blocks)]
    cuts = [len(blocks) * shard // shards for shard in range(shards + 1)]
    return [Share(slice(starts[cuts[s]], starts[cuts[s + 1]]), slice(cuts[s], cuts[s + 1])) for s in range(shards)]


def dense_optimizer(table: DenseTableProto, shard: int = 0, shards: int = 1) -> Optimizer:
    """Also the check of a table's description."""
    elements, blocks = shares_of(table, shards)[shard]
    own = [block._replace(start=block.start - elements.start) for block in blocks_of(table)[blocks]]
    try:
        return Optimizer(table.updater, elements.stop - elements.start, own)
    except InputError as error:
        raise InputError(f"dense table {table.name!r}: {error}") from None


class DensePartition:
    """Any process on the node may open it. With no `stem` it is private."""

    def __init__(self, stem: Path | None, table: DenseTableProto, shard: int = 0, shards: int = 1) -> None:
        self.table = table
        self.rows = RowArray(stem, dense_optimizer(table, shard, shards))
        with self.rows.locked():
            self.rows.resize(1)
        self._cells = self.rows.cells(0, 1)[0]
        self.values = self._cells[: self.rows.optimizer.width]  # live

    def pull(self, *, served: bool = False) -> NDArray[np.float32]:
        values = np.empty((1, len(self.values)), np.float32)
        with self.rows.locked():
            self.rows.read(_THE_ROW, values, served=served)
        return values[0]

    def step_in_place(self, grad: NDArray[np.float32], at: Timestep) -> None:
        self.rows.update_in_place(_THE_ROW, grad[None], at)

    def push(self, grad: NDArray[np.float32], request_id: RequestId, at: Timestep | None = None) -> None:
        with self.rows.locked():
            if not self.rows.applied(request_id):
                self.rows.update(_THE_ROW, grad[None], request_id, at, 1)

    def add(self, delta: NDArray[np.float32], request_id: RequestId) -> NDArray[np.float32]:
        """Add a replica's change, once for each request_id, and return the values."""
        with self.rows.locked():
            if not self.rows.applied(request_id):
                self.rows.add(_THE_ROW, delta[None], request_id)
            return self.values.copy()

    def state(self) -> DenseState:
        with self.rows.locked():
            return DenseState.of(self._cells.copy(), self.rows.optimizer, *self.rows.time)

    def restore(self, state: DenseState) -> None:
        layout = self.rows.optimizer
        with self.rows.locked(), self.rows.exclusive():
            self.rows.set_time(state.clock, state.at)  # first, since it ages the row that is there
            for places, given in ((layout.buffers, state.buffers), (layout.block_buffers, state.block_buffers)):
                for kind, at in places.items():
                    self._cells[at] = given.get(kind, 0)
            self._cells.view(np.uint32)[-1] = stamp(state.clock)
