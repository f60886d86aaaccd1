"""Early stopping, through `rayps.train`."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rayps


def noisy(rows, seed=0):
    """`colour` tells something of the label. `token` tells nothing, and is rare enough to be memorised."""
    random = np.random.default_rng(seed)
    colour, token = random.integers(4, size=rows), random.integers(rows // 2, size=rows)
    label = random.random(rows) < 0.2 + 0.2 * colour
    return pd.DataFrame({"colour": [f"c{c}" for c in colour], "token": [f"t{t}" for t in token], "label": label})


FRAME, UNSEEN = noisy(1000), noisy(400, seed=1)
PLAIN = {"optimizer": "adagrad", "lr": 0.1, "model": "lr", "batch": 100}


def train(out, frame=FRAME, *, fields=None, **settings):
    return rayps.train(train=frame, label="label", out=out, set=fields or {}, **{"local": True, **settings})


def validations(out):
    events = map(json.loads, (Path(out) / "metrics.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == "validate"]


def test_it_stops_when_patience_runs_out_and_keeps_the_best_model(tmp_path):
    fields = {"input.holdout": 0.2, "patience": 2}
    result = train(tmp_path / "long", fields=fields, passes=50, **PLAIN)
    losses = [event["metrics"]["logloss"] for event in validations(result.out)]
    assert result.best_pass == 1 + np.argmin(losses) == result.passes - 2 == len(losses) - 2
    assert result.validation["logloss"] == min(losses)
    assert result.rows == result.passes * (len(FRAME) - result.validation["rows"])
    assert result.validation["rows"] == pytest.approx(200, abs=5)
    short = train(tmp_path / "short", fields=fields, passes=result.best_pass, **PLAIN)
    np.testing.assert_array_equal(result.model.predict(UNSEEN), short.model.predict(UNSEEN))
    assert not (tmp_path / "long" / "checkpoints").exists()


def test_held_out_rows_are_never_trained(tmp_path):
    frame = FRAME.assign(token=[f"t{row}" for row in range(len(FRAME))])
    result = train(tmp_path, frame, fields={"input.holdout": 0.3, "patience": 0}, passes=3, **PLAIN)
    assert result.passes == 3
    assert result.keys == 4 + len(frame) - result.validation["rows"]


@pytest.mark.parametrize("mode", ["hogwild", "downpour", "geo", "sync"])
def test_a_refit_is_a_fresh_run_on_all_the_rows(tmp_path, mode):
    fields = {"input.shuffle": False, "patience": 2, "geo_steps": 2}
    how = {**PLAIN, "mode": mode, "shards": 2, "trainers": 2 if mode == "sync" else 1}
    how |= {"model": "deepfm", "no_bias": True}  # only early stopping starts the bias from the labels
    result = train(tmp_path / "refit", fields=fields, **how)
    passes = result.passes - len(validations(result.out))
    losses = np.array([event["metrics"]["logloss"] for event in validations(result.out)])
    assert passes == math.ceil(0.8 * (1 + np.flatnonzero(losses <= 1.004 * losses.min())[-1]))
    saved = rayps.load(result.out).predict(UNSEEN)
    fresh = train(tmp_path / "fresh", fields=fields, passes=passes, **how).model.predict(UNSEEN)
    np.testing.assert_array_equal(saved, fresh)


@pytest.mark.parametrize("refit", [True, False])
def test_resuming_from_any_stage_gives_the_unbroken_run(tmp_path, refit):
    fields = {"refit": refit, "patience": 2, "checkpoint_freq": 5, "keep_checkpoints": 1000}
    whole = train(tmp_path / "whole", fields=fields, batch=100, lr=0.1)
    names = sorted(path.name for path in (tmp_path / "whole" / "checkpoints").glob("0*"))
    for kept in (2, len(names) - 3, len(names)):
        out = shutil.copytree(tmp_path / "whole", tmp_path / f"from-{kept}")
        for lost in ("model", *(f"checkpoints/{name}" for name in names[kept:])):
            shutil.rmtree(out / lost)
        resumed = train(out, resume=True)
        assert (resumed.rows, resumed.passes, resumed.validation) == (whole.rows, whole.passes, whole.validation)
        np.testing.assert_array_equal(resumed.model.predict(UNSEEN), whole.model.predict(UNSEEN))


def test_a_finished_run_resumes_to_nothing_and_other_data_is_a_warm_start(tmp_path):
    first = train(tmp_path, fields={"patience": 1}, **PLAIN)
    assert train(tmp_path, resume=True).rows == first.rows
    other = train(tmp_path, FRAME[:500].assign(token="new"), resume=True)
    assert other.keys == first.keys + 1


def test_validate_freq_can_stop_within_a_pass(tmp_path):
    fields = {"input.holdout": 0.2, "patience": 2, "validate_freq": 3}
    result = train(tmp_path, fields=fields, passes=50, **PLAIN | {"batch": 8, "lr": 1})
    losses = [event["metrics"]["logloss"] for event in validations(tmp_path)]
    assert result.rows < 800
    assert result.validation["logloss"] == min(losses) == losses[-3]


def test_train_steps_end_with_the_best_model(tmp_path):
    fields = {"input.holdout": 0.2, "patience": 0, "train_steps": 61}
    result = train(tmp_path / "steps", fields=fields, passes=50, **PLAIN)
    assert result.steps == validations(result.out)[-1]["step"] == 61
    short = train(tmp_path / "short", fields={"input.holdout": 0.2}, passes=result.best_pass, **PLAIN)
    np.testing.assert_array_equal(result.model.predict(UNSEEN), short.model.predict(UNSEEN))


@pytest.mark.parametrize("rows", [1, 2, 10])
def test_tiny_data_is_all_trained(tmp_path, rows):
    frame = pd.DataFrame({"colour": ["red", "blue"] * 5, "label": [1, 0] * 5})[:rows]
    result = train(tmp_path, frame)
    assert "validation" not in result.as_dict()
    assert list(result.model.predict(frame) > 0.5) == list(frame.label == 1)


def test_held_out_rows_of_one_class_choose_nothing(tmp_path, capsys):
    result = train(tmp_path, FRAME.assign(label=False), fields={"patience": 3}, **PLAIN)
    assert "cannot choose a model" in capsys.readouterr().err
    assert (result.passes, result.keys) == (1 + 3, 4 + FRAME.token.nunique())


def test_a_bad_row_is_counted_once_and_otherwise_leaves_no_folder(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(FRAME.to_csv(index=False) + "c1,t1,maybe\n")
    with pytest.raises(rayps.InputError, match="line 1002"):
        train(tmp_path / "run", path)
    assert train(tmp_path / "run", path, fields={"patience": 1}, skip_bad_rows=True, **PLAIN).skipped_rows == 1


@pytest.mark.slow
def test_on_ray(tmp_path, ray_cluster):
    how = {"local": False, "trainers": 2, "shards": 2, "transport": "rpc"}
    result = train(tmp_path, noisy(3000), test=UNSEEN, fields={"patience": 1}, **how, **PLAIN)
    assert result.passes > len(validations(tmp_path)) == result.best_pass + 1
    assert result.test["logloss"] < result.test["baseline_logloss"]
