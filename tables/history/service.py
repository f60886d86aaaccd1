"""OWL-QN's history for all of one shard's partitions, as its trainers and its coordinator call it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..kernels.hashing import salt
from ..storage.dense import DensePartition
from ..storage.sparse import SparsePartition
from . import kernels
from .partition import Doubles, HistoryPartition, TrialStats


class HistoryService:
    """OWL-QN's history on a shard. Each method calls `HistoryPartition`'s of that name for the named tables.

    The coordinator numbers its calls. One whose `serial` has been overtaken is a stray copy, or comes from a trainer
    that has been replaced, and is ignored.
    """

    def __init__(self, folder: Path, partition: Callable[[str], SparsePartition | DensePartition]) -> None:
        self._folder = folder
        self._partition = partition
        self._histories: dict[str, HistoryPartition] = {}

    def warm_up(self) -> None:
        kernels.warm_up()

    def register(
        self, serial: int, trainer: int, tables: Mapping[str, tuple[NDArray[np.uint64] | None, Doubles]]
    ) -> None:
        for name, history in self._locked(serial, tables):
            history.register(trainer, *tables[name])

    def read(self, serial: int, tables: Sequence[str], trainer: int, slot: int) -> dict[str, NDArray[np.float32]]:
        return {name: history.read(trainer, slot) for name, history in self._locked(serial, tables)}

    def deposit(self, serial: int, trainer: int, sums: Mapping[str, Doubles]) -> None:
        for name, history in self._locked(serial, sums):
            history.deposit(trainer, sums[name])

    def start(self, serial: int, trainers: int, slot: int, tables: Mapping[str, tuple[ArrayLike, ArrayLike]]) -> None:
        for name, history in self._locked(serial, tables):
            history.start(trainers, slot, *tables[name])

    def measure(self, serial: int, tables: Sequence[str], trainers: int, slots: Sequence[int]) -> dict[str, TrialStats]:
        return {name: history.measure(trainers, slots) for name, history in self._locked(serial, tables)}

    def move(
        self, serial: int, tables: Sequence[str], slots: Sequence[int], coefficients: Doubles, trial: int
    ) -> dict[str, float]:
        return {name: history.move(slots, coefficients, trial) for name, history in self._locked(serial, tables)}

    def publish(self, serial: int, tables: Sequence[str], slot: int) -> None:
        for _, history in self._locked(serial, tables):
            history.publish(slot)

    def _locked(self, serial: int, tables: Iterable[str]) -> Iterator[tuple[str, HistoryPartition]]:
        """Yield each table's history under its lock, unless a call with a higher `serial` has reached it."""
        for name in tables:
            if name not in self._histories:
                self._histories[name] = HistoryPartition(
                    self._partition(name), self._folder / f"owlqn-{salt(name):016x}"
                )
            history = self._histories[name]
            with history.file:
                if serial >= history.last_call[0]:
                    history.last_call[0] = serial
                    yield name, history
