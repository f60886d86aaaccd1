"""Extrapolated rows, against the arithmetic of what all the trainers' pushes would do."""

from pathlib import Path

import numpy as np
import pytest

import rayps
from rayps.jobs.synthetic import write_clicks
from rayps.protos.table_pb2 import SparseTableProto
from rayps.tables.optim.config import updater_for
from rayps.tables.optim.schedules import Timestep
from rayps.tables.storage.dedup import request_ids
from rayps.tables.storage.sparse import SparsePartition
from rayps.workers.sync.hot_rows import HotRows, ScaledRule

TRAINERS = 9
KEYS = np.arange(1, 5, dtype=np.uint64)


@pytest.mark.parametrize("rule", ["sgd", "rowwise_adagrad"])
def test_hot_rows_move_as_if_every_trainer_had_pushed_the_same(rule):
    table = SparseTableProto(name="t", dim=3, updater=updater_for(rule, 0.5), init={"type": "kConstant", "value": 1})
    shard = SparsePartition(None, table)
    shard.push(KEYS[:3], np.full((3, 3), 2, np.float32), next(request_ids()))
    pulled = shard.pull(KEYS, create=False)
    values = pulled.copy()
    places = np.array([0, 2, 3])  # the last has no row
    hot = HotRows(ScaledRule(table, TRAINERS), KEYS, values, places, shard.pull_whole(KEYS[places]))

    steps = np.random.default_rng(0).normal(size=(5, 4, 3)).astype(np.float32)
    wanted = pulled.copy()
    squares = np.full((4, 1), 4.0)
    for grads, summed in zip(steps, steps.cumsum(axis=0), strict=True):
        hot.follow(summed, Timestep())
        squares += TRAINERS * np.square(grads).mean(axis=1, keepdims=True)
        wanted[[0, 2]] -= (0.5 * TRAINERS * grads / (1 if rule == "sgd" else np.sqrt(squares)))[[0, 2]]
        assert values == pytest.approx(wanted, abs=1e-4)
    assert np.array_equal(shard.pull(KEYS, create=False), pulled)


def test_a_window_makes_up_for_half_of_the_last_ones_pushes_to_the_rows_that_were_hot_in_both():
    table = SparseTableProto(name="t", dim=1, updater=updater_for("sgd", 1), init={"type": "kConstant", "value": 1})
    shard = SparsePartition(None, table)

    def window(keys):
        values = shard.pull(keys, create=True)
        return values, HotRows(ScaledRule(table, TRAINERS), keys, values, np.arange(3), shard.pull_whole(keys))

    _, last = window(KEYS[:3])
    last.follow(np.array([[2], [4], [6]], np.float32), Timestep())
    values, hot = window(KEYS[:0:-1].copy())
    hot.catch_up(last, Timestep())
    assert values.ravel().tolist() == [1, 1 - TRAINERS * 3, 1 - TRAINERS * 2]


@pytest.mark.parametrize("table", ["counters: true", "counters: true wire_precision: BFLOAT16 precision: FLOAT16"])
def test_extrapolating_changes_no_push(tmp_path, saved_rows, table):
    (data := tmp_path / "hot.libsvm").write_text("".join(f"{row % 2} 1:1 {2 + row % 3}:1\n" for row in range(6000)))
    (job := tmp_path / "job.conf").write_text(f'model: "lr" window: 8 sparse_table {{ name: "embedding" {table} }}')
    result = rayps.train(job, train=data, passes=1, batch=50, trainers=3, shards=2, transport="rpc", local=True)
    assert sorted(saved_rows(result.out)["value"][:, 0]) == [2000, 2000, 2000, 6000]


@pytest.mark.slow
def test_eight_simulated_nodes_learn_what_one_trainer_does(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    from benchmarks.nodes import Machines, simulate

    job = {"train": tmp_path / "train.tsv", "test": tmp_path / "test.tsv", "model": "dnn", "passes": 1, "batch": 64}
    write_clicks(job["train"], 250_000, seed=0, vocabulary=8)
    write_clicks(job["test"], 30_000, seed=1, vocabulary=8)
    one = simulate(Machines(), **job)[1]["test"]
    many = simulate(Machines(8), **job)[1]
    plain = simulate(Machines(8), **job, set={"hot_key_count": 0, "window": 16})[1]["test"]
    assert (many["rows"], len(many["keys_by_shard"])) == (250_000, 8)
    assert many["test"]["auc"] > one["auc"] - 0.003
    assert many["test"]["calibration"] == pytest.approx(1, abs=0.03)
    assert plain["logloss"] > many["test"]["logloss"] + 0.003  # so the simulation is stale enough to tell
