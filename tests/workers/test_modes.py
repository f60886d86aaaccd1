from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import rayps

WAYS = {
    "hogwild": {"mode": "hogwild"},
    "downpour": {},
    "downpour by calls": {"transport": "rpc", "set": ["window=3"]},
    "dense on the shard": {"set": ["dense_on_shard=true"]},
    "geo": {"mode": "geo", "set": ["geo_steps=3"]},
    "sync": {"mode": "sync"},
    "stale sync": {"mode": "sync", "staleness": 2},
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def train(**settings):
    return rayps.train(**{"local": True, "passes": 1, **settings})


@every_way
def test_three_trainers_with_ten_one_and_no_batches_train_eleven(way, counted_job, saved_rows):
    result = train(**counted_job(80, 8, 0), trainers=3, batch=8, **way)
    assert result.rows == 88
    assert saved_rows(result.out)["value"][:, 0].tolist() == [1] * 88


@every_way
def test_each_row_is_trained_once_a_pass_across_pauses(way, counted_job, saved_rows):
    job = counted_job(2500, 0, 777, 1, extra="checkpoint_freq: 11")
    result = train(**job, trainers=2, shards=3, batch=37, passes=2, **way)
    shows, clicks = saved_rows(result.out)["value"][:, :2].T
    assert (result.rows, result.keys) == (2 * 3278, 3278)
    assert shows.tolist() == [2] * 3278
    assert clicks.sum() == 2 * 1639


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "momentum"])
def test_sync_equals_one_trainer_with_the_joined_batch(optimizer, clicks, tmp_path, saved_rows):
    same = {"train": clicks["train"], "optimizer": optimizer, "lr": 0.02}
    alone = saved_rows(train(**same, trainers=1, batch=64, out=tmp_path / "alone").out)
    joint = saved_rows(train(**same, mode="sync", trainers=2, shards=3, batch=32, out=tmp_path / "joint").out)
    assert np.array_equal(alone["key"], joint["key"])
    assert np.abs(alone["value"]).max() > 0.011  # past the initial range
    for name in "value", "dense value":
        np.testing.assert_allclose(joint[name], alone[name], atol=2e-4)


@pytest.mark.parametrize("way", [{"mode": "hogwild"}, {}, {"mode": "sync", "trainers": 2}, {"mode": "geo"}])
def test_a_run_repeats_bit_for_bit_on_any_number_of_shards(way, clicks, tmp_path, saved_rows):
    one, five, other_seed = (
        saved_rows(train(train=clicks["train"], shards=shards, seed=seed, out=tmp_path / f"{shards}-{seed}", **way).out)
        for shards, seed in ((1, 0), (5, 0), (1, 1))
    )
    assert all(np.array_equal(one[name], five[name]) for name in one)
    assert not np.array_equal(one["value"], other_seed["value"])


def test_logistic_regression_follows_the_arithmetic(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.random((50, 6)).round(2) * (rng.random((50, 6)) < 0.7), rng.integers(0, 2, 50)
    lines = (
        f"{label} " + " ".join(f"{j + 1}:{v}" for j, v in enumerate(row) if v) for row, label in zip(x, y, strict=True)
    )
    (data := tmp_path / "rows.libsvm").write_text("\n".join(lines))
    w, b = np.zeros(6), np.log((y.sum() + 1) / (50 - y.sum() + 1))
    for start in [*range(0, 50, 8)] * 2:
        rows, labels = x[start : start + 8], y[start : start + 8]
        error = (1 / (1 + np.exp(-rows @ w - b)) - labels) / len(rows)
        w, b = w - 0.5 * rows.T @ error, b - 0.5 * error.sum()
    how = {"model": "lr", "optimizer": "sgd", "lr": 0.5, "batch": 8, "passes": 2, "set": "input.shuffle=false"}
    result = train(train=data, out=tmp_path / "run", **how)
    np.testing.assert_allclose(result.model.predict(data), 1 / (1 + np.exp(-x @ w - b)), atol=1e-6)


def test_metrics_are_over_all_the_trainers_rows(clicks, tmp_path):
    lines = sorted(Path(clicks["test"]).read_text().splitlines(True))  # by label, so that most chunks hold one class
    (test := tmp_path / "sorted.tsv").write_text("".join(lines))
    result = train(train=clicks["train"], test=test, trainers=3, out=tmp_path / "run")
    labels, scores = [int(line[0]) for line in lines], result.model.predict(test)
    assert result.test["rows"] == 1000
    assert result.test["auc"] == pytest.approx(roc_auc_score(labels, scores), abs=1e-6)
    assert result.test["logloss"] == pytest.approx(log_loss(labels, scores), abs=1e-5)


def test_one_class_makes_the_auc_undefined(clicks, tmp_path):
    (test := tmp_path / "misses.tsv").write_text(
        "".join(line for line in Path(clicks["test"]).read_text().splitlines(True) if line[0] == "0")
    )
    assert train(train=clicks["train"], test=test, out=tmp_path / "run").test["auc"] is None


def test_testing_changes_nothing(clicks, tmp_path, saved_rows):
    (unseen := tmp_path / "unseen.tsv").write_text(Path(clicks["test"]).read_text().replace("a", "0"))
    plain = train(train=clicks["train"], out=tmp_path / "plain")
    tested = train(train=clicks["train"], test=unseen, set="test_freq=9", out=tmp_path / "tested")
    before, after = saved_rows(plain.out), saved_rows(tested.out)
    assert all(np.array_equal(before[name], after[name]) for name in before)


def test_four_shards_with_one_key_train_save_and_load(tmp_path):
    (data := tmp_path / "one.libsvm").write_text("1 7:1\n1 7:1\n0 7:1\n" * 40)
    result = train(train=data, model="lr", shards=4, optimizer="sgd", lr=1, batch=120, passes=60, out=tmp_path / "run")
    assert result.keys == 1
    assert result.model.predict(data)[0] == pytest.approx(2 / 3, abs=1e-3)


def test_a_diverging_rate_is_an_error_and_the_last_checkpoint_stays_finite(clicks, tmp_path, saved_rows):
    with pytest.raises(rayps.JobError, match="diverged"):
        train(train=clicks["train"], optimizer="sgd", lr=1e30, set="checkpoint_freq=1", out=tmp_path)
    assert all(np.isfinite(column).all() for column in saved_rows(max(tmp_path.glob("checkpoints/*"))).values())


@pytest.mark.slow
@pytest.mark.parametrize("way", ["hogwild", "downpour by calls", "geo", "sync", "stale sync"])
def test_on_criteo_every_mode_is_near_one_trainer(way, shared, tmp_path):
    data = {name: shared / f"data/criteo/{name}.tsv.gz" for name in ("train", "test")}
    alone = train(**data, model="deepfm", out=tmp_path / "alone").test["auc"]
    way = {name: value for name, value in WAYS[way].items() if name != "set"}
    shared_out = train(**data, model="deepfm", trainers=2, shards=2, out=tmp_path / "two", **way).test["auc"]
    assert shared_out >= 0.755
    assert abs(shared_out - alone) < 0.01


def test_geo_sends_fewer_bytes_than_downpour(clicks, tmp_path):
    same = {"train": clicks["train"], "trainers": 2, "transport": "rpc", "batch": 16}
    sent = {mode: train(**same, mode=mode, out=tmp_path / mode).wire_bytes for mode in ("geo", "downpour")}
    assert 0 < sent["geo"] < sent["downpour"]


@pytest.mark.parametrize("setting", ["seed=0", "sparse_table.0.updater.l2=0.01", "sparse_table.0.admit_count=2"])
def test_making_several_steps_rows_at_once_changes_nothing(setting, clicks, tmp_path, saved_rows, monkeypatch):
    how = {"train": clicks["test"], "batch": 30, "shards": 2, "set": setting}
    together = saved_rows(train(**how, out=tmp_path / "together").out)
    monkeypatch.setattr("rayps.workers.sync.mapped._MOST_STEPS_AHEAD", 1)
    singly = saved_rows(train(**how, out=tmp_path / "singly").out)
    assert all(np.array_equal(together[name], singly[name]) for name in singly)


def test_hogwild_in_groups_trains_a_dense_net_and_refuses_sparse_tables(clicks, tmp_path):
    job = tmp_path / "job.conf"
    job.write_text('trainer { class_name: "MultiTrainer" } cluster { nworker_groups: 2 nworkers_per_group: 2 }')
    x = np.random.default_rng(0).normal(size=2000)
    rows = pa.table({"x": x, "y": x > 0})
    how = {"model": "lr", "passes": 2, "batch": 20, "local": True}
    dense = {"train": rows, "test": rows, "label": "y", "dense": "x", "set": "input.bucket_numbers=false"}
    result = rayps.train(job, **dense, **how, out=tmp_path / "dense")
    assert result.rows == 4000 and result.test["auc"] > 0.99
    with pytest.raises(rayps.InputError, match=r"needs cluster\.nworkers_per_group 1"):
        rayps.train(job, **clicks, **how, out=tmp_path / "sparse")
