"""L1 logistic regression by OWL-QN, beside liblinear through scikit-learn, from a LIBSVM file to the optimum.

Both clocks include reading the file, and neither includes starting up. liblinear gets the loosest power of ten as
its tolerance that brings it within 1e-6 of the optimum; only that run is timed. rayps has its defaults.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression

from .options import CHECKOUT, chosen, common_options, folder
from .report import Column, Target, print_report
from .rounds import Contender, Figures, run_rounds
from .table_setup import own_run

PROBLEMS = {  # the data, the penalty, and the least objective
    "a9a-1": ("a9a", 1, 10558.723371),
    "a9a-10": ("a9a", 10, 10826.166706),
    "reuters-1": ("reuters", 1, 635.486128),
    "reuters-0.25": ("reuters", 0.25, 311.714030),
}
COLUMNS = [
    Column("Seconds", "seconds", ".3f"),
    Column("Above the optimum", "excess", ".0e"),
    Column("Non-zeros", "nonzeros", ".0f"),
    Column("Passes", "passes", ".0f"),
]
WAYS = {
    "local": ("rayps, local", ["--local"]),
    "ray": ("rayps on Ray, 2 trainers", ["--trainers", 2]),
}


def liblinear(path: Path, l1: float, best: float, tolerance: float) -> Figures:
    start = time.perf_counter()
    x, y = load_svmlight_file(str(path))
    x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    model = LogisticRegression(
        C=1 / l1, l1_ratio=1, solver="liblinear", fit_intercept=False, tol=tolerance, max_iter=1000, random_state=0
    )
    weights = model.fit(x, y).coef_[0]
    seconds = time.perf_counter() - start
    objective = np.logaddexp(0, -y * (x @ weights)).sum() + l1 * abs(weights).sum()
    return {"seconds": seconds, "excess": objective / best - 1, "nonzeros": int(np.count_nonzero(weights))}


def contenders(problem: str, data: Path) -> dict[str, Contender]:
    name, l1, best = PROBLEMS[problem]
    path = data / name / "train.libsvm.gz"

    def figures(result: dict[str, float]) -> Figures:
        return {name: result[name] for name in ("seconds", "nonzeros", "passes")} | {
            "excess": result["objective"] / best - 1
        }

    train = [sys.executable, "-m", "rayps", "train", "--train", path, "--mode", "owlqn", "--l1", l1, "--no-bias"]
    everyone = {"liblinear": own_run("liblinear", __spec__.name, "--data", data, "--measure", problem)}
    for way, (title, flags) in WAYS.items():
        everyone[way] = Contender(title, [*train, *flags, "--json"], figures, needs=[path], warm_up=True)
    return everyone


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--data", type=folder, default=CHECKOUT.parent / "shared/data", help="holds a9a and reuters")
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--measure", choices=PROBLEMS, help="make one run of liblinear here")
    options = parser.parse_args()
    if options.measure:
        name, l1, best = PROBLEMS[options.measure]
        runs = (liblinear(options.data / name / "train.libsvm.gz", l1, best, 10.0**-power) for power in range(1, 10))
        print(json.dumps(next(run for run in runs if run["excess"] <= 1e-6)))
        return
    targets = [
        Target(f"Above the optimum, {title}", way, "excess", 1e-4, at_most=True) for way, (title, _) in WAYS.items()
    ]
    for problem in options.problems:
        field = chosen(contenders(problem, options.data), options.only)
        results = run_rounds(field, options.rounds, options.cores)
        print_report(
            "L1 logistic regression on {}, with a penalty of {}".format(*PROBLEMS[problem]),
            field,
            results,
            COLUMNS,
            targets,
        )


if __name__ == "__main__":
    main()
