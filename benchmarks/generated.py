"""The generated data of the benchmarks. Each file is written once for each version of its generator."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from rayps.jobs import synthetic

USERS, ITEMS, TOPICS, LONGEST_HISTORY = 200_000, 100_000, 100, 50
_ROW_GROUP = 50_000


def _cached(cache: Path, name: str, generator: str, write: Callable[[Path], object]) -> Path:
    version = hashlib.sha256(Path(generator).read_bytes()).hexdigest()[:8]
    path = cache / name.replace(".", f"-{version}.")
    if not path.exists():
        print(f"Writing {path}", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        write(partial)
        partial.rename(path)
    return path


def click_log(cache: Path, rows: int, seed: int) -> Path:
    """Criteo-like text."""
    name = f"clicks-{rows}-{seed}.tsv"
    return _cached(cache, name, synthetic.__file__, lambda path: synthetic.write_clicks(path, rows, seed=seed))


def click_table(cache: Path, rows: int, seed: int) -> Path:
    """The same rows as Parquet with text ids, and a second label, `buy`, which a third of the clicks have."""

    def write(path: Path) -> None:
        types = {"label": pa.int8()} | {f"I{i}": pa.int32() for i in range(1, 14)}
        types |= {f"C{i}": pa.string() for i in range(1, 27)}
        table = pyarrow.csv.read_csv(
            click_log(cache, rows, seed),
            pyarrow.csv.ReadOptions(column_names=list(types)),
            pyarrow.csv.ParseOptions(delimiter="\t"),
            pyarrow.csv.ConvertOptions(column_types=types),
        )
        buys = table["label"].to_numpy() * (np.random.default_rng(seed).random(rows) < 1 / 3)
        pq.write_table(table.append_column("buy", pa.array(buys)), path, row_group_size=_ROW_GROUP)

    return _cached(cache, f"clicks-{rows}-{seed}.parquet", __file__, write)


def histories(cache: Path, rows: int, seed: int, *, only_clicks: bool) -> Path:
    """A user, an item, and 1 to 50 earlier items. Most of those, and of clicked items, suit the user's topic."""

    def write(path: Path) -> None:
        rng = np.random.default_rng(seed)
        shares = 1 / (np.arange(ITEMS // TOPICS) + 5)

        def items_for(topics: np.ndarray, on_topic: np.ndarray) -> np.ndarray:
            popular = rng.choice(len(shares), len(topics), p=shares / shares.sum())
            within = np.where(on_topic, popular, rng.integers(len(shares), size=len(topics)))
            return within * TOPICS + np.where(on_topic, topics, rng.integers(TOPICS, size=len(topics)))

        users = rng.integers(USERS, size=rows)
        lengths = rng.integers(1, LONGEST_HISTORY + 1, rows)
        labels = only_clicks | (rng.random(rows) < 0.5)
        past = items_for((users % TOPICS).repeat(lengths), rng.random(lengths.sum()) < 0.7)
        columns = {
            "label": labels.astype(np.int8),
            "user": users,
            "item": items_for(users % TOPICS, labels & (rng.random(rows) < 0.7)),
            "history": pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), past),
        }
        pq.write_table(pa.table(columns), path, row_group_size=_ROW_GROUP)

    return _cached(cache, f"histories-{rows}-{seed}-{only_clicks:d}.parquet", __file__, write)
