"""Jobs with several labels, against scikit-learn and arithmetic."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import rayps
from rayps.jobs.cli import main


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.fixture(scope="module")
def log():
    """`buy` happens only after `click`. `chance` holds the true probabilities."""
    rng = np.random.default_rng(0)
    rows = 12_000
    shop, item = rng.integers(20, size=(2, rows))
    price = rng.normal(size=rows)
    chance = np.stack([sigmoid(rng.normal(size=20)[shop]), sigmoid(rng.normal(size=20)[item] - price)], 1).cumprod(1)
    click = rng.random(rows) < chance[:, 0]
    buy = click & (rng.random(rows) < chance[:, 1] / chance[:, 0])
    watch = 300 + 40 * price + 10 * rng.normal(size=rows)
    columns = {"shop_id": shop, "buy": 1.0 * buy, "item_id": item, "price": price, "click": 1.0 * click, "watch": watch}
    frame = pd.DataFrame(columns)
    return frame[:9000], frame[9000:], chance[9000:]


@pytest.fixture
def train(tmp_path_factory):
    return lambda **options: rayps.train(
        **{"local": True, "passes": 4, "out": tmp_path_factory.mktemp("run")} | options
    )


def test_each_label_has_its_own_scores_and_metrics(log, train):
    rows, test, chance = log
    test = test.assign(watch=test.watch.where(test.click == 1), w=1 + test.shop_id % 3)
    result = train(
        train=rows.assign(w=1), test=test, label=["click", "watch", "buy"], task={"watch": "regression"}, weight="w"
    )
    scores = result.model.predict(test.drop(columns=["click", "buy", "watch"]))
    found = result.test["labels"]
    assert scores.shape == (len(test), 3) and list(found) == ["click", "watch", "buy"]
    assert result.model.predict(test[:0]).shape == (0, 3)
    for label, column, best in (("click", 0, chance[:, 0]), ("buy", 2, chance[:, 1])):
        given = {"y_true": test[label], "sample_weight": test.w}
        assert found[label]["auc"] == pytest.approx(metrics.roc_auc_score(y_score=scores[:, column], **given))
        assert found[label]["logloss"] == pytest.approx(
            metrics.log_loss(test[label], scores[:, column], sample_weight=test.w), 1e-4
        )
        assert found[label]["auc"] > metrics.roc_auc_score(y_score=best, **given) - 0.02
    seen = test[test.click == 1]
    rmse = metrics.root_mean_squared_error(seen.watch, scores[test.click == 1, 1], sample_weight=seen.w)
    assert (found["watch"]["rows"], found["watch"]["rmse"]) == (len(seen), pytest.approx(rmse, 1e-4))
    assert rmse < 12
    assert result.model.evaluate(test)["labels"]["buy"] == pytest.approx(found["buy"])
    assert "buy: rows 3,000, auc" in repr(result) and "Test of buy" in result._repr_html_()


@pytest.mark.parametrize(("model", "column"), [("mmoe", "given a click"), ("esmm", "of all rows")])
def test_a_label_that_only_clicked_rows_have(model, column, log, train):
    rows, test, chance = log
    rows = rows.assign(buy=rows.buy.where(rows.click == 1))
    scores = train(train=rows, label="click,buy", ignore="watch", model=model).model.predict(test)
    wanted = chance[:, 1] if column == "of all rows" else chance[:, 1] / chance[:, 0]
    assert abs(scores[:, 1] - wanted).mean() < 0.05
    assert model == "mmoe" or (scores[:, 1] <= scores[:, 0]).all()


def test_esmm_names_labels_in_the_wrong_order(log, train, caplog):
    train(train=log[0], label="buy,click", ignore="watch", model="esmm", passes=1)
    assert "esmm takes 'click' to imply 'buy'" in caplog.text


def test_the_command_line_reads_missing_labels_as_a_frame_does(log, train, tmp_path, capsys):
    rows = log[0][:2000].round(3)
    rows = rows.assign(buy=rows.buy.where(rows.shop_id > 5))
    expected = train(train=rows, label="click,buy,watch", task="watch=regression").model.predict(rows)
    for missing in ("", "NaN"):
        path = str(tmp_path / f"rows{missing}.csv")
        rows.to_csv(path, index=False, na_rep=missing)
        out = str(tmp_path / f"run{missing}")
        labels = ["--label", "click,buy,watch", "--task", "watch=regression"]
        assert (
            main(
                ["train", "--train", path, "--test", path, *labels, "--passes", "4", "--local", "--out", out, "--json"]
            )
            == 0
        )
        assert json.loads(capsys.readouterr().out)["test"]["labels"]["buy"]["rows"] == rows.buy.count()
        assert main(["export", out, "--out", f"{out}-export"]) == 0
        capsys.readouterr()
        assert main(["predict", f"{out}-export", path]) == 0
        np.testing.assert_allclose(np.loadtxt(capsys.readouterr().out.splitlines()), expected, atol=0.03, rtol=0.01)


def test_early_stopping_and_a_warm_start_keep_every_label(log, train):
    rows, test, _ = log
    first = train(train=rows[:3000], label="click,watch", task="watch=regression", ignore="buy", passes=None)
    assert list(first.validation["labels"]) == ["click", "watch"]
    later = train(train=test.assign(watch=test.watch + 500, city=1), warm_start=first.out, lr=0, passes=1)
    np.testing.assert_allclose(later.model.predict(test.assign(city=1)), first.model.predict(test), rtol=1e-4)
    with pytest.raises(rayps.InputError, match="keeps the labels"):
        train(train=test, warm_start=first.out, label="click,buy", task="buy=binary")


def test_a_comma_in_a_columns_own_name_makes_one_label(log, train):
    rows = log[0][:500].rename(columns={"click": "click,buy"})
    assert train(train=rows, label="click,buy").model.predict(rows).shape == (500,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "click,buy", "model": "deepfm"}, "use --model mmoe or esmm"),
        ({"label": "click", "model": "esmm"}, "two labels or more"),
        ({"label": "click,CLICK"}, "names a column twice"),
        ({"label": "click,bye"}, "did you mean 'buy'"),
        ({"label": "click,buy", "task": "watch=regression"}, "not a label"),
        ({"label": "click,watch", "task": "watch=number"}, "watch=regression"),
        ({"label": "click,watch"}, "'watch'.*--task COL=regression"),
        ({"label": "click,buy", "mode": "owlqn"}, "several labels"),
    ],
)
def test_a_refusal_names_the_remedy(options, message, log, train):
    with pytest.raises(rayps.InputError, match=message):
        train(train=log[0][:500], **options)


@pytest.mark.ray
@pytest.mark.slow
def test_several_labels_train_and_test_on_ray(ray_cluster, log, train):
    result = train(train=log[0], test=log[1], label="click,buy", ignore="watch", model="esmm", local=None, trainers=2)
    assert result.test["labels"]["buy"]["auc"] > 0.7
