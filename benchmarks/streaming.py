"""A long stream of drifting keys under a memory budget, with checkpoints and publishing: its rate and memory."""

import argparse
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

import rayps

from .options import count

TABLE_ROWS = 50_000
# For each column: how many of its keys are in use at a time, and the rows after which one is replaced.
COLUMNS = {
    "user_id": (1_000_000, 10),
    "item_id": (200_000, 25),
    "query_id": (200_000, 25),
    "shop_id": (20_000, 500),
    "campaign_id": (5_000, 1000),
    "page_id": (1_000, 10_000),
    "city_id": (1_000, 10**12),
    "device_id": (50, 10**12),
}
PARTS = 5


def drifting(rows: int) -> Iterator[pa.Table]:
    """Yield tables in which the newest keys are the most frequent, and each key has an effect of its own."""
    random = np.random.default_rng(0)
    effects = random.normal(0, 0.5, 1 << 16).astype(np.float32)
    for first in range(0, rows, TABLE_ROWS):
        ages = random.random((len(COLUMNS), TABLE_ROWS), np.float32) ** 3
        ids = {
            name: 10**7 + first // life - (size * age).astype(np.int64)
            for (name, (size, life)), age in zip(COLUMNS.items(), ages, strict=True)
        }
        logits = sum(effects[(column + 4099 * number) & 0xFFFF] for number, column in enumerate(ids.values())) - 1.5
        yield pa.table({"click": (random.logistic(size=TABLE_ROWS) < logits).astype(np.int8), **ids})


def megabytes_in_use() -> float:
    """Count this process and all that it has started, with shared pages counted once."""
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def megabytes_in(folder: Path) -> float:
    total = 0
    for path in folder.rglob("*.parquet"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--rows", type=count, default=50_000_000)
    parser.add_argument("--memory", default="128MB", help="the tables' budget")
    parser.add_argument("--trainers", type=count, default=2, help="on Ray; 1 runs without it")
    parser.add_argument("--publish-every", type=float, help="seconds; by default the job's own")
    options = parser.parse_args()
    marks = [(0, 0.0)]

    def report(event: dict[str, Any]) -> None:
        if event["event"] != "progress" or event["rows"] < len(marks) * options.rows // PARTS:
            return
        rate = (event["rows"] - marks[-1][0]) / (event["seconds"] - marks[-1][1])
        marks.append((event["rows"], event["seconds"]))
        figures = event["rows"], rate, event.get("keys", 0), megabytes_in_use(), megabytes_in(Path(folder, "live"))
        print(*(f"| {figure:,.0f}" for figure in figures), f"| {event['progressive']['auc']:.3f} |", flush=True)

    print("| Rows | Rows a second | Keys | Memory, MB | Published folder, MB | Progressive AUC |")
    print("|--:|--:|--:|--:|--:|--:|")
    where = {"local": True} if options.trainers == 1 else {"address": "local", "trainers": options.trainers}
    with TemporaryDirectory() as folder:
        result = rayps.train(
            train=drifting(options.rows),
            model="dnn",
            dim=16,
            batch=512,
            memory=options.memory,
            publish=Path(folder, "live"),
            publish_every=options.publish_every,
            out=Path(folder, "run"),
            callbacks=[report],
            **where,
        )
    figures = {name: getattr(result, name) for name in ("seconds", "paused_seconds", "evicted", "turned_away")}
    print(json.dumps(figures | {"paused_share": result.paused_seconds / result.seconds}))


if __name__ == "__main__":
    main()
