"""Resizing a Cluster changes nothing that its tables hold, whoever pushes meanwhile."""

import json
import multiprocessing

import numpy as np
import pytest
import torch

import rayps
from rayps.nets.torch import Embedding

KEYS = np.arange(3000)


def test_rows_state_counts_and_marks_all_move():
    def exercise(cluster, resize):
        adam = cluster.sparse_table("adam", 4, optimizer="adam", precision="float32")
        picky = cluster.sparse_table("picky", 4, admit_count=4)
        geo = cluster.geo_table("geo", 2, trainers=2)
        dense = cluster.dense_table("dense", np.ones(10_000))
        random = np.random.default_rng(0)
        seen = []
        for shards in 5, 1, 3, 2:
            grads = random.normal(size=(3000, 4))
            grads[:30] = np.nan
            adam.push(KEYS, grads)
            geo.push(KEYS[::shards], np.ones((len(KEYS[::shards]), 2)))
            dense.push(random.normal(size=10_000))
            picky.pull(KEYS)
            resize(shards)
            changed = sorted(geo.pull_geo_param(shards % 2)[0].tolist())
            seen.append((adam.pull(KEYS), adam.skipped_gradients, len(adam), len(picky), changed, dense.pull()))
        return seen

    with rayps.Cluster(2, local=True) as resized, rayps.Cluster(2, local=True) as plain:
        seen = exercise(resized, resized.resize)
        np.testing.assert_equal(seen, exercise(plain, lambda _: None))
        assert [each[3] for each in seen] == [0, 0, 0, 3000] and resized.shards == 2


def push_until(table, stop, pushes):
    while not stop.is_set():
        table.push(KEYS, np.ones((3000, 2)))
        with pushes.get_lock():
            pushes.value += 1


@pytest.mark.parametrize("where", ["local", pytest.param("ray", marks=pytest.mark.ray)])
def test_every_push_counts_once_while_other_processes_push(where, request):
    if where == "ray":
        request.getfixturevalue("ray_cluster")
    fork = multiprocessing.get_context("fork")
    stop, pushes = fork.Event(), fork.Value("i")
    with rayps.Cluster(2, local=where == "local") as cluster:
        table = cluster.sparse_table("t", 2, optimizer="sum", init=0.0)
        table.push(KEYS, np.zeros((3000, 2)))
        children = [fork.Process(target=push_until, args=(table, stop, pushes)) for _ in range(2)]
        for child in children:
            child.start()
        for shards in [4, 1, 3, 7, 2, 5] * 3 if where == "local" else [3, 1]:
            cluster.resize(shards=shards)
            assert (len(table), cluster.shards) == (3000, shards)
        stop.set()
        for child in children:
            child.join(60)
        assert [child.exitcode for child in children] == [0, 0]
        assert pushes.value > 2 and set(table.pull(KEYS).ravel()) == {pushes.value}


def test_a_save_after_a_resize_names_its_buckets_and_loads_anywhere(tmp_path):
    with rayps.Cluster(3, local=True) as cluster:
        table = cluster.sparse_table("t", 2)
        table.pull(KEYS)
        cluster.save(tmp_path / "before")
        cluster.resize(4)
        cluster.save(tmp_path / "after", base=tmp_path / "before")
        table.push(KEYS[:100], np.ones((100, 2)))
        cluster.save(tmp_path / "later", base=tmp_path / "after")
        rows = table.pull(KEYS)
        cluster.resize(2)
        cluster.load(tmp_path / "later")
        assert (table.pull(KEYS, create=False) == rows).all() and len(table) == 3000
    versions = [json.loads((tmp_path / name / "manifest.json").read_text())["version"] for name in ("before", "after")]
    assert versions == [1, 2]
    for shards in 1, 4, 7:
        with rayps.Cluster(shards, local=True) as cluster:
            cluster.load(tmp_path / "later")
            assert (cluster.table("t").pull(KEYS, create=False) == rows).all() and len(cluster.table("t")) == 3000


def test_a_resize_may_fall_between_a_forward_and_its_backward():
    with rayps.Cluster(2, local=True) as cluster:
        table = cluster.sparse_table("t", 2, optimizer="sgd", lr=1, init=0.0)
        rows = Embedding(table)(torch.arange(3000))
        cluster.resize(3)
        (rows * torch.arange(3000)[:, None]).sum().backward()
        assert len(table) == 3000 and (table.pull(KEYS)[:, 0] == -KEYS).all()
        with pytest.raises(rayps.InputError, match="shards must be a whole number from 1"):
            cluster.resize(0)


def test_a_budget_that_the_new_shards_cannot_share_leaves_the_tables_as_they_were():
    with rayps.Cluster(1, local=True) as cluster:
        table = cluster.sparse_table("t", 2, memory="1MB")
        rows = table.pull(KEYS)
        with pytest.raises(rayps.InputError, match="memory_bytes leaves a shard"):
            cluster.resize(8)
        assert cluster.shards == 1 and (table.pull(KEYS, create=False) == rows).all()


def test_a_resumed_run_may_have_fewer_trainers_than_its_saved_least(tmp_path, clicks):
    rayps.train(**clicks, trainers=3, min_trainers=2, passes=1, local=True, out=tmp_path / "run")
    assert rayps.train(resume=True, trainers=1, passes=2, local=True, out=tmp_path / "run").trainers == 1
