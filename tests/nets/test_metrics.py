"""Metrics against scikit-learn, over rows that were dealt to several parts."""

import itertools
import json
import pickle

import numpy as np
import pytest
from sklearn import metrics as reference

from rayps.feeds.batch import Batch
from rayps.nets import ranking
from rayps.nets.metrics import Metrics
from rayps.protos import net_pb2 as pb

from .kit import NO_KEYS, build, layer, records

ROWS = 3000


def sample(weighted=False):
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 2, ROWS).round(1).astype(np.float32)  # with many ties
    labels = (logits + rng.logistic(size=ROWS) > 0).astype(np.float32)
    weights = rng.choice([0, 0.5, 1, 3], ROWS).astype(np.float32) if weighted else None
    groups = rng.integers(0, 300, ROWS, np.uint64) + np.uint64(2**63)
    return Batch(logits[:, None], NO_KEYS, 0, labels=labels, weights=weights, groups=groups)


def of_labels(logits, labels):
    return Batch(np.float32(logits)[:, None], NO_KEYS, 0, labels=np.float32(labels))


def measure(batch, loss="kLogisticLoss", fields="", cuts=(0, 1, 1, 700, ROWS)):
    """The batch's numbers are the scores. Each part runs batches of 256, and travels as a pickle."""
    net, whole = build(records(batch.dense.shape[1]), layer("loss", loss, "data data", fields)), Metrics()
    for start, stop in itertools.pairwise(cuts):
        part = Metrics()
        for first in range(start, stop, 256):
            rows = batch.slice(first, min(first + 256, stop))
            part.add(net.run(rows, {}, pb.PASS_TEST), rows.labels, rows.weights, rows.groups)
        whole.merge(pickle.loads(pickle.dumps(part)))
    return whole


def probabilities(batch):
    return 1 / (1 + np.exp(-batch.dense[:, 0].astype(np.float64)))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_click_report(weighted):
    batch = sample(weighted)
    labels, scores, weights = batch.labels, probabilities(batch), batch.weights if weighted else np.ones(ROWS)
    rate = np.average(labels, weights=weights)
    groups = [(batch.groups == group) & (weights > 0) for group in np.unique(batch.groups)]
    groups = [rows for rows in groups if len(set(labels[rows])) == 2]
    by_group = [reference.roc_auc_score(labels[rows], scores[rows], sample_weight=weights[rows]) for rows in groups]
    assert measure(batch).report() == pytest.approx(
        {
            "rows": ROWS,
            "auc": reference.roc_auc_score(labels, scores, sample_weight=weights),
            "group_auc": np.average(by_group, weights=[weights[rows].sum() for rows in groups]),
            "ndcg": np.mean([reference.ndcg_score([labels[rows]], [scores[rows]]) for rows in groups]),
            "logloss": reference.log_loss(labels, scores, sample_weight=weights),
            "accuracy": reference.accuracy_score(labels, scores > 0.5, sample_weight=weights),
            "baseline_logloss": reference.log_loss(labels, np.full(ROWS, rate), sample_weight=weights),
            "calibration": np.average(scores, weights=weights) / rate,
        }
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_auc_holds_once_rows_are_counted_in_bins(monkeypatch, weighted):
    monkeypatch.setattr(ranking, "EXACT_ROWS", 1000)
    batch = sample(weighted)
    expected = reference.roc_auc_score(batch.labels, probabilities(batch), sample_weight=batch.weights)
    assert measure(batch, cuts=(0, 300, 2500, ROWS)).report()["auc"] == pytest.approx(expected)


def test_a_regression_report():
    rng = np.random.default_rng(0)
    labels, weights = rng.normal(3, 2, ROWS).astype(np.float32), rng.random(ROWS, np.float32)
    guesses = labels + rng.standard_normal(ROWS, np.float32)
    mean = np.average(labels, weights=weights)
    report = measure(Batch(guesses[:, None], NO_KEYS, 0, labels=labels, weights=weights), "kSquaredLoss").report()
    assert report == pytest.approx(
        {
            "rows": ROWS,
            "rmse": reference.root_mean_squared_error(labels, guesses, sample_weight=weights),
            "baseline_rmse": reference.root_mean_squared_error(labels, np.full(ROWS, mean), sample_weight=weights),
            "calibration": np.average(guesses, weights=weights) / mean,
        },
        rel=1e-5,
    )


def test_a_report_on_classes():
    rng = np.random.default_rng(0)
    scores, labels = rng.standard_normal((ROWS, 5), np.float32), rng.integers(0, 5, ROWS)
    batch = Batch(scores, NO_KEYS, 0, labels=labels.astype(np.float32))
    shares = np.exp(np.float64(scores))
    loss = reference.log_loss(labels, shares / shares.sum(1, keepdims=True))
    accuracy = reference.top_k_accuracy_score(labels, scores, k=2)
    report = measure(batch, "kSoftmaxLoss", "softmaxloss_conf { topk: 2 scale: 3 }").report()
    assert report == pytest.approx({"rows": ROWS, "logloss": loss, "loss": 3 * loss, "accuracy": accuracy})
    assert measure(batch, "kAccuracy", "argsort_conf { topk: 2 }").report()["accuracy"] == pytest.approx(accuracy)


def test_curves():
    batch = sample()
    curves = json.loads(json.dumps(measure(batch).curves(points=30, bins=10)))
    exact = np.column_stack(reference.roc_curve(batch.labels, probabilities(batch), drop_intermediate=False)[:2])
    assert 20 < len(curves["roc"]) <= 30 and curves["roc"][0] == [0, 0] and curves["roc"][-1] == [1, 1]
    assert all(np.abs(exact - point).sum(1).min() < 1e-9 for point in curves["roc"])
    order, start = np.argsort(batch.dense[:, 0]), 0
    for point in curves["calibration"]:
        rows = order[start : (start := start + int(point["rows"]))]
        assert point["rows"] == pytest.approx(ROWS / 10, rel=0.3)
        assert [point["score"], point["label"]] == pytest.approx(
            [probabilities(batch)[rows].mean(), batch.labels[rows].mean()]
        )
    assert start == ROWS


def test_auc_is_over_all_rows_though_one_part_has_one_class():
    batch = of_labels([1, 5, 2, 6, 3, 4], [0, 0, 0, 1, 0, 1])
    assert measure(batch, cuts=(0, 3, 6)).report()["auc"] == 7 / 8


@pytest.mark.parametrize(
    "batch", [of_labels([1, 2], [0, 0]), of_labels([1, 2], [1, 1]), of_labels([np.nan, 2], [0, 1])]
)
def test_an_undefined_auc_is_none(batch):
    metrics = measure(batch, cuts=(0, 2))
    assert metrics.report()["auc"] is None and metrics.curves()["roc"] == []


def test_no_rows():
    assert Metrics().report() == {"rows": 0}


def test_extreme_logits_have_their_exact_loss():
    assert measure(of_labels([1e4, -1e4, 200], [0, 0, 1]), cuts=(0, 3)).report()["logloss"] == pytest.approx(1e4 / 3)
