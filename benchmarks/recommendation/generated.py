"""Generated logs whose signal is in the interactions of their columns, as in tag and app recommendation."""

import numpy as np
import pandas as pd

_RANK = 6


def _popular(rng: np.random.Generator, ids: int, rows: int) -> np.ndarray:
    shares = 1 / (np.arange(ids) + 10)
    return rng.choice(ids, rows, p=shares / shares.sum())


def choices(contexts: dict[str, tuple[int, float, float]], items: int, positives: int) -> pd.DataFrame:
    """Each row chooses an item, and gets two random others as negatives.

    `contexts` gives each column's number of values, how strongly its hidden factors count, and how often a row repeats
    an earlier choice of the same value. Any other choice goes by those factors and the items' popularity.
    """
    rng = np.random.default_rng(0)
    columns = {name: _popular(rng, ids, positives) for name, (ids, *_) in contexts.items()}
    tastes = sum(rng.normal(0, strength, (ids, _RANK))[columns[name]] for name, (ids, strength, _) in contexts.items())
    factors = rng.normal(0, _RANK**-0.5, (items, _RANK))
    popularity = -1.2 * np.log(np.arange(items) + 5)
    parts = np.array_split(tastes, positives // 2000)
    chosen = np.concatenate(
        [(part @ factors.T + popularity + rng.gumbel(size=(len(part), items))).argmax(1) for part in parts]
    )
    earlier = {}
    for row in range(positives):
        habits = [earlier.setdefault((name, columns[name][row]), []) for name in contexts]
        for habit, (*_, repeats) in zip(habits, contexts.values(), strict=True):
            if habit and rng.random() < repeats:
                chosen[row] = habit[rng.integers(len(habit))]
        for habit in habits:
            habit.append(chosen[row])
    frame = pd.DataFrame({name: np.tile(values, 3) for name, values in columns.items()})
    frame["item_id"] = np.append(chosen, rng.integers(items, size=2 * positives))
    return frame.assign(target=np.arange(len(frame)) < positives).astype(int)


def tags() -> pd.DataFrame:
    """Three columns of many ids."""
    return choices({"user_id": (3000, 1.5, 0.5), "film_id": (4000, 1.2, 0.3)}, 8000, 60_000)


def apps() -> pd.DataFrame:
    """A user, an item, and eight columns of context with a few values each."""
    small = {f"context{ids}_id": (ids, 0.4, 0) for ids in (2, 3, 4, 7, 8, 9, 80, 230)}
    return choices({"user_id": (950, 2.0, 0.7), **small}, 4000, 30_000)
