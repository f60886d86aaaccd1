"""The search's vectors for one shard's part of one table, in mapped files beside it.

There is a ring of slots, each with a point and its gradient. The caller names the slots that hold the history,
oldest first and ending at the accepted point, and the slot of the trial point. No method writes what it reads,
so one that is cut short or repeated does no harm.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..memory.mapped_file import MappedFile
from ..storage.dense import DensePartition
from ..storage.sparse import SparsePartition
from .kernels import SCALE, SHARE, VECTORS, add_at, fill_basis, penalise, step_within_orthant

Doubles = NDArray[np.float64]

_HEAD_BYTES = 64
_RUN = 2000  # free weights at a time, so that their basis stays in the cache


class TrialStats(NamedTuple):
    """Of a trial point. Each adds up over the parts."""

    penalty: float
    nonzeros: int
    products: Doubles  # of each two vectors of the basis that it would have, once accepted


class HistoryPartition:
    def __init__(self, part: SparsePartition | DensePartition, stem: Path) -> None:
        self._part = part
        self._stem = stem
        self._width = part.rows.optimizer.width
        self._l1 = part.table.updater.l1
        self._l2 = part.table.updater.l2
        self.file = MappedFile(stem, ".vectors")
        self.file.reserve(_HEAD_BYTES)
        self.last_call, self._rows = self.file.array(np.int64, 2).reshape(2, 1)
        self._trainer_files: dict[int, MappedFile] = {}

    def register(self, trainer: int, keys: NDArray[np.uint64] | None, curvatures: Doubles) -> None:
        """Note which rows a trainer reads and gives sums for. A dense part has one row, and no keys."""
        part = self._part
        file = self._trainer_file(trainer)
        rows = part.resolve(keys) if isinstance(part, SparsePartition) and keys is not None else np.zeros(1, np.int64)
        file.reserve(8 * (1 + len(rows) * (1 + self._width)))
        file.array(np.int64, 1 + len(rows))[:] = np.append(len(rows), rows)
        self.deposit(trainer, curvatures)

    def read(self, trainer: int, slot: int) -> NDArray[np.float32]:
        return self._by_row(self._vectors()[slot]).take(self._deposited(trainer)[0], axis=0).ravel()

    def deposit(self, trainer: int, sums: Doubles) -> None:
        """In place of the trainer's last."""
        self._deposited(trainer)[1][:] = sums

    def start(self, trainers: int, slot: int, shares: ArrayLike, movable: ArrayLike) -> None:
        """Once all have registered, make the table's weights the trial point. Each bears its share of the penalties."""
        self._rows[0] = count = self._part.rows.count
        self.file.reserve(_HEAD_BYTES + 4 * VECTORS * count * self._width)
        vectors = self._vectors()
        self._by_row(vectors[slot])[:] = self._weights()
        vectors[SHARE] = shares
        curvatures = self._total(trainers) + 2 * self._l2 * vectors[SHARE]
        vectors[SCALE] = np.where(curvatures > 1e-60, curvatures, 1) ** -0.5 * np.asarray(movable)

    @np.errstate(over="ignore", invalid="ignore")  # a trial may have gone too far, which its measures then show
    def measure(self, trainers: int, history: Sequence[int]) -> TrialStats:
        """Once all have deposited their gradients at the trial point, which ends this `history`."""
        penalty, nonzeros = penalise(self._vectors(), history[-1], self._total(trainers), self._l1, self._l2)
        products = np.zeros((2 * len(history) - 1,) * 2)
        for _, basis in self._bases(history):
            products += basis @ basis.T
        return TrialStats(penalty, nonzeros, products)

    def move(self, history: Sequence[int], mix: Doubles, trial: int) -> float:
        """Make the trial point, a step of this mix of the basis away. Return the objective's first-order change."""
        vectors = self._vectors()
        change = 0.0
        vectors[trial] = vectors[history[-1]]
        for free, basis in self._bases(history):
            change += step_within_orthant(vectors, history[-1], trial, self._l1, free, mix @ basis, basis[-1])
        return change

    def publish(self, slot: int) -> None:
        """Copy a point into the table."""
        rows = self._part.rows
        point = self._by_row(self._vectors()[slot])
        with rows.locked():
            rows.stamps()[: len(point)][(self._weights() != point).any(axis=1)] |= np.uint32(1)  # for the next save
            self._weights()[:] = point

    def _bases(self, history: Sequence[int]) -> Iterator[tuple[NDArray[np.uint64], Doubles]]:
        """Run by run, the weights that are free to move and their basis. Each run overwrites the last."""
        vectors = self._vectors()
        slots = np.array(history)
        start = 0
        free = np.empty(_RUN, np.uint64)
        basis = np.empty((2 * len(history) - 1, _RUN))
        while start < vectors.shape[1]:
            count, start = fill_basis(vectors, slots, self._l1, start, free, basis)
            yield free[:count], basis[:, :count]

    def _total(self, trainers: int) -> Doubles:
        total = np.zeros(self._vectors().shape[1])
        for rows, sums in map(self._deposited, range(trainers)):
            add_at(self._by_row(total), rows, sums.reshape(len(rows), self._width))
        return total

    def _vectors(self) -> NDArray[np.float32]:
        size = int(self._rows[0]) * self._width
        return self.file.array(np.float32, VECTORS * size, _HEAD_BYTES).reshape(VECTORS, size)

    def _by_row(self, vector: NDArray[Any]) -> NDArray[Any]:
        return vector.reshape(int(self._rows[0]), self._width)

    def _weights(self) -> NDArray[np.float32]:
        return self._part.rows.cells(0, int(self._rows[0]))[:, : self._width]

    def _deposited(self, trainer: int) -> tuple[NDArray[np.int64], Doubles]:
        file = self._trainer_file(trainer)
        count = int(file.array(np.int64, 1)[0])
        return file.array(np.int64, count, 8), file.array(np.float64, count * self._width, 8 * (1 + count))

    def _trainer_file(self, trainer: int) -> MappedFile:
        if trainer not in self._trainer_files:
            self._trainer_files[trainer] = MappedFile(self._stem, f".trainer-{trainer}")
        return self._trainer_files[trainer]
