"""Generated logs whose signal is in the interactions of their columns, as in tag and app recommendation."""

import numpy as np
import pandas as pd


def _popular(rng: np.random.Generator, ids: int, rows: int) -> np.ndarray:
    shares = 1 / (np.arange(ids) + 10)
    return rng.choice(ids, rows, p=shares / shares.sum())


def choices(contexts: dict[str, tuple[int, float]], items: int, positives: int, rank: int = 6) -> pd.DataFrame:
    """Each context chooses an item by its popularity and their factors, and gets two random others as negatives.

    `contexts` gives each column's number of values, and how strongly its factors count.
    """
    rng = np.random.default_rng(0)
    columns = {name: _popular(rng, ids, positives) for name, (ids, _) in contexts.items()}
    tastes = sum(rng.normal(0, strength, (ids, rank))[columns[name]] for name, (ids, strength) in contexts.items())
    factors = rng.normal(0, rank**-0.5, (items, rank))
    popularity = -1.3 * np.log(np.arange(items) + 5)
    chosen = [
        (part @ factors.T + popularity + rng.gumbel(size=(len(part), items))).argmax(1)
        for part in np.array_split(tastes, positives // 2000)
    ]
    frame = pd.DataFrame({name: np.tile(values, 3) for name, values in columns.items()})
    frame["item_id"] = np.append(np.concatenate(chosen), rng.integers(items, size=2 * positives))
    return frame.assign(target=np.arange(len(frame)) < positives).astype(int)


def tags() -> pd.DataFrame:
    """Three columns of many ids."""
    return choices({"user_id": (3000, 1.5), "film_id": (4000, 1.2)}, 5000, 60_000)


def apps() -> pd.DataFrame:
    """A user, an item, and eight columns of context with a few values each."""
    small = {f"context{ids}_id": (ids, 0.4) for ids in (2, 3, 4, 7, 8, 9, 80, 230)}
    return choices({"user_id": (950, 2.0), **small}, 4000, 30_000)
