"""How good a model is with no settings, beside logistic or ridge regression with a tuned penalty."""

import argparse
import contextlib
import io
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets, linear_model, metrics, pipeline, preprocessing

import rayps

from .options import CHECKOUT, count, folder

TOLERANCE = 0.003  # of AUC, for deepfm on the sets below
TARGETED = ("criteo", "adult", "avazu")


class Task(NamedTuple):
    settings: dict[str, Any]
    reference: float  # AUC, or for a regression RMSE


def from_files(suffix: str, reference: float, name: str, data: Path, **settings: str) -> Task:
    parts = {part: str(data / name / f"{part}.{suffix}.gz") for part in ("train", "test")}
    return Task(parts | settings, reference)


def from_frame(make: Callable[[], pd.DataFrame], _name: str, _data: Path, *, ids: bool = False) -> Task:
    """The reference's penalty is chosen by cross-validation on the training rows."""
    frame = make().rename(columns=str).sample(frac=1, random_state=0)
    test, train = frame[: len(frame) // 4], frame[len(frame) // 4 :]
    regression, penalties = frame.target.nunique() > 2, np.logspace(-2, 2, 9)
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore") if ids else preprocessing.StandardScaler()
    logistic = partial(linear_model.LogisticRegressionCV, l1_ratios=[0], use_legacy_attributes=False, max_iter=1000)
    linear = linear_model.RidgeCV(penalties, cv=3) if regression else logistic(Cs=penalties, scoring="neg_log_loss")
    model = pipeline.make_pipeline(encoder, linear).fit(train.drop(columns="target"), train.target)
    if regression:
        reference = metrics.root_mean_squared_error(test.target, model.predict(test.drop(columns="target")))
    else:
        reference = metrics.roc_auc_score(test.target, model.decision_function(test.drop(columns="target")))
    return Task({"train": train, "test": test, "label": "target", "regression": regression}, reference)


def ratings(rows: int = 50_000, users: int = 900, items: int = 1200) -> pd.DataFrame:
    """One to five stars, from a user's and an item's bias, their product of rank 4, and noise."""
    random, stars, ids, factors = np.random.default_rng(0), np.full(rows, 3.5), {}, []
    for name, size in (("user_id", users), ("item_id", items)):
        popularity = 1 / (np.arange(size) + 25)
        ids[name] = random.choice(size, rows, p=popularity / popularity.sum())
        stars += random.normal(0, 0.4, size)[ids[name]]
        factors.append(random.normal(0, 0.55, (size, 4))[ids[name]])
    stars += (factors[0] * factors[1]).sum(1) + random.normal(0, 0.6, rows)
    return pd.DataFrame({**ids, "target": stars.round().clip(1, 5)})


def likes() -> pd.DataFrame:
    return ratings().assign(target=lambda frame: frame.target > 3)


def rare() -> pd.DataFrame:
    """One row in 30 is positive, and most columns are noise."""
    numbers, labels = datasets.make_classification(20_000, 30, n_informative=6, weights=[0.97], random_state=0)
    return pd.DataFrame(numbers).assign(target=labels)


def odd_digits() -> pd.DataFrame:
    return datasets.load_digits(as_frame=True).frame.assign(target=lambda frame: frame.target % 2)


TASKS: dict[str, Callable[[str, Path], Task]] = {
    "criteo": partial(from_files, "tsv", 0.7644),
    "adult": partial(from_files, "csv", 0.9205, label="income_over_50k"),
    "avazu": partial(from_files, "csv", 0.6973, label="click", ignore="id"),
    "a9a": partial(from_files, "libsvm", 0.9023),
    "reuters": partial(from_files, "libsvm", 0.9912),
    "cancer": partial(from_frame, lambda: datasets.load_breast_cancer(as_frame=True).frame),
    "digits": partial(from_frame, odd_digits),
    "rare": partial(from_frame, rare),
    "likes": partial(from_frame, likes, ids=True),
    "ratings": partial(from_frame, ratings, ids=True),
    "diabetes": partial(from_frame, lambda: datasets.load_diabetes(as_frame=True, scaled=False).frame),
}


def score(task: Task, model: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stderr(io.StringIO()):
        result = rayps.train(**task.settings, model=model, seed=seed, local=True, out=out).as_dict()
    return result["test"].get("auc") or result["test"]["rmse"]  # type: ignore[no-any-return]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--sets", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--models", nargs="+", default=["deepfm", "lr"])
    parser.add_argument("--seeds", type=count, default=3)
    parser.add_argument("--data", type=folder, default=CHECKOUT.parent / "shared/data", help="holds the public sets")
    options, missed = parser.parse_args(), []
    print(
        f"| Data | Figure | Reference | {' | '.join(options.models)} |\n|---|---|{'--:|' * (1 + len(options.models))}"
    )
    for name in options.sets:
        task = TASKS[name](name, options.data)
        cells = [name, "RMSE" if task.settings.get("regression") else "AUC", f"{task.reference:.4f}"]
        for model in options.models:
            figure = statistics.mean(score(task, model, seed) for seed in range(options.seeds))
            cells.append(f"{figure:.4f}")
            if model == "deepfm" and name in TARGETED and figure < task.reference - TOLERANCE:
                missed.append(name)
        print(f"| {' | '.join(cells)} |", flush=True)
    if missed:
        raise SystemExit(f"deepfm is more than {TOLERANCE} below the reference on {', '.join(missed)}")


if __name__ == "__main__":
    main()
