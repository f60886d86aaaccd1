"""Has a release make the saves that the tests here open, and records what it gave and its public surface.

A folder that has been recorded is never changed. To add one, run this from the repository's root:

    mkdir -p ../release/rayps && git archive dcb7373 | tar -x -C ../release/rayps
    PYTHONPATH=$PWD/../release .venv/bin/python -m tests.release.record dcb7373
"""

import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import rayps

from . import surface
from .steps import KEYS, command, resume_from, table_values, train_tables

COMMANDS = ("check", "convert", "demo", "eval", "export", "gradcheck", "import", "inspect", "predict", "train")


def write_rows(path, count, seed, shops):
    """Text and integer categories, a list, a number with gaps, a long-tailed number and a vector."""
    rng = np.random.default_rng(seed)
    shop = rng.choice(shops, count)
    age = rng.normal(40, 10, count).round(1)
    chance = 1 / (1 + np.exp((40 - age) / 10 + 1 - 2 * (shop % 2)))
    columns = {
        "click": (rng.random(count) < chance).astype(int),
        "shop": [f"Zürich {number}" for number in shop],
        "item_id": rng.integers(100, 112, count),
        "tags": ["|".join(rng.choice(list("abcde"), size, replace=False)) for size in rng.integers(1, 4, count)],
        "age": np.where(rng.random(count) < 0.1, np.nan, age),
        "price": np.exp(rng.normal(0, 3, count)).round(3),
        "place": [str(point) for point in rng.random((count, 2)).round(2).tolist()],
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def scores(model):
    return np.round(model.predict("later.csv").astype(float), 7).tolist()


def record_run(scratch):
    """A run of two passes, with a full checkpoint and two incremental ones, each in the middle of a pass."""
    saving = {"checkpoint_freq": 5, "checkpoint_after": 5, "full_checkpoint_every": 3}
    shape = {"model": "deepfm", "dim": 2, "hidden": [4]}
    rows = "/proc/self/cwd/rows.csv"  # a save holds its files' absolute paths, and this one is of no machine
    rayps.train(train=rows, batch=16, passes=2, lr=0.2, set=saving, local=True, out="run", **shape)
    for name in ("report.html", "result.json", "metrics.jsonl"):  # they name this machine's folders
        os.remove(f"run/{name}")
    model = rayps.load("run")
    found = {"scores": scores(model), "metrics": model.evaluate("later.csv"), "checkpoints": {}}
    for name in sorted(os.listdir("run/checkpoints")):
        resumed = resume_from(name, "run", "rows.csv", scratch / name)
        found["checkpoints"][name] = {
            "scores": scores(rayps.load(f"run/checkpoints/{name}")),
            "resumed_rows": resumed.rows,
            "resumed_scores": scores(resumed.model),
        }
    shutil.copytree("run", scratch / "later")
    later = rayps.train(train="later.csv", out=scratch / "later", resume=True, local=True)
    found["scores_after_new_data"] = scores(later.model)
    start = {"checkpoint_path": "run", "input.shuffle": False}
    rule = {"optimizer": "sgd", "lr": 0.1, "batch": 16, "passes": 1}
    warm = rayps.train(train="later.csv", set=start, local=True, out=scratch / "warm", **rule, **shape)
    found["scores_after_warm_start"] = scores(warm.model)
    return found


def record_exports():
    """The first checkpoint's export, and the model's as a delta that changes and deletes rows."""
    command("export", min(Path("run/checkpoints").iterdir()), "--out", "export")
    command("export", "run", "--out", "delta", "--base", "export", "--prune", 0.2)
    return {name: scores(rayps.load(name)) for name in ("export", "delta")}


def record_tables():
    """A full and an incremental save of every kind of table, and what one more step makes of each."""
    with rayps.Cluster(shards=2, local=True) as cluster:
        cluster.sparse_table("adam", 3, optimizer="adam", lr=0.1, seed=1)
        cluster.sparse_table("admitted", 2, lr=0.1, admit_count=2)
        cluster.sparse_table("float16", 2, optimizer="rowwise_adagrad", lr=0.1, precision="float16")
        cluster.sparse_table("bfloat16", 2, optimizer="sgd", lr=0.1, precision="bfloat16")
        cluster.geo_table("geo", 2, trainers=2)
        cluster.dense_table("dense", np.arange(6).reshape(2, 3), optimizer="adam", lr=0.1)
        train_tables(cluster, KEYS[4:], seed=0)
        train_tables(cluster, KEYS[2:6], seed=1)
        cluster.save("tables")
        found = {"tables": {"saved": table_values(cluster)}}
        train_tables(cluster, KEYS[1:3], seed=2)
        cluster.save("tables-increment", base="tables")
        found["tables-increment"] = {"saved": table_values(cluster)}
    for name, values in found.items():
        with rayps.Cluster(shards=2, local=True) as cluster:
            cluster.load(name)
            train_tables(cluster, KEYS, seed=3)
            values["after_a_step"] = table_values(cluster)
    return found


def record_surface(scratch):
    return {
        "signatures": surface.signatures(),
        "flags": {name: surface.flags(name) for name in COMMANDS},
        "job_fields": surface.job_fields(),
        "outputs": surface.outputs("rows.csv", scratch),
    }


def write_json(path, value):
    """With each innermost list on one line."""
    text = re.sub(r"\[[^][{}]*\]", lambda found: json.dumps(json.loads(found[0])), json.dumps(value, indent=1))
    Path(path).write_text(text + "\n")


def main(release):
    folder = Path(__file__).with_name(release)
    folder.mkdir()
    os.chdir(folder)
    print("Recording the rayps in", Path(rayps.__file__).parent)
    write_rows("rows.csv", 128, seed=0, shops=range(6))
    write_rows("later.csv", 32, seed=1, shops=range(2, 8))
    with tempfile.TemporaryDirectory() as scratch:
        expected = {"run": record_run(Path(scratch)), **record_exports(), **record_tables()}
        write_json("expected.json", expected)
        write_json("surface.json", record_surface(scratch))


if __name__ == "__main__":
    main(sys.argv[1])
