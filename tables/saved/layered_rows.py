"""A served table's rows as layers that never change, so that any number of threads can read them without a lock."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...protos.table_pb2 import SparseTableProto
from ..optim.config import updater_for
from ..storage.index import SEGMENTS
from ..storage.sparse import SparsePartition
from ..storage.store import TableClock

Keys = NDArray[np.uint64]
Floats = NDArray[np.float32]
NewStem = Callable[[], Path | None]  # says how the names of a new layer's files begin

_SIZE_RATIO = 8  # each layer has more than this many times the rows of the one above it


def private() -> None:
    """The `NewStem` of layers that lie in this process's own memory."""


class LayeredRows:
    """A base with later changes on top of it. A key's row is in the highest layer that has the key.

    A key that is absent reads as zeros, so a deletion is kept as a row of zeros until it reaches the base.
    """

    def __init__(self, layers: Sequence[SparsePartition]) -> None:
        self.layers = tuple(layers)  # the base comes first

    def pull(self, keys: Keys) -> Floats:
        """Return the keys' values, [len(keys), dim]."""
        base = self.layers[0]
        values = base.rows.values(base.index.find(keys))
        for layer in self.layers[1:]:
            rows = layer.index.find(keys)
            changed = np.flatnonzero(rows >= 0)
            values[changed] = layer.rows.values(rows[changed])
        return values

    def with_changes(self, changes: SparsePartition, new_stem: NewStem = private) -> LayeredRows:
        """Return these rows with `changes` on top. The two share their layers, and this one stays as it is.

        Layers of similar size are merged. So there are few, and a change costs, on average, in proportion to its size.
        """
        if not len(changes.index):
            return self
        layers = [*self.layers, changes]
        while len(layers) > 1 and _SIZE_RATIO * len(layers[-1].index) >= len(layers[-2].index):
            upper = layers.pop()
            lower = layers.pop()
            layers.append(_merged(lower, upper, new_stem(), is_base=not layers))
        return LayeredRows(layers)


def open_layer(dim: int, stem: Path | None) -> SparsePartition:
    return SparsePartition(stem, SparseTableProto(dim=dim, updater=updater_for("sgd"), init={"type": "kConstant"}))


def new_layer(
    dim: int, expected_rows: int, groups: Iterable[tuple[Keys, Floats]], stem: Path | None = None
) -> SparsePartition:
    """Make a layer of these keys and values. Keys are distinct within a group, and a later group wins."""
    layer = open_layer(dim, stem)
    layer.reset_for_load(TableClock(), expected_rows)
    for keys, values in groups:
        cells = np.zeros((len(keys), layer.rows.optimizer.cells), np.float32)
        cells[:, :dim] = values
        layer.restore(keys, cells)
    return layer


def _contents(layer: SparsePartition) -> Iterator[tuple[Keys, Floats]]:
    for segment in range(SEGMENTS):
        keys, rows = layer.index.items(segment)
        if len(keys):
            yield keys, layer.rows.values(rows)


def _merged(lower: SparsePartition, upper: SparsePartition, stem: Path | None, *, is_base: bool) -> SparsePartition:
    """Merge two layers into a new one, in which `upper` wins. A base drops its rows of zeros."""

    def groups() -> Iterator[tuple[Keys, Floats]]:
        yield from _contents(upper)
        for keys, values in _contents(lower):
            unchanged = upper.index.find(keys) < 0
            yield keys[unchanged], values[unchanged]

    def without_zeros(keys: Keys, values: Floats) -> tuple[Keys, Floats]:
        kept = values.any(axis=1)
        return keys[kept], values[kept]

    new_keys = sum(len(lower.missing(upper.index.items(segment)[0])) for segment in range(SEGMENTS))
    kept = (without_zeros(*group) for group in groups()) if is_base else groups()
    return new_layer(lower.table.dim, len(lower.index) + new_keys, kept, stem)
