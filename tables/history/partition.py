"""OWL-QN's vectors for one partition of one table, in mapped files beside it.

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
from .kernels import PENALTY_SHARE, SCALE, VECTORS, add_at, fill_basis, penalise, step_within_orthant

Doubles = NDArray[np.float64]

_HEAD_BYTES = 64
_CHUNK = 2000  # free weights at a time, so that their basis stays in the cache


class TrialStats(NamedTuple):
    """What the line search needs to know of a trial point. Each field adds up over the partitions."""

    penalty: float
    nonzeros: int
    products: Doubles  # of each two vectors of the basis that it would have, once accepted


class HistoryPartition:
    """The points and gradients of one partition's weights, and each trainer's sums for them."""

    def __init__(self, partition: SparsePartition | DensePartition, stem: Path) -> None:
        self._partition = partition
        self._stem = stem
        self._width = partition.rows.optimizer.width
        self._l1 = partition.table.updater.l1
        self._l2 = partition.table.updater.l2
        self.file = MappedFile(stem, ".vectors")
        self.file.reserve(_HEAD_BYTES)
        self.last_call = self.file.array(np.int64, 1)  # the highest serial number that has been served
        self._row_count = self.file.array(np.int64, 1, 8)
        self._trainer_files: dict[int, MappedFile] = {}

    def register(self, trainer: int, keys: NDArray[np.uint64] | None, curvatures: Doubles) -> None:
        """Note which rows a trainer reads, and deposit its curvatures. A dense partition has one row, and no keys."""
        file = self._trainer_file(trainer)
        rows = np.zeros(1, np.int64)
        if isinstance(self._partition, SparsePartition) and keys is not None:
            rows = self._partition.resolve(keys)
        file.reserve(8 * (1 + len(rows) * (1 + self._width)))
        file.array(np.int64, 1 + len(rows))[:] = np.append(len(rows), rows)
        self.deposit(trainer, curvatures)

    def read(self, trainer: int, slot: int) -> NDArray[np.float32]:
        """Return a slot's point at the rows that the trainer registered, flat."""
        return self._by_row(self._vectors()[slot]).take(self._deposited(trainer)[0], axis=0).ravel()

    def deposit(self, trainer: int, sums: Doubles) -> None:
        """Store a trainer's sums for its rows, flat, in place of its last."""
        self._deposited(trainer)[1][:] = sums

    def start(self, trainers: int, slot: int, shares: ArrayLike, movable: ArrayLike) -> None:
        """Make the table's weights the trial point, and set their scales. All trainers must have registered.

        Each weight bears its entry of `shares` of the penalties, and is frozen where `movable` is 0.
        """
        count = self._partition.rows.count
        self._row_count[0] = count
        self.file.reserve(_HEAD_BYTES + 4 * VECTORS * count * self._width)
        vectors = self._vectors()
        self._by_row(vectors[slot])[:] = self._weights()
        vectors[PENALTY_SHARE] = shares
        curvatures = self._total(trainers) + 2 * self._l2 * vectors[PENALTY_SHARE]
        vectors[SCALE] = np.where(curvatures > 1e-60, curvatures, 1) ** -0.5 * np.asarray(movable)

    @np.errstate(over="ignore", invalid="ignore")  # a trial may have gone too far, which its measures then show
    def measure(self, trainers: int, history: Sequence[int]) -> TrialStats:
        """Store the gradient at the trial point, which ends `history`, and measure it. All must have deposited."""
        penalty, nonzeros = penalise(self._vectors(), history[-1], self._total(trainers), self._l1, self._l2)
        products = np.zeros((2 * len(history) - 1,) * 2)
        for _, basis in self._bases(history):
            products += basis @ basis.T
        return TrialStats(penalty, nonzeros, products)

    def move(self, history: Sequence[int], coefficients: Doubles, trial: int) -> float:
        """Make the trial point, by a step of this combination of the basis. Returns the first-order change."""
        vectors = self._vectors()
        change = 0.0
        vectors[trial] = vectors[history[-1]]
        for free, basis in self._bases(history):
            change += step_within_orthant(vectors, history[-1], trial, self._l1, free, coefficients @ basis, basis[-1])
        return change

    def publish(self, slot: int) -> None:
        """Copy a point into the table."""
        rows = self._partition.rows
        point = self._by_row(self._vectors()[slot])
        with rows.locked():
            changed = (self._weights() != point).any(axis=1)
            rows.stamps()[: len(point)][changed] |= np.uint32(1)  # the dirty bit, for the next save
            self._weights()[:] = point

    def _bases(self, history: Sequence[int]) -> Iterator[tuple[NDArray[np.uint64], Doubles]]:
        """Yield, a chunk at a time, the weights that are free to move and their basis. Each overwrites the last."""
        vectors = self._vectors()
        slots = np.array(history)
        start = 0
        free = np.empty(_CHUNK, np.uint64)
        basis = np.empty((2 * len(history) - 1, _CHUNK))
        while start < vectors.shape[1]:
            count, start = fill_basis(vectors, slots, self._l1, start, free, basis)
            yield free[:count], basis[:, :count]

    def _total(self, trainers: int) -> Doubles:
        """Add up what the trainers have deposited, for each weight."""
        total = np.zeros(self._vectors().shape[1])
        for rows, sums in map(self._deposited, range(trainers)):
            add_at(self._by_row(total), rows, sums.reshape(len(rows), self._width))
        return total

    def _vectors(self) -> NDArray[np.float32]:
        size = int(self._row_count[0]) * self._width
        return self.file.array(np.float32, VECTORS * size, _HEAD_BYTES).reshape(VECTORS, size)

    def _by_row(self, vector: NDArray[Any]) -> NDArray[Any]:
        return vector.reshape(int(self._row_count[0]), self._width)

    def _weights(self) -> NDArray[np.float32]:
        return self._partition.rows.cells(0, int(self._row_count[0]))[:, : self._width]

    def _deposited(self, trainer: int) -> tuple[NDArray[np.int64], Doubles]:
        """Return live views of a trainer's row numbers and its sums."""
        file = self._trainer_file(trainer)
        count = int(file.array(np.int64, 1)[0])
        return file.array(np.int64, count, 8), file.array(np.float64, count * self._width, 8 * (1 + count))

    def _trainer_file(self, trainer: int) -> MappedFile:
        if trainer not in self._trainer_files:
            self._trainer_files[trainer] = MappedFile(self._stem, f".trainer-{trainer}")
        return self._trainer_files[trainer]
