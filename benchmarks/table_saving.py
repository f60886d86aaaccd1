"""Saving and loading rows of 16, beside pyarrow writing and reading the same arrays as one Parquet file.

pyarrow has its fastest settings, no compression and no dictionary, and like rayps it waits for the disk.
Loading also verifies checksums and builds the key index, which pyarrow has no need to do.
"""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rayps.tables.saved import load_tables, save_tables
from rayps.tables.service.clients import DenseClient

from .options import chosen, common_options, count
from .report import Column, Target, print_report
from .rounds import Figures, run_rounds
from .table_setup import DIM, own_run, seconds_of, shards_with, table_of

COLUMNS = [Column("Save, M rows/s", "save", ".2f"), Column("Load, M rows/s", "load", ".2f")]
TARGETS = [
    Target(f"{step.title()}, {title}, against pyarrow", name, step, 0.5, against="pyarrow")
    for name, title in (("rayps-1", "1 shard"), ("rayps-2", "2 shards"))
    for step in ("save", "load")
]


def ours(rows: int, shards: int) -> Figures:
    table, no_dense = table_of("sgd"), DenseClient([], None)
    with shards_with(table, shards) as client:
        for keys in np.array_split(np.arange(rows, dtype=np.uint64), 100):
            client.push_pull({}, {"t": client.unique_keys(keys)}, create=["t"]).results()
            if not keys[0]:  # so that no kernel is compiled or loaded on the clock
                save_tables("warm", client, no_dense, [table])
                load_tables("warm", client, no_dense)
        save = seconds_of(save_tables, "saved", client, no_dense, [table])
    with shards_with(table, shards) as client:
        load = seconds_of(load_tables, "saved", client, no_dense)
        assert client.stats("t").keys == rows
    return {"save": rows / save / 1e6, "load": rows / load / 1e6}


def theirs(rows: int) -> Figures:
    rng = np.random.default_rng(0)
    values = pa.FixedSizeListArray.from_arrays(rng.random(rows * DIM, np.float32), DIM)
    table = pa.table({"key": rng.integers(2**64, size=rows, dtype=np.uint64), "value": values})

    def write() -> None:
        pq.write_table(table, "rows.parquet", compression="none", use_dictionary=False, write_statistics=False)
        with open("rows.parquet") as file:
            os.fsync(file)

    pq.write_table(table[:1], "warm.parquet")
    pq.read_table("warm.parquet")
    return {"save": rows / seconds_of(write) / 1e6, "load": rows / seconds_of(pq.read_table, "rows.parquet") / 1e6}


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--rows", type=count, default=10_000_000)
    parser.add_argument("--measure", type=int, metavar="SHARDS", help="make one run here; with 0, pyarrow's")
    options = parser.parse_args()
    if options.measure is not None:
        print(json.dumps(ours(options.rows, options.measure) if options.measure else theirs(options.rows)))
        return
    titles = {"pyarrow": "pyarrow", "rayps-1": "rayps, 1 shard", "rayps-2": "rayps, 2 shards"}
    everyone = {
        name: own_run(title, __spec__.name, "--rows", options.rows, "--measure", shards)
        for shards, (name, title) in enumerate(titles.items())
    }
    field = chosen(everyone, options.only)
    results = run_rounds(field, options.rounds, options.cores)
    print_report(f"Saving {options.rows:,} rows of {DIM}", field, results, COLUMNS, TARGETS)


if __name__ == "__main__":
    main()
