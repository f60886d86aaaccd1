"""Positions in the middle of a pass over each kind of input, and the rows that a release trains from them.

Run under a release, this prints what `positions.json` holds for dcb7373. It uses public names only.
"""

import gzip
import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rayps

ROWS = 6000
KINDS = ["text", "address", "gzip", "parquet", "frame", "gzip, held out", "parquet, held out", "gzip, in order"]


def job_for(kind, folder):
    """Write rows that each have a key of their own, which counts how often it is trained."""
    folder.mkdir()
    parts = [
        pa.table({"click": ids % 2, "id": [f"r{each}" for each in ids]}) for ids in np.array_split(np.arange(ROWS), 3)
    ]
    for number, part in enumerate(parts):
        text = "click,id\n" + "".join(f"{row['click']},{row['id']}\n" for row in part.to_pylist())
        if kind.startswith("parquet"):
            pq.write_table(part, folder / f"{number}.data", row_group_size=300)
        else:
            (folder / f"{number}.data").write_bytes(gzip.compress(text.encode()) if "gzip" in kind else text.encode())
    (folder / "job.conf").write_text('model: "lr" sparse_table { name: "embedding" counters: true }')
    train = {"frame": pa.concat_tables(parts), "address": f"{folder.as_uri()}/*.data"}.get(kind, f"{folder}/*.data")
    fields = {"input.passes": 1, "input.shuffle": "in order" not in kind}
    fields |= {"input.holdout": 0.1, "refit": False, "patience": 0} if "held out" in kind else {}
    return {"job": folder / "job.conf", "train": train, "batch": 50, "local": True, "out": folder / "run"}, fields


def shows(save):
    rows = pa.concat_tables(map(pq.read_table, Path(save).glob("sparse-*-rows-*.parquet")))
    return {key: value[0] for key, value in zip(rows["key"].to_pylist(), rows["value"].to_pylist(), strict=True)}


def trained_between(before, after):
    """Return how many rows were trained, and a digest of which and how often."""
    counts = sorted((key, count - before.get(key, 0)) for key, count in after.items() if count != before.get(key, 0))
    return [int(sum(count for _, count in counts)), hashlib.sha256(repr(counts).encode()).hexdigest()[:16]]


def record(kind, folder):
    job, fields = job_for(kind, folder)
    rayps.train(**job, trainers=2, set=fields | {"checkpoint_freq": 23, "keep_checkpoints": 9})
    checkpoint = next(job["out"].glob("checkpoints/*-step-23"))
    position = json.loads((checkpoint / "manifest.json").read_text())["extra"]["position"]
    return {"position": position, "rest": trained_between(shows(checkpoint), shows(job["out"] / "model"))}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = [f' "{kind}": {json.dumps(record(kind, Path(scratch, str(n))))}' for n, kind in enumerate(KINDS)]
    print("{\n" + ",\n".join(lines) + "\n}")
