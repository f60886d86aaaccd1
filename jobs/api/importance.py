"""How much a model relies on each column: the loss that shuffling it among the rows adds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...feeds.batch import Batch
from ...feeds.schema.columns import schema, slots_of
from ...feeds.schema.coverage import FEATURES
from ...protos.errors import InputError
from ...protos.input_pb2 import InputProto

MOST_ROWS = 100_000


def added_losses(spec: InputProto, chunks: Iterable[Batch], loss_of: Callable[[Batch], float]) -> dict[str, float]:
    """Return each column's added loss, largest first, on a random sample of at most MOST_ROWS of the rows."""
    rng = np.random.default_rng(0)
    rows = _sample(chunks, rng)
    order = rng.permutation(len(rows))
    loss = loss_of(rows)
    described = schema(spec)
    owners = np.array([name for name, width in described.numbers for _ in range(width)], object)
    added = {}
    for column in spec.column:
        if column.role in FEATURES:
            slots = [described.slots.index(name) for name in slots_of(spec, column)]
            added[column.name] = loss_of(_shuffled(rows, slots, owners == column.name, order)) - loss
    return dict(sorted(added.items(), key=lambda pair: -pair[1]))


def _sample(chunks: Iterable[Batch], rng: np.random.Generator) -> Batch:
    """Keep the rows with the lowest random numbers, without ever holding many more."""
    held: list[Batch] = []
    draws = np.empty(0)

    def trimmed() -> tuple[list[Batch], NDArray[np.float64]]:
        kept = np.argsort(draws)[:MOST_ROWS]
        return [Batch.join(held).take(kept)], draws[kept]

    for chunk in chunks:
        held.append(chunk)
        draws = np.append(draws, rng.random(len(chunk)))
        if len(draws) > 2 * MOST_ROWS:
            held, draws = trimmed()
    if len(draws) < 2:
        raise InputError(f"importance shuffles rows, and the data has {len(draws)}; give it more")
    return trimmed()[0][0]


def _shuffled(rows: Batch, slots: Sequence[int], numbers: NDArray[np.bool_], order: NDArray[np.int64]) -> Batch:
    """Return the rows with these slots and numbers taken from the rows in `order`."""
    cells = np.arange(len(rows) * rows.slots).reshape(len(rows), rows.slots)
    cells[:, slots] = cells[:, slots][order]
    keyed = rows.take_cells(cells)
    dense = rows.dense.copy()
    dense[:, numbers] = dense[:, numbers][order]
    return replace(rows, dense=dense, keys=keyed.keys, offsets=keyed.offsets, values=keyed.values, groups=None)
