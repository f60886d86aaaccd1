"""A setting given on top of a resolved or resumed job takes effect, is refused, or is said to do nothing."""

import pickle

import numpy as np
import pandas as pd
import pytest

import rayps
from rayps.jobs.cli import main

SCALES = {"x": 1, "y": -1e-5, "z": 1e9}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"click": rng.integers(0, 2, 300), "a": rng.choice([*"xyz"], 300), "b": rng.choice([*"uv"], 300)}
    )


@pytest.fixture
def train(frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *job, **settings: rayps.train(*job, **{"train": frame, "local": True, "passes": 1, **settings})


def test_a_resolved_job_follows_new_roles_and_shapes(train, frame):
    assert train(out="first").keys == 5
    assert train("first/resolved.conf", ignore="a").keys == 2
    assert train("first/resolved.conf", set="dim=3").model.predict(frame, layer="embedding").shape == (300, 2 * 3)


def test_a_resumed_run_keeps_its_columns_and_says_what_else_has_changed(train, capfd):
    train(out="run", label="click", batch=10)
    with pytest.raises(rayps.InputError, match=r"input\.ignore cannot change"):
        train(out="run", resume=True, ignore="a")
    train(out="run", resume=True, label="Click", batch=20, passes=2)
    assert "input.batch 20 (it was 10)" in capfd.readouterr().err


def test_another_frame_of_the_same_shape_is_new_data(train, frame):
    first = train(out="run").model.predict(frame)
    assert not np.array_equal(train(out="run", resume=True, train=frame[::-1]).model.predict(frame), first)


def test_an_updaters_type_replaces_a_presets_rule(train, frame):
    by_type, by_name = (train(set=f"updater.{field}").model.predict(frame) for field in ("type=kSGD", "rule=sgd"))
    assert by_type.tolist() == by_name.tolist() != train().model.predict(frame).tolist()


def test_a_setting_without_effect_draws_a_notice(train, capfd):
    train(model="lr", hidden=[4], set="updater.momentum=0.5")
    said = capfd.readouterr().err
    assert "--hidden has no effect" in said
    assert "momentum has no effect" in said


def test_skipping_every_row_is_an_error(train):
    with pytest.raises(rayps.InputError, match="all 300 rows are bad"):
        train(label="a", skip_bad_rows=True)


def test_a_model_pickles_and_predict_replaces_only_scores(train, frame, tmp_path):
    model = train(out="run").model
    assert pickle.loads(pickle.dumps(model)).predict(frame).tolist() == model.predict(frame).tolist()
    frame.to_csv("rows.csv", index=False)
    outs = ["scores", "scores", "run/model/manifest.json"]
    assert [main(["predict", "run", "rows.csv", "--out", out]) for out in outs] == [0, 0, 2]


def test_a_warm_start_keeps_the_scales_that_its_weights_were_learned_for(train, frame):
    numbers = frame.assign(x=np.arange(300.0))
    first = train(train=numbers, out="first")
    tripled = numbers.assign(x=3 * numbers.x)
    warm = train(train=tripled, lr=0, set={"checkpoint_path": "first", "updater.learning_rate.base_lr": 0})
    np.testing.assert_allclose(warm.model.predict(tripled), first.model.predict(tripled), atol=1e-6)


def test_a_geo_table_yields_to_a_flag_but_not_to_its_files_mode(train, tmp_path):
    (job := tmp_path / "job.conf").write_text('mode: sync sparse_table { name: "embedding" geo_trainers: 1 }')
    with pytest.raises(rayps.InputError, match="geo_trainers and mode sync disagree"):
        train(job)
    assert train(job, mode="downpour").rows == 300


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_a_frame_and_its_text_fall_in_the_same_buckets(train, kind):
    rng = np.random.default_rng(0)
    levels = rng.integers(8, size=2000)
    numbers = {name: (np.log(levels + 2.0) * scale).astype(kind) for name, scale in SCALES.items()}
    frame = pd.DataFrame(numbers).assign(click=rng.random(2000) < np.where(levels % 2, 0.9, 0.1))
    frame.to_csv("frame.csv", index=False)
    model = train(train=frame, model="lr", dense="x,y,z").model
    np.testing.assert_allclose(model.predict("frame.csv"), model.predict(frame), atol=1e-5)
