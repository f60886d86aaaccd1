"""The metric passes, through the example job."""

import io
from importlib.resources import files

import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

import rayps

from .paddle_kit import command

JOB = str(files("rayps.jobs") / "examples" / "two_tower.conf")


@pytest.fixture
def pairs(tmp_path):
    """Each of 200 users takes one of two items, out of 100."""
    rng = np.random.default_rng(0)
    for name, count in (("train.csv", 4000), ("test.csv", 500)):
        users = rng.integers(0, 200, count)
        table = np.column_stack([users, users % 50 * 2 + rng.integers(0, 2, count)])
        np.savetxt(tmp_path / name, table, "%d", ",", header="user,item", comments="")
    return {"train": tmp_path / "train.csv", "test": tmp_path / "test.csv", "local": True}


def test_recall_is_that_of_the_vectors_which_predict_prints(pairs, tmp_path, capsys):
    result = rayps.train(JOB, **pairs, out=tmp_path / "run", set="neuralnet.layer.loss.contrastiveloss_conf.topk=2")
    users, items = (
        np.loadtxt(io.StringIO(command(capsys, "predict", result.out, pairs["test"], "--layer", layer).out))
        for layer in ("user_vector", "item_vector")
    )
    ids = np.loadtxt(pairs["test"], delimiter=",", skiprows=1)[:, 1]
    _, firsts, own = np.unique(ids, return_index=True, return_inverse=True)
    order = np.argsort(-cosine_similarity(users, items[firsts]), axis=1)
    assert result.test["recall@2"] == pytest.approx((order[:, :2] == own[:, None]).any(1).mean(), abs=0.005)
    assert result.test["recall@2"] > 0.9 and users.shape == (500, 16)


def test_both_metric_passes_train_alike_and_only_one_ranks(pairs, tmp_path, capsys):
    results = []
    for name, ranks in (("PASS_METRIC_TRAIN", True), ("PASS_METRIC_TRAIN_WITH_NOERROR", False)):
        changes = {"trainer.pass_type": name, "disp_freq": 5}
        results.append(rayps.train(JOB, **pairs, out=tmp_path / name, passes=1, set=changes).test)
        lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Train @")]
        assert lines and all(("nearest_neighbour_error" in line and "recall@10" in line) == ranks for line in lines)
    assert results[0] == results[1]
