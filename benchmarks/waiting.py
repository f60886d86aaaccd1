"""What a user waits for besides training: start-up with a warm cache, and prediction on a file."""

import sys
from dataclasses import replace
from pathlib import Path

from .criteo_dnn import MODEL
from .generated import click_log
from .one_wait import RAYPS
from .options import CHECKOUT, chosen, common_options, count, folder
from .releases import environment_of
from .report import Column, Target, print_report
from .rounds import Contender, run_rounds

COLUMNS = [
    Column("Seconds", "seconds", ".2f"),
    Column("Test AUC", "auc", ".4f"),
    Column("Rows/s", "rate", ",.0f"),
    Column("Once loaded", "scoring_rate", ",.0f"),
]
TARGETS = [
    Target("rayps --help, seconds", "help", "seconds", 0.3, at_most=True),
    Target("First batch with --local, seconds", "local", "seconds", 2, at_most=True),
    Target("First batch once Ray is up, against the release", "ray", "seconds", 0.5, "ray-release", at_most=True),
    Target("Early stopping, against the release", "stopping", "seconds", 1 / 3, "stopping-release", at_most=True),
    Target(
        "Scoring against training, on one core", "predict", "scoring_rate", 1.5, against="train", their_figure="rate"
    ),
    Target("The whole command against training", "predict", "rate", 1.5, against="train"),
]


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--rows", type=count, default=1_000_000)
    parser.add_argument("--release", default="dcb7373", help="the commit to compare with")
    parser.add_argument("--census", type=folder, default=CHECKOUT.parent / "shared/data/census", help="its folder")
    options = parser.parse_args()
    release = environment_of(options.release, options.cache)
    data = click_log(options.cache, options.rows, 0)

    def own(title: str, what: str, data: Path = data) -> Contender:
        command = [sys.executable, CHECKOUT / "benchmarks/one_wait.py", what, data, options.rows]
        return Contender(title, command, dict, needs=[data], warm_up=what in ("ray", "stopping"))

    local = [*RAYPS, "train", "--train", data, *MODEL.split(), "--local", "--set", "train_steps=1", "--json"]
    every = {
        "help": own("rayps --help", "help"),
        "local": Contender(
            "First batch, --local", local, lambda line: {"seconds": line["startup_seconds"]}, warm_up=True
        ),
        "ray": own("First batch, Ray up", "ray"),
        "train": own("Training, one core", "train"),
        "predict": own("rayps predict, one core", "predict"),
        "stopping": own("Early stopping on the census rows, the whole command", "stopping", options.census),
    }
    for name in "ray", "stopping":
        every[f"{name}-release"] = replace(every[name], title=f"{every[name].title}, at {options.release}", env=release)
    field = chosen(every, options.only)
    print_report(
        f"criteo small, {options.rows:,} rows",
        field,
        run_rounds(field, options.rounds, options.cores),
        COLUMNS,
        TARGETS,
    )


if __name__ == "__main__":
    main()
