"""The one shape in which rows travel from a file to a net."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_PER_ROW = ("labels", "weights", "groups")


class Label(NamedTuple):
    """One of several columns to predict."""

    name: str
    regression: bool = False


@dataclass(frozen=True)
class Schema:
    """The names of a batch's slots and numbers, in the order in which the batch holds them."""

    slots: tuple[str, ...]
    numbers: tuple[tuple[str, int], ...]  # a name, and how many columns of `Batch.dense` it fills
    sequences: tuple[tuple[str, int], ...] = ()  # a slot whose keys are in order, and the most that it holds
    shares: tuple[tuple[str, str], ...] = ()  # a slot, and a name that all the slots which share its rows have
    labels: tuple[Label, ...] = ()  # only where there are several


@dataclass(frozen=True)
class Batch:
    """Rows of input, as dense numbers and slots of sparse keys. Every array is C-contiguous.

    `keys` runs row by row and, within a row, slot by slot. Slot s of row r holds
    `keys[offsets[i]:offsets[i + 1]]`, where i = r * slots + s, and `offsets[0]` is 0.
    Where `offsets` is None every slot holds exactly one key.
    """

    dense: NDArray[np.float32]  # [rows, numbers]
    keys: NDArray[np.uint64]
    slots: int
    offsets: NDArray[np.int64] | None = None
    values: NDArray[np.float32] | None = None  # a weight for each key; None means 1
    labels: NDArray[np.float32] | None = None  # [rows]; or of several, [rows, labels] with NaN for a missing one
    weights: NDArray[np.float32] | None = None  # [rows]: how much each counts, 0 or more; None means 1
    groups: NDArray[np.uint64] | None = None  # [rows]: rows with the same key are ranked against each other

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values() if isinstance(array, np.ndarray))

    def slice(self, start: int, stop: int) -> Batch:
        """Return rows `start` to `stop`, or to the end, sharing memory with this batch."""
        stop = min(stop, len(self))
        start = min(start, stop)
        first = start * self.slots
        last = stop * self.slots
        offsets = None
        if self.offsets is not None:
            offsets = self.offsets[first : last + 1] - self.offsets[first]
            first = self.offsets[first]
            last = self.offsets[last]
        return Batch(
            self.dense[start:stop],
            self.keys[first:last],
            self.slots,
            offsets,
            None if self.values is None else self.values[first:last],
            **{name: array[start:stop] for name, array in self._per_row().items()},
        )

    def take(self, order: NDArray[np.int64]) -> Batch:
        """Return a copy that holds the rows numbered in `order`."""
        values = self.values
        offsets = None
        if self.offsets is None:
            shape = len(self), self.slots
            keys = self.keys.reshape(shape).take(order, axis=0).ravel()
            values = None if values is None else values.reshape(shape).take(order, axis=0).ravel()
        else:
            offsets = offsets_of(np.diff(self.offsets).reshape(len(self), self.slots).take(order, axis=0))
            starts = offsets[np.arange(len(order) + 1) * self.slots]
            positions = np.repeat(self.offsets[order * self.slots] - starts[:-1], np.diff(starts))
            positions += np.arange(len(positions))
            keys = self.keys.take(positions)
            values = None if values is None else values.take(positions)
        rest = {name: array.take(order, axis=0) for name, array in self._per_row().items()}
        return Batch(self.dense.take(order, axis=0), keys, self.slots, offsets, values, **rest)

    def take_cells(self, cells: NDArray[np.int64]) -> Batch:
        """Return a batch of other keys: those of the cells, [rows, new slots], each numbered `row * slots + slot`."""
        positions = cells.ravel()
        offsets = None
        if self.offsets is not None:
            starts = self.offsets[positions]
            lengths = self.offsets[positions + 1] - starts
            offsets = offsets_of(lengths)
            positions = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        values = None if self.values is None else self.values[positions]
        return Batch(self.dense, self.keys[positions], cells.shape[1], offsets, values)

    def _per_row(self) -> dict[str, Any]:
        return {name: array for name in _PER_ROW if (array := getattr(self, name)) is not None}

    def counts(self) -> NDArray[np.int64]:
        """Return how many keys each slot holds, as [rows, slots]."""
        shape = len(self), self.slots
        return np.ones(shape, np.int64) if self.offsets is None else np.diff(self.offsets).reshape(shape)

    def with_slots(self, keys: NDArray[np.uint64]) -> Batch:
        """Return these rows with further slots of one key each, given as [rows, new slots]."""
        rows, added = keys.shape
        if self.offsets is None and self.values is None:
            joined = np.hstack([self.keys.reshape(rows, self.slots), keys]).ravel()
            return replace(self, keys=joined, slots=self.slots + added)
        ends = np.arange(1, rows + 1) * self.slots
        positions = np.repeat(ends if self.offsets is None else self.offsets[ends], added)
        offsets = None
        if self.offsets is not None:
            offsets = offsets_of(np.hstack([self.counts(), np.ones(keys.shape, np.int64)]))
        values = None if self.values is None else np.insert(self.values, positions, 1)
        joined = np.insert(self.keys, positions, keys.ravel())
        return replace(self, keys=joined, slots=self.slots + added, offsets=offsets, values=values)

    def compacted(self) -> Batch:
        """Return the same rows, without `offsets` if each slot has one key, and without `values` if all are 1."""
        single = len(self.keys) == len(self) * self.slots and (self.counts() == 1).all()
        weighted = self.values is not None and (self.values != 1).any()
        return replace(self, offsets=None if single else self.offsets, values=self.values if weighted else None)

    @staticmethod
    def join(batches: Sequence[Batch]) -> Batch:
        """Concatenate one or more batches of the same schema. A single batch is returned as it is.

        Absent values and weights count as 1. Labels and groups are kept only if every batch has them.
        """
        if len(batches) == 1:
            return batches[0]
        offsets = None
        values = None
        if any(batch.offsets is not None for batch in batches):
            offsets = offsets_of(np.concatenate([batch.counts() for batch in batches]))
        if any(batch.values is not None for batch in batches):
            values = np.concatenate(
                [np.ones(len(b.keys), np.float32) if b.values is None else b.values for b in batches]
            )
        per_row = [batch._per_row() for batch in batches]
        if any("weights" in arrays for arrays in per_row):
            for batch, arrays in zip(batches, per_row, strict=True):
                arrays.setdefault("weights", np.ones(len(batch), np.float32))
        common = [name for name in _PER_ROW if all(name in arrays for arrays in per_row)]
        return Batch(
            np.concatenate([batch.dense for batch in batches]),
            np.concatenate([batch.keys for batch in batches]),
            batches[0].slots,
            offsets,
            values,
            **{name: np.concatenate([arrays[name] for arrays in per_row]) for name in common},
        )


def offsets_of(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return where each of a run of slots starts, and where the last ends, as [counts.size + 1]."""
    offsets = np.zeros(counts.size + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets
