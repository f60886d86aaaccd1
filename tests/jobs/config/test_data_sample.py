"""Weights and rare clicks, in whole local jobs."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from google.protobuf import text_format

import rayps
from rayps.protos.job_pb2 import JobProto

EFFECTS = np.random.default_rng(0).normal(0, 1, 40)


def click_log(rows, seed, log_odds=-5.0):
    random = np.random.default_rng(seed)
    items = random.integers(0, 40, rows)
    clicks = random.random(rows) < 1 / (1 + np.exp(-log_odds - EFFECTS[items]))
    return pd.DataFrame({"item_id": items, "click": clicks.astype(int)})


@pytest.fixture
def train(tmp_path_factory):
    return lambda rows, **options: rayps.train(train=rows, local=True, out=tmp_path_factory.mktemp("run"), **options)


@pytest.mark.parametrize("options", [{}, {"model": "lr", "passes": 2}, {"passes": 1, "optimizer": "sgd", "lr": 0.1}])
def test_scaling_all_weights_changes_no_score(train, options):
    rows = click_log(3000, 1, log_odds=-1)
    weights = np.random.default_rng(2).gamma(2, size=len(rows))
    small, plain, large = (
        train(rows.assign(w=weights * factor), weight="w", **options).model.predict(rows) for factor in (1e-6, 1, 3000)
    )
    np.testing.assert_allclose(small, plain, atol=1e-4)
    np.testing.assert_allclose(large, plain, atol=1e-4)


def test_equal_weights_are_the_same_as_none(train):
    rows = click_log(3000, 1, log_odds=-1)
    weighted = train(rows.assign(w=250), weight="w").model.predict(rows)
    np.testing.assert_allclose(weighted, train(rows).model.predict(rows), atol=1e-5)


@pytest.mark.parametrize("model", ["lr", "deepfm"])
def test_counts_as_weights_give_the_rates_of_the_repeated_rows(train, model):
    rows = click_log(100_000, 1, log_odds=-3)
    counts = rows.groupby(["item_id", "click"]).size().rename("w").reset_index()
    rates = rows.groupby("item_id").click.mean()
    scores = train(counts, weight="w", model=model).model.predict(rates.reset_index())
    assert np.average(scores, weights=rows.groupby("item_id").size()) == pytest.approx(rows.click.mean(), rel=0.1)
    assert np.corrcoef(scores, rates)[0, 1] > 0.98


def test_weights_that_are_all_zero_are_refused(train):
    with pytest.raises(rayps.InputError, match="column 'w' gives every row a weight of 0"):
        train(click_log(300, 1, log_odds=0).assign(w=0.0), weight="w")


def test_one_row_with_weight_among_very_many_is_enough(train):
    rows = click_log(150_000, 1, log_odds=0).assign(w=0.0)
    rows.loc[77_777, "w"] = 1
    assert train(rows, weight="w", model="lr", passes=1).rows == len(rows)


def test_test_rows_that_have_no_weight_are_named(train, capsys):
    rows = click_log(300, 1, log_odds=0).assign(w=1.0)
    model = train(rows, test=rows.assign(w=0.0), weight="w", passes=1).model
    assert "Column 'w' gives every row of the test data a weight of 0" in capsys.readouterr().err
    with pytest.raises(rayps.InputError, match="column 'w' gives every row a weight of 0"):
        model.evaluate(rows.assign(w=0.0))


@pytest.mark.parametrize("model", ["lr", "fm", "dnn", "deepfm"])
def test_the_bias_starts_at_the_weighted_log_odds(train, model):
    rows = click_log(5000, 1, log_odds=-1)
    rows["w"] = np.where(rows.click, 1, 30)
    saved = Path(train(rows, weight="w", model=model, passes=1).out, "resolved.conf")
    job = text_format.Parse(saved.read_text(), JobProto())
    (logit,) = (layer for layer in job.neuralnet.layer if layer.name == "logit")
    positive = rows.click.sum()
    assert logit.param[0].init.value == pytest.approx(math.log(positive / (30 * (len(rows) - positive))), abs=0.01)


@pytest.mark.parametrize(("model", "rows"), [("deepfm", 5000), ("dnn", 5000), ("lr", 20_000), ("fm", 20_000)])
def test_one_pass_over_rare_clicks_is_calibrated(train, model, rows):
    past = click_log(rows, 1)
    scores = train(past, passes=1, model=model).model.predict(past)
    assert scores.mean() == pytest.approx(past.click.mean(), rel=0.25)
