"""The small DNN with memory for a fifth of its rows and the rest on disk, beside the same job wholly in memory."""

import sys
from typing import Any

from .capped import MEMORY_CGROUPS
from .criteo_dnn import MODEL, RATE
from .generated import click_log
from .options import CHECKOUT, chosen, common_options, count
from .report import Column, Target, print_report
from .rounds import Contender, Figures, run_rounds

COLUMNS = [
    Column("Samples/s", RATE, ",.0f"),
    Column("Test AUC", "auc", ".4f"),
    Column("Keys", "keys", ",.0f"),
    Column("Of them on disk", "keys_on_disk", ",.0f"),
    Column("Memory, MB", "memory_mb", ",.0f"),
    Column("Read from disk, MB", "read_mb", ",.0f"),
]
TARGETS = [
    target
    for name in ("disk", "capped")
    for target in (
        Target(f"Rate of {name}", name, RATE, 0.5, against="memory"),
        Target(f"Keys of {name}", name, "keys", 1, against="memory"),
        Target(f"AUC of {name} less that in memory", name, "auc", -0.001, against="memory", as_difference=True),
    )
]


def figures(line: dict[str, Any]) -> Figures:
    read = {"read_mb": line["bytes_read"] / 1e6} if "bytes_read" in line else {}
    kept = {name: line[name] for name in (RATE, "keys", "keys_on_disk")}
    return kept | read | {"auc": line["test"]["auc"], "memory_mb": line["table_bytes"] / 1e6}


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--rows", type=count, default=4_000_000)
    parser.add_argument("--cache-mb", type=count, default=300, help="the page cache that the capped job may have")
    options = parser.parse_args()
    train, test = click_log(options.cache, options.rows, 0), click_log(options.cache, options.rows // 10, 1)
    job = [sys.executable, "-m", "rayps", "train", "--train", train, "--test", test, "--out", "run", "--json"]
    job += ["--address", "local", *MODEL.split()]
    in_memory = Contender("All in memory", job, figures)
    budget_mb = run_rounds({"memory": in_memory}, 1, options.cores).median("memory", "memory_mb") / 5
    tiered = [*job, "--memory", str(int(1e6 * budget_mb)), "--disk", options.cache / "rows"]
    capped = [sys.executable, CHECKOUT / "benchmarks/capped.py", options.cache_mb, *tiered]
    every = {
        "memory": in_memory,
        "disk": Contender("A fifth in memory", tiered, figures),
        "capped": Contender(
            f"The same, with {options.cache_mb} MB of page cache", capped, figures, needs=[MEMORY_CGROUPS]
        ),
    }
    field = chosen(every, options.only)
    results = run_rounds(field, options.rounds, options.cores)
    print_report(f"criteo small, {options.rows:,} rows", field, results, COLUMNS, TARGETS)


if __name__ == "__main__":
    main()
