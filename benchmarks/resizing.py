"""How long a push waits while a Cluster's table is resized, beside saving the table and loading it again."""

import statistics
import threading
import time
from collections import defaultdict
from tempfile import TemporaryDirectory

import numpy as np

import rayps

from .options import common_options, count
from .report import processor

DIM, KEYS_A_CALL = 16, 1000
RESIZES = [(2, 3), (3, 4), (4, 2)]


def longest_push(cluster: rayps.Cluster, table: rayps.SparseTable, shards: int) -> tuple[float, float, int]:
    """Resize while pushing. Returns the longest push, the time of the whole resize, and the number of pushes."""
    resizing = threading.Thread(target=cluster.resize, args=(shards,))
    longest, pushes, began = 0.0, 0, time.monotonic()
    resizing.start()
    while resizing.is_alive():
        sent = time.monotonic()
        table.push(np.arange(KEYS_A_CALL), np.ones((KEYS_A_CALL, DIM)))
        longest = max(longest, time.monotonic() - sent)
        pushes += 1
        time.sleep(0.02)
    return longest, time.monotonic() - began, pushes


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--rows", type=count, default=10_000_000)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    times, pushes = defaultdict(list), 0
    with rayps.Cluster(2, address="local") as cluster, TemporaryDirectory(dir=options.cache) as folder:
        table = cluster.sparse_table("items", DIM, optimizer="sum", init=0.0)
        for start in range(0, options.rows, 500_000):
            table.pull(np.arange(start, min(start + 500_000, options.rows)))
        for _ in range(options.rounds):
            for old, new in RESIZES:
                pause, whole, more = longest_push(cluster, table, new)
                times[f"{old} shards to {new}"].append((pause, whole))
                pushes += more
            began = time.monotonic()
            cluster.save(folder)
            cluster.load(folder)
            times["Save and load, on 2"].append((time.monotonic() - began,) * 2)
        if len(table) != options.rows or (table.pull(np.arange(KEYS_A_CALL)) != pushes).any():
            raise SystemExit("FAILED: a row or a push was lost or doubled")
    print(f"{options.rows:,} rows of {DIM}, on {processor()}. Medians; each of {pushes} pushes counted once.\n")
    print("| | Pause, s | In all, s |\n|---|--:|--:|")
    for title, runs in times.items():
        pause, whole = map(statistics.median, zip(*runs, strict=True))
        print(f"| {title} | {pause:.1f} | {whole:.1f} |")


if __name__ == "__main__":
    main()
