"""What a job gets where it is silent, and that it learns with that."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, linear_model, metrics

import rayps
from rayps.jobs.config import builder, defaults, scaling
from rayps.jobs.config.builder import JobBuilder
from rayps.jobs.options import parse_options
from rayps.jobs.saves import job_in
from rayps.protos.job_pb2 import JobProto
from rayps.protos.reading import job_text
from rayps.tables.saved import read_manifest


def resolved(clicks, **settings):
    return JobBuilder(None, parse_options({"train": clicks["train"], **settings})).resolve().job


def for_rows(rows, **fields):
    job = JobProto(**fields)
    defaults.fill_reading(job, rows)
    job.updater.CopyFrom(defaults.dense_rule(job, rows))
    job.sparse_table.add(updater=defaults.sparse_rule(job, rows))
    defaults.fill_schedule(job, rows)
    scaling.fill_windows(job, rows)
    return job


def test_small_data_stops_early(clicks):
    job = resolved(clicks)
    assert (job.input.holdout, job.refit) == (0.2, True)
    assert job.input.passes > job.patience > 0


@pytest.mark.parametrize(
    "settings", [{"passes": 1}, {"passes": 7}, {"mode": "owlqn"}, {"set": "train_steps=5"}, {"set": "input.holdout=0"}]
)
def test_a_given_length_holds_nothing_out(clicks, settings):
    job = resolved(clicks, **settings)
    assert (job.input.holdout, job.refit) == (0, False)


def test_the_rules_do_not_depend_on_a_given_length(clicks):
    """Else a run that is resumed for more passes would differ from an unbroken one."""
    one, seven = resolved(clicks, passes=1), resolved(clicks, passes=7)
    one.input.passes = 7
    assert one == seven


def test_a_rate_schedule_keeps_the_best_model_instead_of_a_refit(clicks):
    job = resolved(clicks, set={"updater.learning_rate.schedule": "poly"})
    assert job.input.holdout
    assert not job.refit


def test_large_data_gets_one_plain_pass():
    job = for_rows(1_000_000, model="dnn")
    assert (job.input.passes, job.input.holdout, job.input.batch, job.window) == (1, 0, 512, 30)
    assert job.sparse_table[0].updater.rule == "rowwise_adagrad"
    assert not any(rule.l2 or rule.average_window for rule in (job.updater, job.sparse_table[0].updater))


def test_windows_are_shortened_only_where_the_job_is_silent():
    silent, given = for_rows(30_000), for_rows(30_000, window=16, geo_steps=32)
    assert 1 <= silent.window < silent.geo_steps < 16
    assert (given.window, given.geo_steps) == (16, 32)


@pytest.mark.parametrize(
    ("threads", "free_cpus", "trainers"),
    [
        (20, [2], 2),
        (12, [2], 12),
        (20, [2, 2], 4),
        (20, [1], 1),
        (20, None, 20),
        (3, [], 3),
        (3, [4, 4], 6),
        (4, [4, 1], 4),
    ],
)
def test_thread_num_is_lowered_only_where_it_could_not_be_placed(threads, free_cpus, trainers):
    job = JobProto(trainer={"thread_num": threads})
    notices = defaults.fill_trainers(job, 1000, free_cpus)
    assert (job.trainers, bool(notices)) == (trainers, trainers < threads)


@pytest.mark.parametrize(
    ("mode", "rows", "free_cpus", "trainers"),
    [
        ("downpour", 10**7, [3, 4], 7),
        ("downpour", 250_000, [3, 4], 2),
        ("downpour", 10**9, [64] * 100, 4096),
        ("downpour", 10**7, [], 1),
        ("downpour", 10**7, None, 1),
        ("hogwild", 10**7, [3, 4, 2], 4),
    ],
)
def test_default_trainers_follow_the_free_cpus_that_the_mode_can_use(mode, rows, free_cpus, trainers):
    job = JobProto(mode=mode)
    defaults.fill_trainers(job, rows, free_cpus)
    assert job.trainers == trainers


@pytest.mark.parametrize(("options", "kept"), [({}, False), ({"trainers": 1}, True), ({"mode": "sync"}, True)])
def test_a_resumed_run_chooses_its_trainers_again_unless_they_were_named_or_matter(clicks, tmp_path, options, kept):
    rayps.train(train=clicks["train"], model="lr", passes=1, local=True, out=tmp_path, **options)
    saved = job_in(read_manifest(str(tmp_path / "model")), "")
    assert JobBuilder(None, {"resume": True}, saved).job.HasField("trainers") == kept


def test_the_job_that_runs_is_the_one_that_was_checked_last(clicks, tmp_path, monkeypatch):
    checked = []
    monkeypatch.setattr(builder, "check_job", lambda job, inputs: checked.append(copy.deepcopy(job)))
    rayps.train(train=clicks["train"], model="lr", passes=1, local=True, out=tmp_path)
    assert checked[-1].trainers == 1
    assert job_text(checked[-1]) == job_text(job_in(read_manifest(str(tmp_path / "model")), ""))


def test_a_last_batch_of_one_row_hardly_moves_the_model(clicks, tmp_path):
    lines = Path(clicks["train"]).read_text().splitlines(keepends=True)
    scores = []
    for rows in (3840, 3841):
        (path := tmp_path / f"{rows}.tsv").write_text("".join(lines[:rows]))
        result = rayps.train(train=path, passes=1, local=True, out=tmp_path / str(rows), set="input.shuffle=false")
        scores.append(result.model.predict(clicks["test"]))
    assert 0 < abs(scores[0] - scores[1]).mean() < 0.005


@pytest.mark.parametrize("model", ["lr", "fm", "dnn", "wide_deep", "deepfm", "dcn"])
def test_every_preset_comes_near_logistic_regression(model, tmp_path):
    numbers, labels = datasets.make_classification(1500, 8, n_clusters_per_class=1, flip_y=0.2, random_state=0)
    frame = pd.DataFrame(numbers).add_prefix("x").assign(label=labels)
    linear = linear_model.LogisticRegression().fit(numbers[:700], labels[:700])
    reference = metrics.roc_auc_score(labels[700:], linear.decision_function(numbers[700:]))
    result = rayps.train(train=frame[:700], test=frame[700:], model=model, local=True, out=tmp_path)
    assert result.test["auc"] > reference - 0.025  # the data is linear, so buckets can only add noise


def test_a_regression_does_not_depend_on_its_labels_units(tmp_path):
    frame = datasets.load_diabetes(as_frame=True).frame
    errors = []
    for scale, shift in ((1, 0), (1e4, 1e7), (1e-6, 0)):
        own = frame.assign(target=frame.target * scale + shift)
        how = {"label": "target", "regression": True, "local": True, "out": tmp_path / str(scale)}
        predicted = rayps.train(train=own[:330], **how).model.predict(own[330:])
        errors.append(metrics.root_mean_squared_error(own.target[330:], predicted) / scale)
    features = frame.drop(columns="target")
    ridge = linear_model.RidgeCV().fit(features[:330], frame.target[:330]).predict(features[330:])
    np.testing.assert_allclose(errors, errors[0], rtol=0.01)
    assert errors[0] < 1.1 * metrics.root_mean_squared_error(frame.target[330:], ridge)


@pytest.mark.slow
def test_deepfm_reaches_the_reference_on_avazu(shared, tmp_path):
    files = {part: shared / "data" / "avazu" / f"{part}.csv.gz" for part in ("train", "test")}
    how = {"label": "click", "ignore": "id", "local": True}
    aucs = [rayps.train(**files, **how, seed=seed, out=tmp_path / str(seed)).test["auc"] for seed in range(3)]
    assert np.mean(aucs) >= 0.6973 - 0.003


def test_one_pass_over_criteo_is_roughly_calibrated_and_geo_sends_less(shared, tmp_path):
    files = {part: shared / "data" / "criteo" / f"{part}.tsv.gz" for part in ("train", "test")}
    how = {"passes": 1, "trainers": 2, "shards": 2, "transport": "rpc", "local": True}
    downpour, geo = (rayps.train(**files, **how, mode=mode, out=tmp_path / mode) for mode in ("downpour", "geo"))
    for result in (downpour, geo):
        assert result.rows == 33_346
        assert result.test["auc"] >= 0.76
        assert result.test["calibration"] == pytest.approx(1.04, abs=0.2)  # it moves with the last steps' order
    assert geo.wire_bytes < downpour.wire_bytes
