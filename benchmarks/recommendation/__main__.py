"""How good the recommendation models are with no settings: python -m benchmarks.recommendation TASK"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.metrics import roc_auc_score

import rayps

from ..options import CHECKOUT, count, folder
from . import beauty, generated, torch_deepfm

HISTORY = {"sequence": "history", "share": "item,history"}
CENSUS_LABELS = ["over_50k", "never_married"]
CRITEO_NUMBERS = [f"I{number}" for number in range(1, 14)]

Row = list[str]
Frames = tuple[pd.DataFrame, pd.DataFrame]


def train(**options: Any) -> tuple[dict[str, Any], float]:
    """Return a local run's test metrics, and the seconds that the whole call took."""
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as out:
        return rayps.train(**options, local=True, out=out).test, time.monotonic() - began


def _files(data: Path, name: str, suffix: str = "csv") -> dict[str, str]:
    return {part: str(data / name / f"{part}.{suffix}.gz") for part in ("train", "test")}


def _click_sets(data: Path) -> Iterator[tuple[str, dict[str, Any], Frames, list[str]]]:
    """Yield each set's name, what rayps is given, and the peer's frames and numbers."""
    files = _files(data, "criteo", "tsv")
    names = ["label", *CRITEO_NUMBERS, *(f"C{number}" for number in range(1, 27))]
    frames = tuple(pd.read_csv(path, sep="\t", names=names) for path in files.values())
    yield "criteo", files | {"label": "label"}, frames, CRITEO_NUMBERS
    for name, label, ignored, numbers in (
        ("avazu", "click", ["id"], ""),
        ("adult", "income_over_50k", [], "age fnlwgt education_num capital_gain capital_loss hours_per_week"),
        (
            "census",
            "over_50k",
            ["never_married"],
            "age wage_per_hour capital_gains capital_losses dividends weeks_worked",
        ),
    ):
        files = _files(data, name)
        frames = tuple(pd.read_csv(path).drop(columns=ignored) for path in files.values())
        yield name, files | {"label": label, "ignore": ignored}, frames, numbers.split()
    for name in ("a9a", "reuters"):
        files = _files(data, name, "libsvm")
        yield name, files | {"label": "label"}, tuple(map(torch_deepfm.read_libsvm, files.values())), []
    task = beauty.ranking(data / "beauty")
    frames = task.train.to_pandas(), task.test.to_pandas()
    yield "beauty", {"train": task.train, "test": task.test, "label": "click"}, frames, []
    for name, make in (("tags", generated.tags), ("apps", generated.apps)):
        frame = make().sample(frac=1, random_state=0)
        frames = frame[len(frame) // 5 :], frame[: len(frame) // 5]
        yield name, {"train": frames[0], "test": frames[1], "label": "target"}, frames, []


def clicks(options: argparse.Namespace) -> Iterator[Row]:
    models = options.models or ["deepfm"]
    yield ["AUC", "Training rows", "PyTorch DeepFM", *models]
    seeds = range(options.seeds)
    for name, given, (rows, test), numbers in _click_sets(options.data):
        if name in (options.sets or [name]):
            label = given["label"]
            figures = [
                [roc_auc_score(test[label], torch_deepfm.scores(rows, test, label, numbers, seed)) for seed in seeds]
            ]
            figures += [[train(**given, model=model, seed=seed)[0]["auc"] for seed in seeds] for model in models]
            yield [name, f"{len(rows):,}", *(f"{statistics.mean(each):.4f}" for each in figures)]


def ranking(options: argparse.Namespace) -> Iterator[Row]:
    from rayps.jobs.examples.transformer import HistoryTransformer

    task = beauty.ranking(options.data / "beauty", validation=options.validation)
    yield ["Model", "AUC", "Seconds"]
    for name in options.models or ["din"]:
        model = {"model": HistoryTransformer, "dim": 32} if name == "transformer" else {"model": name}
        test, seconds = train(train=task.train, test=task.test, sequence_length=20, **HISTORY, **model)
        yield [name, f"{test['auc']:.4f}", f"{seconds:.0f}"]


def retrieval(options: argparse.Namespace) -> Iterator[Row]:
    task = beauty.retrieval(options.data / "beauty", validation=options.validation)
    yield ["The query", "Recall@10", "NDCG@10", "Items", "Seconds"]
    for query, ignored in (("history", ["user"]), ("history and user", [])):
        test, seconds = train(
            train=task.train, test=task.test, model="two_tower", item="item", ignore=ignored, **HISTORY
        )
        yield [query, f"{test['recall@10']:.4f}", f"{test['ndcg@10']:.4f}", f"{test['items']:,}", f"{seconds:.0f}"]


def labels(options: argparse.Namespace) -> Iterator[Row]:
    files = _files(options.data, "census")
    yield ["AUC", *CENSUS_LABELS]
    alone = [train(**files, label=label, ignore=other)[0] for label, other in (CENSUS_LABELS, CENSUS_LABELS[::-1])]
    yield ["deepfm, one for each label", *(f"{test['auc']:.4f}" for test in alone)]
    together = train(**files, label=CENSUS_LABELS)[0]["labels"]
    yield ["mmoe", *(f"{test['auc']:.4f}" for test in together.values())]


def main() -> None:
    tasks = {task.__name__: task for task in (clicks, ranking, retrieval, labels)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--models", nargs="+", help="for clicks and ranking: presets, or for ranking `transformer`")
    parser.add_argument("--sets", nargs="+", help="for clicks: only these")
    parser.add_argument("--seeds", type=count, default=1, help="for clicks: give the mean of so many runs")
    parser.add_argument("--validation", action="store_true", help="on Beauty: measure on the validation rows")
    parser.add_argument("--data", type=folder, default=CHECKOUT.parent / "shared/data", help="holds the public sets")
    options = parser.parse_args()
    logging.disable(logging.INFO)
    for number, cells in enumerate(tasks[options.task](options)):
        print(f"| {' | '.join(cells)} |", flush=True)
        if not number:
            print(f"|---|{'--:|' * (len(cells) - 1)}")


main()
