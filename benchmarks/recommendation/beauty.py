"""The Amazon Beauty tasks. A row's history holds only what its user took before that row's item."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

RANKING_HISTORY = 20


class Task(NamedTuple):
    """The rows to train on and to measure. Both have `user`, `history` and `item`; a ranking task's also `click`."""

    train: pa.Table
    test: pa.Table
    items: np.ndarray  # every id, ascending


def _timelines(folder: Path, validation: bool) -> dict[int, list[int]]:
    """Return each user's items, oldest first. For `validation` the test item is gone, and the one before it is last."""
    events = csv.read_csv(folder / "events.csv.gz").sort_by([("user", "ascending"), ("time", "ascending")])
    timelines = {}
    for user, item in zip(events["user"].to_pylist(), events["item"].to_pylist(), strict=True):
        timelines.setdefault(user, []).append(item)
    return {user: items[:-1] for user, items in timelines.items()} if validation else timelines


def _rows(timelines: dict[int, list[int]], places: slice, longest: int | None = None) -> pa.Table:
    """Make a row for each of these places in each user's timeline."""
    rows = [
        {"user": user, "history": items[:place][-longest if longest else 0 :], "item": items[place]}
        for user, items in timelines.items()
        for place in range(len(items))[places]
    ]
    return pa.Table.from_pylist(rows)


def retrieval(folder: Path, *, validation: bool = False) -> Task:
    """Train on each user's items but the first and the last two. Measure on the last, or on the one before it."""
    whole = _timelines(folder, validation=False)
    measured = slice(-2, -1) if validation else slice(-1, None)
    return Task(_rows(whole, slice(1, -2)), _rows(whole, measured), np.unique(np.concatenate([*whole.values()])))


def ranking(folder: Path, *, validation: bool = False) -> Task:
    """Train on each user's items but the first and the last, and measure on the last. Each row has one negative."""
    timelines = _timelines(folder, validation)
    rng = np.random.default_rng(0)
    tables = []
    for places in (slice(1, -1), slice(-1, None)):
        positives = _rows(timelines, places, RANKING_HISTORY)
        count = len(positives)
        negatives = positives.set_column(2, "item", positives["item"].take(rng.permutation(count)))
        both = pa.concat_tables([positives, negatives]).append_column("click", pa.array(np.repeat([1, 0], count)))
        tables.append(both.take(rng.permutation(2 * count)))
    return Task(*tables, np.unique(np.concatenate([*timelines.values()])))
