"""What earlier releases saved must load, score the same and resume. `record.py` made the folder dcb7373."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rayps
from rayps.tables.saved import open_served

from .steps import KEYS, SPARSE_TABLES, command, resume_from, table_values, train_tables

RELEASE = Path(__file__).with_name("dcb7373")
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
CHECKPOINTS = EXPECTED["run"]["checkpoints"]

# Another processor rounds sums differently. A 16-bit weight may then be rounded to its other neighbour.
TOLERANCE = {"float16": 5e-4, "bfloat16": 4e-3}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))


def assert_scores(model, expected, tolerance=2e-6):
    np.testing.assert_allclose(model.predict("later.csv"), expected, atol=tolerance)


def assert_tables(cluster, expected):
    for name, values in table_values(cluster).items():
        np.testing.assert_allclose(values, expected[name], atol=TOLERANCE.get(name, 2e-6), err_msg=name)


def test_a_run_scores_the_same():
    model = rayps.load("run")
    assert_scores(model, EXPECTED["run"]["scores"])
    metrics = model.evaluate("later.csv")
    assert {name: metrics[name] for name in EXPECTED["run"]["metrics"]} == pytest.approx(
        EXPECTED["run"]["metrics"], abs=1e-4
    )
    printed = command("predict", "run", "later.csv").split()
    np.testing.assert_allclose(np.array(printed, float), EXPECTED["run"]["scores"], atol=2e-6)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_scores_the_same_and_resumes_to_the_same_model(name, tmp_path):
    assert_scores(rayps.load(f"run/checkpoints/{name}"), CHECKPOINTS[name]["scores"])
    resumed = resume_from(name, "run", "rows.csv", tmp_path / "resumed")
    assert resumed.rows == CHECKPOINTS[name]["resumed_rows"]
    assert_scores(resumed.model, CHECKPOINTS[name]["resumed_scores"], 1e-4)


def test_a_run_goes_on_with_new_data():
    later = rayps.train(train="later.csv", out="run", resume=True, local=True)
    assert_scores(later.model, EXPECTED["run"]["scores_after_new_data"], 1e-4)


def test_a_new_run_starts_from_its_weights():
    start = {"checkpoint_path": "run", "input.shuffle": False}
    settings = {"model": "deepfm", "dim": 2, "hidden": [4], "optimizer": "sgd", "lr": 0.1, "batch": 16, "passes": 1}
    warm = rayps.train(train="later.csv", set=start, local=True, out="warm", **settings)
    assert_scores(warm.model, EXPECTED["run"]["scores_after_warm_start"], 1e-4)


def test_an_export_and_its_delta_score_the_same():
    assert_scores(rayps.load("delta"), EXPECTED["delta"])
    model = rayps.load("export")
    assert_scores(model, EXPECTED["export"])
    shutil.rmtree("export")  # an update reads only the delta
    model.update("delta")
    assert_scores(model, EXPECTED["delta"])


def test_a_new_delta_builds_on_an_old_export():
    command("export", "run", "--out", "new-delta", "--base", "delta")
    model = rayps.load("delta")
    model.update("new-delta")
    assert_scores(model, EXPECTED["run"]["scores"])


@pytest.mark.parametrize(("save", "shards"), [("tables", 2), ("tables-increment", 2), ("tables-increment", 3)])
def test_tables_load_with_their_optimizer_state_and_admission_counts(save, shards):
    with rayps.Cluster(shards=shards, local=True) as cluster:
        cluster.load(save)
        assert_tables(cluster, EXPECTED[save]["saved"])
        train_tables(cluster, KEYS, seed=3)
        assert_tables(cluster, EXPECTED[save]["after_a_step"])
        changed, rows = cluster.table("geo").pull_geo_param(1)
        assert sorted(changed) == sorted(KEYS)
        np.testing.assert_array_equal(rows, cluster.table("geo").pull(changed))


def test_tables_are_served_without_shards():
    served = open_served("tables")
    served.update("tables-increment")
    expected = EXPECTED["tables-increment"]["saved"]
    for name in SPARSE_TABLES:
        np.testing.assert_array_equal(served.pull(name, KEYS), expected[name])
        assert served.size(name) == np.any(expected[name], axis=1).sum()
    np.testing.assert_array_equal(served.dense("dense")["dense"], expected["dense"])


def test_the_first_run_in_format_version_1_scores_the_same_and_resumes(tmp_path):
    first = Path(__file__).with_name("de9c46d")
    rows = first / "rows.csv"
    scores = np.loadtxt(first / "scores.txt")
    np.testing.assert_allclose(rayps.load(first / "run").predict(rows), scores, atol=1e-6)
    resumed = resume_from("000002-step-4", first / "run", rows, tmp_path / "resumed")
    assert resumed.rows == 60
    np.testing.assert_allclose(resumed.model.predict(rows), scores, atol=1e-5)
