"""New keys stream into a table: its bytes for each key, its longest stop, and its memory under a budget."""

import json
import resource
import time

import numpy as np

from rayps.tables.optim.schedules import Timestep

from .options import chosen, common_options, count
from .report import Column, Target, print_report
from .rounds import Figures, run_rounds
from .table_setup import DIM, own_run, shards_with, table_of

KEYS_IN_A_CALL = 20_000
ROW_BYTES = 4 * (DIM + 1)  # values, and row-wise Adagrad's sum

COLUMNS = [
    Column("New keys/s", "keys_per_s", ",.0f"),
    Column("Longest call, s", "longest_s", ".3f"),
    Column("Bytes a key beyond its row, at worst", "overhead", ".1f"),
    Column("Largest step of memory", "largest_step", ".2f"),
    Column("Table / budget", "mapped", ".3f"),
    Column("Growth of the process / budget", "resident", ".3f"),
]
TARGETS = [
    Target("Bytes a key beyond its row", "large", "overhead", 48, at_most=True),
    Target("Longest call, s", "large", "longest_s", 1, at_most=True),
    Target("Largest step of memory", "large", "largest_step", 2, at_most=True),
    Target("Speed, against a tenth of the keys", "large", "keys_per_s", 1 / 1.5, against="small"),
    Target("Peak memory / budget", "budget", "resident", 1.15, at_most=True),
]


def peak_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def stream(total: int, budget: int) -> tuple[list[float], list[int]]:
    """Train in place, and evict as a job's coordinator would. Return each call's seconds, and the bytes after it."""
    grads, seconds, sizes = np.ones((KEYS_IN_A_CALL, DIM), np.float32), [], []
    with shards_with(table_of("rowwise_adagrad", eviction={"memory_bytes": budget} if budget else None)) as client:
        (part,) = client.mapped_partitions("t")
        for first in range(0, total, KEYS_IN_A_CALL):
            start, keys = time.perf_counter(), np.arange(first, first + KEYS_IN_A_CALL, dtype=np.uint64)
            part.rows.update_in_place(part.resolve(keys), grads, Timestep())
            if client.occupancy(["t"])["t"].wants_eviction:
                client.evict(["t"])
            seconds.append(time.perf_counter() - start)
            sizes.append(part.size().mapped_bytes)
    return seconds, sizes


def measure(total: int, budget: int) -> Figures:
    stream(5 * KEYS_IN_A_CALL, 4 << 20)  # loads the kernels
    before = peak_bytes()
    seconds, sizes = stream(total, budget)
    figures = {"keys_per_s": total / sum(seconds), "longest_s": max(seconds)}
    if budget:
        return figures | {"mapped": max(sizes) / budget, "resident": (peak_bytes() - before) / budget}
    # Memory comes in pages of 2 MiB, which would hide the cost of a key in a small table.
    keys, mapped = (KEYS_IN_A_CALL * np.arange(1, len(sizes) + 1))[len(sizes) // 10 :], sizes[len(sizes) // 10 :]
    return figures | {
        "overhead": max(mapped / keys) - ROW_BYTES,
        "largest_step": max(np.divide(mapped[1:], mapped[:-1])),
    }


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--keys", type=count, default=50_000_000)
    parser.add_argument("--budget-mib", type=count, default=512)
    parser.add_argument("--measure", type=int, nargs=2, metavar=("KEYS", "BUDGET_BYTES"), help="make one run")
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(*options.measure)))
        return
    runs = {
        "small": (f"{options.keys // 10:,} keys", options.keys // 10, 0),
        "large": (f"{options.keys:,} keys", options.keys, 0),
        "budget": (f"{options.keys:,} keys through {options.budget_mib} MiB", options.keys, options.budget_mib << 20),
    }
    everyone = {name: own_run(title, __spec__.name, "--measure", *run) for name, (title, *run) in runs.items()}
    field = chosen(everyone, options.only)
    print_report("A growing table", field, run_rounds(field, options.rounds, options.cores), COLUMNS, TARGETS)


if __name__ == "__main__":
    main()
