"""The same rows as Criteo text, CSV and Parquet: how fast each trains, and what reading alone takes."""

import argparse
import gzip
import json
import re
import shutil
import sys
import time
from pathlib import Path

from .options import CHECKOUT, chosen, common_options, count
from .report import Column, Target, print_report
from .rounds import Contender, run_rounds

FORMS = {"criteo": "Criteo", "gzip": "Criteo, gzip", "csv": "CSV", "parquet": "Parquet"}
COUNTS, CATEGORIES = [f"count{i}" for i in range(13)], [f"category{i}" for i in range(26)]
COLUMNS = [
    Column("Rows/s", "samples_per_s", ",.0f"),
    Column("CPU µs a row", "cpu_us_per_row", ".2f"),
    Column("Peak MB", "peak_mb", ".0f"),
]
TARGETS = [
    *(
        Target(f"Training from {FORMS[form]}, against Criteo", f"train-{form}", "samples_per_s", 0.7, "train-criteo")
        for form in ("csv", "parquet")
    ),
    *(
        Target(f"Memory for ten times the rows, {title}", f"read-{form}", "peak_mb", 1.25, f"tenth-{form}", True)
        for form, title in FORMS.items()
    ),
]


def saved_as(form: str, log: Path) -> Path:
    """Convert a Criteo file, once."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    path = log if form == "criteo" else log.with_suffix(f".{form}")
    if path.exists():
        return path
    names, partial = ["click", *COUNTS, *CATEGORIES], path.with_suffix(".partial")
    with open(log, "rb") as source, open(partial, "wb") as file:
        if form == "gzip":
            with gzip.GzipFile(fileobj=file, mode="wb", compresslevel=6) as zipped:
                shutil.copyfileobj(source, zipped)
        elif form == "csv":
            file.write(",".join(names).encode() + b"\n")
            file.writelines(line.replace(b"\t", b",") for line in source)
        else:
            types = csv.ConvertOptions(column_types=dict.fromkeys(CATEGORIES, pa.string()))
            table = csv.read_csv(source, csv.ReadOptions(column_names=names), csv.ParseOptions(delimiter="\t"), types)
            parquet.write_table(table, file)
    return partial.rename(path)


def contenders(options: argparse.Namespace) -> dict[str, Contender]:
    from .criteo_dnn import MODEL
    from .generated import click_log

    def reading(title: str, path: Path) -> Contender:
        command = [sys.executable, "-m", "benchmarks.readers", "--read", path]
        return Contender(title, command, dict, {"PYTHONPATH": str(CHECKOUT)}, warm_up=True)

    def training(title: str, path: Path, flags: list[str]) -> Contender:
        command = [sys.executable, "-m", "rayps", "train", "--train", path, "--json", *MODEL.split(), *flags]
        return Contender(title, command, lambda line: {"samples_per_s": line["samples_per_s"]}, warm_up=True)

    whole, tenth = (click_log(options.cache, rows, 0) for rows in (options.rows, max(options.rows // 10, 1)))
    field = {}
    for form, title in FORMS.items():
        path, flags = saved_as(form, whole), ["--dense", ",".join(COUNTS)] if form in ("csv", "parquet") else []
        field[f"train-{form}"] = training(f"Training from {title}", path, flags)
        field[f"read-{form}"] = reading(f"Reading {title}", path)
        field[f"tenth-{form}"] = reading(f"Reading {title}, a tenth of the rows", saved_as(form, tenth))
    return field


def read_once(path: str) -> None:
    """One shuffled pass, in this process."""
    from rayps.feeds.reader import Reader
    from rayps.feeds.schema.columns import describe
    from rayps.feeds.splitting.splits import splits
    from rayps.protos.input_pb2 import InputProto

    spec = InputProto(train=[path])
    describe(spec)
    reader = Reader(spec)
    reader.warm()
    started, cpu = time.perf_counter(), time.process_time()
    rows = sum(len(reader.read(split)) for split in splits([path], spec, shuffle_seed=0))
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    peak_kb = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    print(json.dumps({"samples_per_s": rows / seconds, "cpu_us_per_row": 1e6 * cpu / rows, "peak_mb": peak_kb / 1024}))


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--rows", type=count, default=2_000_000, help="in the larger files")
    parser.add_argument("--read", metavar="PATH", help="only read this file once, and print the figures")
    options = parser.parse_args()
    if options.read:
        read_once(options.read)
        return
    field = chosen(contenders(options), options.only)
    results = run_rounds(field, options.rounds, options.cores)
    print_report(f"readers, {options.rows:,} rows", field, results, COLUMNS, TARGETS)


if __name__ == "__main__":
    main()
