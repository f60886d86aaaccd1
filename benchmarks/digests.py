"""Digests of the tables that seeded local runs save. A change that alters no trained bit leaves them all the same.

The bits depend on the processor, so record them at one commit and compare at another, on one machine:

    python -m benchmarks.digests > before.json
    python -m benchmarks.digests --against before.json
"""

import argparse
import contextlib
import hashlib
import io
import json
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rayps
from rayps.feeds.records.convert import convert
from rayps.jobs.synthetic import write_clicks

EXAMPLES = Path(rayps.__file__).parent / "jobs/examples"
CLICKS = {"train": "clicks.tsv", "passes": 2, "batch": 64, "shards": 2}
DIGITS = ["train_steps=12", "disp_freq=4"]
RUNS: dict[str, dict[str, Any]] = {
    "downpour": CLICKS,
    "downpour by rpc": CLICKS | {"transport": "rpc", "set": "window=4"},
    "downpour with pauses": CLICKS | {"transport": "rpc", "set": ["window=4", "checkpoint_freq=25"]},
    "downpour in 16 bits": CLICKS | {"transport": "rpc", "set": "sparse_table.0.wire_precision=BFLOAT16"},
    "downpour, dense on the shard": CLICKS | {"set": "dense_on_shard=true"},
    "downpour, lagged steps dropped": CLICKS | {"set": "async_lagged_grad_discard_ratio=1.5"},
    "hogwild": CLICKS | {"mode": "hogwild", "model": "dcn"},
    "geo": CLICKS | {"mode": "geo", "set": "geo_steps=5"},
    "geo by rpc": CLICKS | {"mode": "geo", "transport": "rpc", "set": ["geo_steps=5", "checkpoint_freq=32"]},
    "sync": CLICKS | {"mode": "sync", "trainers": 3},
    "sync by rpc": CLICKS | {"mode": "sync", "trainers": 2, "transport": "rpc"},
    "owlqn": {"train": "clicks.tsv", "mode": "owlqn", "trainers": 2, "shards": 2, "l1": 1, "passes": 12},
    "early stopping": {"train": "clicks.tsv", "model": "fm"},
    "eviction": CLICKS | {"set": ["sparse_table.0.eviction.max_idle_updates=16", "sparse_table.0.admit_count=2"]},
    "paddle": CLICKS | {"job": EXAMPLES / "paddle_ctr.conf", "trainers": 1},
    "paddle by rpc": CLICKS | {"job": EXAMPLES / "paddle_ctr.conf", "trainers": 1, "transport": "rpc"},
    "singa, one worker": {"job": EXAMPLES / "digits_conv.conf", "trainers": 1, "set": DIGITS},
    "singa, a split layer": {"job": EXAMPLES / "digits_split.conf", "set": DIGITS},
}
if find_spec("torch"):
    RUNS["through pytorch"] = CLICKS | {"set": ["torch_device=cpu", "window=4"]}


def write_data() -> None:
    """Write a click log, and random images where the SINGA examples look for digits, in the working folder."""
    write_clicks(Path("clicks.tsv"), 5000, seed=0, vocabulary=50)
    random = np.random.default_rng(0)
    count = 1000
    Path("images").write_bytes(np.array([2051, count, 28, 28], ">i4").tobytes() + random.bytes(count * 784))
    Path("labels").write_bytes(
        np.array([2049, count], ">i4").tobytes() + random.integers(10, size=count, dtype="u1").data
    )
    for name in ("train", "test"):
        convert(["images", "labels"], f"examples/mnist/{name}_data.bin")


def digest_of(model: Path) -> str:
    """Hash every saved number: rows in the order of their keys, then dense params."""
    digest = hashlib.sha256()
    for number in sorted({path.name.split("-")[1] for path in model.glob("sparse-*-rows-*.parquet")}):
        rows = pa.concat_tables(map(pq.read_table, model.glob(f"sparse-{number}-rows-*.parquet"))).sort_by("key")
        digest.update(repr(rows.to_pydict()).encode())
    for path in model.glob("dense-*.parquet"):
        digest.update(repr(pq.read_table(path).to_pydict()).encode())
    return digest.hexdigest()[:16]


def run_all() -> dict[str, str]:
    digests = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), contextlib.redirect_stderr(io.StringIO()):
        write_data()
        for number, (name, options) in enumerate(RUNS.items()):
            result = rayps.train(**options, local=True, out=f"run-{number}")
            digests[name] = digest_of(Path(result.out, "model"))
    return digests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", type=Path, metavar="FILE", help="the output of an earlier run")
    against = parser.parse_args().against
    digests = run_all()
    if against is None:
        print(json.dumps(digests, indent=1))
        return
    before = json.loads(against.read_text())
    if changed := [name for name in digests | before if digests.get(name) != before.get(name)]:
        raise SystemExit(f"These runs trained other bits: {'; '.join(changed)}")
    print(f"All {len(digests)} runs trained the same bits.")


if __name__ == "__main__":
    main()
