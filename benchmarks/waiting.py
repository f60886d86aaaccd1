"""What a user waits for besides training: start-up with a warm cache, and prediction on a file."""

import json
import os
import subprocess
import sys
import time

from .criteo_dnn import MODEL, click_log
from .options import CHECKOUT, chosen, common_options, count
from .report import Column, Target, print_report
from .rounds import Contender, run_rounds

COLUMNS = [
    Column("Seconds", "seconds", ".2f"),
    Column("Rows/s", "rate", ",.0f"),
    Column("Once loaded", "scoring_rate", ",.0f"),
]
TARGETS = [
    Target("rayps --help, seconds", "help", "seconds", 0.3, at_most=True),
    Target("First batch with --local, seconds", "local", "seconds", 2, at_most=True),
    Target("First batch once Ray is up, seconds", "ray", "seconds", 4, at_most=True),
    Target(
        "Scoring against training, on one core", "predict", "scoring_rate", 1.5, against="train", their_figure="rate"
    ),
    Target("The whole command against training", "predict", "rate", 1.5, against="train"),
]
RAYPS = [sys.executable, "-m", "rayps"]


def timed(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


def measure(what: str, data: str, rows: str) -> dict[str, float]:
    if what == "help":
        return {"seconds": timed([*RAYPS, "--help"])}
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


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--rows", type=count, default=1_000_000)
    options = parser.parse_args()
    data = click_log(options.cache, options.rows, 0)

    def own(title: str, what: str) -> Contender:
        command = [sys.executable, "-m", __spec__.name, "measure", what, data, options.rows]
        return Contender(title, command, dict, {"PYTHONPATH": str(CHECKOUT)}, warm_up=what == "ray")

    local = [*RAYPS, "train", "--train", data, *MODEL.split(), "--local", "--set", "train_steps=1", "--json"]
    every = {
        "help": own("rayps --help", "help"),
        "local": Contender(
            "First batch, --local", local, lambda line: {"seconds": line["startup_seconds"]}, warm_up=True
        ),
        "ray": own("First batch, Ray up", "ray"),
        "train": own("Training, one core", "train"),
        "predict": own("rayps predict, one core", "predict"),
    }
    field = chosen(every, options.only)
    print_report(
        f"criteo small, {options.rows:,} rows",
        field,
        run_rounds(field, options.rounds, options.cores),
        COLUMNS,
        TARGETS,
    )


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[2:]))) if sys.argv[1:2] == ["measure"] else main()
