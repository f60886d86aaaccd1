"""OWL-QN's history for all of one shard's partitions, as its trainers and its coordinator call it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..kernels.hashing import salt
from ..storage.dense import DensePartition
from ..storage.sparse import SparsePartition
from . import kernels
from .partition import Doubles, HistoryPartition, TrialStats

R = TypeVar("R")


class HistoryService:
    """OWL-QN's history on a shard. Each method calls `HistoryPartition`'s of that name for the named tables.

    The coordinator numbers its calls. One whose `serial` has been overtaken is a stray copy, or comes from a trainer
    that has been replaced, and is ignored.
    """

    def __init__(
        self,
        folder: Path,
        partition: Callable[[str], SparsePartition | DensePartition],
        opened: dict[str, HistoryPartition],
    ) -> None:
        self._folder = folder
        self._partition = partition
        self._opened = opened  # by table; added to in place

    def warm_up(self) -> None:
        kernels.warm_up()

    def register(
        self, serial: int, trainer: int, tables: Mapping[str, tuple[NDArray[np.uint64] | None, Doubles]]
    ) -> None:
        self._each(serial, tables, lambda name, history: history.register(trainer, *tables[name]))

    def read(self, serial: int, tables: Sequence[str], trainer: int, slot: int) -> dict[str, NDArray[np.float32]]:
        return self._each(serial, tables, lambda _, history: history.read(trainer, slot))

    def deposit(self, serial: int, trainer: int, sums: Mapping[str, Doubles]) -> None:
        self._each(serial, sums, lambda name, history: history.deposit(trainer, sums[name]))

    def start(self, serial: int, trainers: int, slot: int, tables: Mapping[str, tuple[ArrayLike, ArrayLike]]) -> None:
        self._each(serial, tables, lambda name, history: history.start(trainers, slot, *tables[name]))

    def measure(self, serial: int, tables: Sequence[str], trainers: int, slots: Sequence[int]) -> dict[str, TrialStats]:
        return self._each(serial, tables, lambda _, history: history.measure(trainers, slots))

    def move(
        self, serial: int, tables: Sequence[str], slots: Sequence[int], mix: Doubles, trial: int
    ) -> dict[str, float]:
        return self._each(serial, tables, lambda _, history: history.move(slots, mix, trial))

    def publish(self, serial: int, tables: Sequence[str], slot: int) -> None:
        self._each(serial, tables, lambda _, history: history.publish(slot))

    def _each(self, serial: int, tables: Iterable[str], work: Callable[[str, HistoryPartition], R]) -> dict[str, R]:
        """Do some work on each table's history, under its lock, unless the call has been overtaken there."""
        results = {}
        for name in tables:
            if name not in self._opened:
                self._opened[name] = HistoryPartition(self._partition(name), self._folder / f"owlqn-{salt(name):016x}")
            history = self._opened[name]
            with history.file:
                if serial >= history.last_call[0]:
                    history.last_call[0] = serial
                    results[name] = work(name, history)
        return results
