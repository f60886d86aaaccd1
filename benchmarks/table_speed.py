"""A table alone, hashing included: lookup and row-wise Adagrad beside FBGEMM and TensorFlow Recommenders Addons.

The work is that of the peers' table_bench.py: 4 million rows of 16 that all exist, and calls of 13,312 keys.
An update finds the distinct keys, sums their gradients, looks them up again and applies the rule.
"""

import json
import os
from typing import Any

import numpy as np

from rayps.tables.kernels.unique import UniqueKeys
from rayps.tables.optim.schedules import Timestep
from rayps.tables.storage.sparse import SparsePartition

from .options import PEERS, chosen, common_options
from .report import Column, Target, print_report, processor
from .rounds import Contender, Figures, run_rounds
from .table_setup import DIM, own_run, seconds_of, shards_with, table_of

ROWS, SPREAD = 4_000_000, np.uint64(0x9E3779B97F4A7C15)
WORK = [(keys, step) for keys in ("uniform", "zipf") for step in ("lookup", "update", "both")]

COLUMNS = [Column(f"{keys.title()} {step}, M keys/s", f"{keys}_{step}", ".1f") for keys, step in WORK]
TARGETS = [
    *(Target(f"{keys.title()} {step}, against FBGEMM", "rayps", f"{keys}_{step}", 1, "fbgemm") for keys, step in WORK),
    *(Target(f"{keys.title()}, against TFRA", "rayps", f"{keys}_both", 10, "tfra") for keys in ("uniform", "zipf")),
    Target("A million keys a call, two threads against one", "large-2", "uniform_both", 1.6, "large-1"),
]


def draw(distribution: str, calls: int, keys: int) -> Any:
    rng = np.random.default_rng(0)
    if distribution == "uniform":
        return rng.integers(ROWS, size=(calls, keys), dtype=np.uint64) * SPREAD
    cdf = np.cumsum(np.arange(1, ROWS + 1) ** -1.05)
    return rng.permutation(ROWS).astype(np.uint64)[np.searchsorted(cdf, rng.random((calls, keys)) * cdf[-1])] * SPREAD


def measure(part: SparsePartition, calls: int, keys_in_a_call: int) -> Figures:
    grads = np.random.default_rng(1).normal(0, 0.01, (keys_in_a_call, DIM)).astype(np.float32)
    values, figures = np.empty_like(grads), {}

    def lookup(keys: Any) -> None:
        part.rows.read(part.index.find(keys), values)

    def update(keys: Any) -> None:
        distinct = UniqueKeys.of(keys, 1)
        part.rows.update_in_place(part.resolve(distinct.keys), distinct.summed(grads), Timestep())

    for keys in np.arange(ROWS, dtype=np.uint64).reshape(100, -1):
        part.resolve(keys * SPREAD)
    for distribution in "uniform", "zipf":
        seconds = [(seconds_of(lookup, k), seconds_of(update, k)) for k in draw(distribution, calls, keys_in_a_call)]
        for step, median in zip(("lookup", "update"), np.median(seconds, axis=0), strict=True):
            figures[f"{distribution}_{step}_mkeys_per_s"] = keys_in_a_call / median / 1e6
    return with_both(figures)


def with_both(line: dict[str, Any]) -> Figures:
    figures = {f"{keys}_{step}": line[f"{keys}_{step}_mkeys_per_s"] for keys, step in WORK if step != "both"}
    both = {f"{k}_both": 1 / (1 / figures[f"{k}_lookup"] + 1 / figures[f"{k}_update"]) for k in ("uniform", "zipf")}
    return figures | both


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--measure", nargs=4, metavar=("CALLS", "KEYS", "THREADS", "PRECISION"), help="make one run")
    options = parser.parse_args()
    if options.measure:
        calls, keys, threads = map(int, options.measure[:3])
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
        with shards_with(table_of("rowwise_adagrad", precision=options.measure[3])) as client:
            print(json.dumps(measure(client.mapped_partitions("t")[0], calls, keys)))
        return

    def ours(title: str, *run: object) -> Contender:
        return own_run(title, __spec__.name, "--measure", *run)

    def peer(title: str, venv: str, table: str, env: dict[str, str]) -> Contender:
        program = [options.peer_envs / venv / "bin/python", PEERS / "table_bench.py"]
        return Contender(title, [*program, table], with_both, env, needs=program)

    fast = {"LD_PRELOAD": str(options.peer_envs / "intel.so")} if "AMD" in processor() else {}
    everyone = {
        "rayps": ours("rayps", 200, 13_312, 1, "FLOAT32"),
        "fbgemm": peer(
            "FBGEMM, which does not hash", "v-torch", "fbgemm-rowwise", {"THP_MEM_ALLOC_ENABLE": "1"} | fast
        ),
        "tfra": peer("TensorFlow Recommenders Addons", "v-tf", "tfra", {}),
        "rayps-bf16": ours("rayps, bfloat16 rows", 200, 13_312, 1, "BFLOAT16"),
        "large-1": ours("rayps, a million keys a call, one thread", 9, 1_000_000, 1, "FLOAT32"),
        "large-2": ours("rayps, a million keys a call, two threads", 9, 1_000_000, 2, "FLOAT32"),
    }
    field = chosen(everyone, options.only)
    print_report("A table alone", field, run_rounds(field, options.rounds, options.cores), COLUMNS, TARGETS)


if __name__ == "__main__":
    main()
