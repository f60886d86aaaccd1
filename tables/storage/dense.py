"""One shard's partition of a dense table. With one shard it is the whole table, which is what a replica holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.table_pb2 import DenseTableProto
from ...protos.updater_pb2 import PARAMETER_VALUE
from ..optim.codegen import ASSIGNED
from ..optim.optimizer import Block, Optimizer, stamp
from ..optim.schedules import Timestep
from .dedup import RequestId
from .rows import RowArray

BLOCK_WIDTH = 4096  # shards own whole blocks, so their number changes nothing that a rule computes

_CHANGES = 0  # a word of `RowArray.metadata`
THE_ROW = np.zeros(1, np.int64)  # a dense table is one long row


class DenseState(NamedTuple):
    """All that a dense table holds. Buffers are by ParameterType; one that is left out is zeros."""

    buffers: dict[int, NDArray[np.float32]]  # a number for each element
    block_buffers: dict[int, NDArray[np.float32]]  # a number for each block
    clock: int = 0
    at: Timestep = Timestep()

    @staticmethod
    def of(row: NDArray[np.float32], optimizer: Optimizer, clock: int, at: Timestep) -> DenseState:
        """Split a whole row, [cells], into views of its buffers."""
        buffers = {kind: row[cells] for kind, cells in optimizer.buffers.items()}
        return DenseState(buffers, {kind: row[cells] for kind, cells in optimizer.block_buffers.items()}, clock, at)

    def sliced(self, owned: DenseSlice) -> DenseState:
        """Return views of one shard's slice of a whole table's state."""
        return self._replace(
            buffers={kind: cells[owned.elements] for kind, cells in self.buffers.items()},
            block_buffers={kind: cells[owned.blocks] for kind, cells in self.block_buffers.items()},
        )

    @staticmethod
    def join(states: Sequence[DenseState]) -> DenseState:
        """Join the shards' states, in order, into the whole table's. The clock is the first shard's."""
        first = states[0]
        return first._replace(
            buffers={kind: np.concatenate([p.buffers[kind] for p in states]) for kind in first.buffers},
            block_buffers={
                kind: np.concatenate([p.block_buffers[kind] for p in states]) for kind in first.block_buffers
            },
        )


class DenseSlice(NamedTuple):
    """The slice of a dense table that one shard owns."""

    elements: slice
    blocks: slice


def blocks_of(table: DenseTableProto) -> list[Block]:
    """Cut a table's params, laid end to end, into blocks of at most BLOCK_WIDTH. No block spans two params."""
    blocks = []
    start = 0
    for param in table.param:
        size = math.prod(param.shape)
        scales = (ASSIGNED, 0) if param.assigned else (param.lr_scale, param.wd_scale)
        for offset in range(0, size, BLOCK_WIDTH):
            blocks.append(Block(start + offset, min(BLOCK_WIDTH, size - offset), *scales))
        start += size
    return blocks


def dense_slices(table: DenseTableProto, shards: int) -> list[DenseSlice]:
    """Return each shard's run of blocks, which may be empty."""
    blocks = blocks_of(table)
    starts = [*(block.start for block in blocks), sum(block.width for block in blocks)]
    cuts = [len(blocks) * shard // shards for shard in range(shards + 1)]
    return [DenseSlice(slice(starts[cuts[s]], starts[cuts[s + 1]]), slice(cuts[s], cuts[s + 1])) for s in range(shards)]


def dense_optimizer(table: DenseTableProto, shard: int = 0, shards: int = 1) -> Optimizer:
    """Return the optimizer of one shard's partition. Raises InputError if the description is not usable."""
    elements, blocks = dense_slices(table, shards)[shard]
    local_blocks = [block._replace(start=block.start - elements.start) for block in blocks_of(table)[blocks]]
    try:
        return Optimizer(table.updater, elements.stop - elements.start, local_blocks)
    except InputError as error:
        raise InputError(f"dense table {table.name!r}: {error}") from None


class _OneRow(RowArray):
    """A single long row. NumPy copies it, so a process that only exchanges dense weights loads no kernel."""

    def _gather(self, rows: NDArray[np.int64], out: NDArray[np.float32]) -> None:
        out[:] = self.cells(0, 1)[:, : out.shape[1]]

    def _scatter(self, rows: NDArray[np.int64], cells: NDArray[np.float32], update: int) -> None:
        self.cells(0, 1)[:, : cells.shape[1]] = cells


class DensePartition:
    """One shard's slice of a dense table, kept as one long row in the files that begin with `stem`.

    Any process on the node may open it, and with no `stem` it is private. `values` is a live view, [elements], and
    gradients and deltas have that shape. One that is not finite is skipped and counted.
    """

    def __init__(self, stem: Path | None, table: DenseTableProto, shard: int = 0, shards: int = 1) -> None:
        self.table = table
        self.rows = _OneRow(stem, dense_optimizer(table, shard, shards))
        with self.rows.locked():
            self.rows.resize(1)
        self._cells = self.rows.cells(0, 1)[0]
        self.values = self._cells[: self.rows.optimizer.width]  # live

    @property
    def changes(self) -> int:
        """A number that grows with every exact change."""
        return int(self.rows.metadata[_CHANGES])

    def stores(self) -> dict[str, DensePartition]:
        return {"rows": self}

    def pull(self, *, served: bool = False) -> NDArray[np.float32]:
        """Return a copy of the current values or, if `served`, of those to test and predict with."""
        with self.rows.locked():
            return self.rows.values(THE_ROW, served=served).ravel()

    def step_in_place(self, grad: NDArray[np.float32], at: Timestep) -> None:
        """Apply the rule to the values in place, as in Hogwild: such steps race, and a kill may cut one short."""
        self.rows.update_in_place(THE_ROW, grad[None], at)

    def push(self, grad: NDArray[np.float32], request_id: RequestId, at: Timestep | None = None) -> None:
        """Apply the rule exactly: whole or not at all, and once for each request id."""
        with self.rows.locked():
            if not self.rows.applied(request_id):
                self.rows.metadata[_CHANGES] += 1
                self.rows.update(THE_ROW, grad[None], request_id, at, 1)

    def add(self, delta: NDArray[np.float32], request_id: RequestId) -> NDArray[np.float32]:
        """Add a replica's change exactly, once for each request id, and return a copy of the values."""
        with self.rows.locked():
            if not self.rows.applied(request_id):
                self.rows.metadata[_CHANGES] += 1
                self.rows.add(THE_ROW, delta[None], request_id)
            return self.values.copy()

    def state(self) -> DenseState:
        """Return a copy of the values, the rule's buffers and the clock."""
        with self.rows.locked():
            return DenseState.of(self._cells.copy(), self.rows.optimizer, *self.rows.time)

    def restore(self, state: DenseState, *, keep_values: bool = False) -> None:
        """Overwrite the values, the rule's buffers and the clock with a state of this partition's size."""
        optimizer = self.rows.optimizer
        with self.rows.locked(), self.rows.exclusive():
            self.rows.metadata[_CHANGES] += 1
            self.rows.set_time(state.clock, state.at)  # first, since it ages the row that is there
            for columns, given in ((optimizer.buffers, state.buffers), (optimizer.block_buffers, state.block_buffers)):
                for kind, span in columns.items():
                    if not (keep_values and kind == PARAMETER_VALUE):
                        self._cells[span] = given.get(kind, 0)
            self._cells.view(np.uint32)[-1] = stamp(state.clock)
