"""One measurement of `waiting.py`, as a script that also runs on an earlier release. Usage: WHAT DATA ROWS"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

RAYPS = [sys.executable, "-m", "rayps"]


def timed(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


def measure(what: str, data: str, rows: str) -> dict[str, float]:
    if what == "help":
        return {"seconds": timed([*RAYPS, "--help"])}
    if what == "stopping":
        files = ["--train", f"{data}/train.csv.gz", "--test", f"{data}/test.csv.gz", "--out", "run"]
        seconds = timed([*RAYPS, "train", *files, "--label", "over_50k", "--ignore", "never_married", "--local"])
        return {"seconds": seconds, "auc": json.loads(Path("run/result.json").read_text())["test"]["auc"]}
    import rayps

    train, settings = rayps.train, {"model": "dnn", "dim": 16, "batch": 512, "passes": 1, "train": data}
    if what == "ray":
        import ray

        ray.init("local", include_dashboard=False, log_to_driver=False)
        return {"seconds": train(**settings, trainers=2, set="train_steps=1").startup_seconds}
    result = train(**settings, local=True, out="run")
    if what == "train":
        return {"rate": result.samples_per_s}
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    whole_s, model = timed([*RAYPS, "predict", "run", data]), result.model
    began = time.perf_counter()
    model.predict(data)
    return {"rate": int(rows) / whole_s, "scoring_rate": int(rows) / (time.perf_counter() - began)}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
