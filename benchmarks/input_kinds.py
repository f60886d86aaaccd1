"""The same generated rows as each kind of input, and training on them on Ray with the CPU time of each process."""

import contextlib
import gzip
import io
import os
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import pyarrow as pa
import ray
from pyarrow import csv, parquet

import rayps

from .generated import click_log
from .readers import CATEGORIES, COUNTS

PARTS = 8
_JOB = {"model": "dnn", "dim": 16, "hidden": [64, 32], "batch": 512, "passes": 2, "trainers": 2}
_SAMPLE_EVERY_S = 0.2


def parts_of(cache: Path, rows: int) -> Path:
    """Return a folder whose folders `text`, `gzip` and `parquet` each hold the rows in eight parts."""
    log = click_log(cache, rows, 0)
    folder = log.with_name(f"{log.stem}-parts")
    if folder.exists():
        return folder
    partial = folder.with_suffix(".partial")
    for form in ("text", "gzip", "parquet"):
        (partial / form).mkdir(parents=True, exist_ok=True)
    names = csv.ReadOptions(column_names=["click", *COUNTS, *CATEGORIES])
    types = csv.ConvertOptions(column_types=dict.fromkeys(CATEGORIES, pa.string()))
    with open(log, "rb") as lines:
        for number in range(PARTS):
            text = b"".join(islice(lines, -(-rows // PARTS)))
            (partial / f"text/{number}.tsv").write_bytes(text)
            (partial / f"gzip/{number}.tsv.gz").write_bytes(gzip.compress(text, 4))
            table = csv.read_csv(io.BytesIO(text), names, csv.ParseOptions(delimiter="\t"), types)
            parquet.write_table(table, partial / f"parquet/{number}.parquet")
    return partial.rename(folder)


class S3(NamedTuple):
    """A server on the loopback interface."""

    address_of: Callable[[Path], str]  # a folder in the bucket
    process: psutil.Process


@contextlib.contextmanager
def serving(bucket: Path, delay_ms: float) -> Iterator[S3]:
    """Serve a folder as an S3 bucket. Enter it before Ray starts, whose processes must not look for credentials."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    command = [sys.executable, Path(__file__).with_name("s3_server.py"), bucket.parent, f"--delay-ms={delay_ms}"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        query = f"endpoint_override=127.0.0.1:{int(server.stdout.readline())}&scheme=http&region=us-east-1"
        try:
            yield S3(lambda folder: f"s3://any:any@{bucket.name}/{folder.name}?{query}", server)
        finally:
            server.kill()


def start_ray() -> None:
    ray.init("local", num_cpus=2, include_dashboard=False, log_to_driver=False)


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def train(data: Any, *, is_table: bool) -> tuple[rayps.Result, Counter[str]]:
    """Train the small DNN for two passes. Also returns each kind of actor's CPU seconds, while it trains."""
    first: dict[int, float] = {}
    last: dict[int, tuple[str, float]] = {}
    ended = threading.Event()

    def sample(out: Path) -> None:
        metrics = out / "metrics.jsonl"
        while not ended.wait(_SAMPLE_EVERY_S) and not (out / "model").exists():
            has_begun = metrics.exists() and metrics.stat().st_size > 0
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    role = "".join(process.cmdline()[:1]).partition(".")[0].strip().removeprefix("ray::")
                    if role in ("Coordinator", "Streamer", "Trainer"):
                        last[process.pid] = role, cpu_seconds(process)
                        if not has_begun:
                            first[process.pid] = last[process.pid][1]

    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stderr(io.StringIO()):
        sampler = threading.Thread(target=sample, args=[Path(out)])
        sampler.start()
        try:
            result = rayps.train(train=data, dense=COUNTS if is_table else None, out=out, **_JOB)
        finally:
            ended.set()
            sampler.join()
    seconds: Counter[str] = Counter()
    for pid, (role, total) in last.items():
        seconds[role] += total - first.get(pid, 0)
    return result, seconds
