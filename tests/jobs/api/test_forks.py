"""A Cluster's tables in forked children."""

import copy
import multiprocessing
import pickle
import secrets
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
from numba.core.compiler_lock import global_compiler_lock
from torch.utils.data import DataLoader

import rayps
from rayps.nets.torch import Embedding, EmbeddingBag

FORK = multiprocessing.get_context("fork")
PATIENCE_S = 120
KEYS = np.arange(20)
ONES = np.ones((20, 1))


@pytest.fixture(scope="module")
def _on_ray():
    """Clusters that are kept from test to test, so each test names its own tables."""
    clusters = {}
    yield clusters
    for cluster in clusters.values():
        cluster.destroy()


@pytest.fixture(params=["local", *(pytest.param(way, marks=pytest.mark.ray) for way in ("mapped", "named rpc"))])
def cluster(request, _on_ray):
    if request.param == "local":
        with rayps.Cluster(2, local=True) as cluster:
            yield cluster
        return
    request.getfixturevalue("ray_cluster")
    if request.param not in _on_ray:
        named = {"name": secrets.token_hex(4), "transport": "rpc"} if request.param == "named rpc" else {}
        _on_ray[request.param] = rayps.Cluster(2, **named)
    yield _on_ray[request.param]


def counter(cluster, name):
    return cluster.sparse_table(name, dim=1, optimizer="sum", init=0.0)


def in_children(work, count=1, meanwhile=lambda: None):
    children = [FORK.Process(target=work) for _ in range(count)]
    for child in children:
        child.start()
    meanwhile()
    for child in children:
        child.join(PATIENCE_S)
        child.kill()
    assert [child.exitcode for child in children] == [0] * count


def test_every_push_of_children_and_grandchildren_counts(cluster):
    sparse = counter(cluster, "sparse")
    dense = cluster.dense_table("dense", np.zeros(5000), optimizer="sum")
    geo = cluster.geo_table("geo", dim=1, trainers=1, init=0.0)

    def push():
        for _ in range(10):
            sparse.push(KEYS, ONES)
            dense.push(np.ones(5000))
            geo.push_sparse(KEYS, ONES)

    push()
    in_children(lambda: in_children(push, meanwhile=push), 2, meanwhile=push)
    assert set(sparse.pull(KEYS).ravel()) == set(dense.pull()) == {60}
    in_children(lambda: np.testing.assert_array_equal(geo.pull_geo_param(0)[1], 60 * ONES))


def test_a_child_inherits_no_lock_and_no_prefetch(cluster):
    table = counter(cluster, "held")
    table.prefetch(KEYS)
    copy.deepcopy(table).push(KEYS, ONES)
    held = threading.Event()
    forked = threading.Event()

    def hold():
        table._client.run(lambda _: (held.set(), forked.wait()))

    threading.Thread(target=hold).start()
    held.wait()
    in_children(lambda: np.testing.assert_array_equal(table.pull(KEYS), ONES), meanwhile=forked.set)


def test_a_child_can_load_kernels_though_a_thread_of_its_parent_was_loading_one():
    held = threading.Event()
    forked = threading.Event()

    def load():
        with global_compiler_lock:
            held.set()
            forked.wait(0.5)  # in vain, if the fork waits for this

    with rayps.Cluster(local=True):
        threading.Thread(target=load).start()
        held.wait()
        in_children(global_compiler_lock.acquire, meanwhile=forked.set)


def test_a_data_loaders_workers_train_and_read_the_layers(cluster):
    table = counter(cluster, "loaded")
    embedding = Embedding(table)
    bag = EmbeddingBag(table, mode="sum")
    embedding(KEYS).sum().backward()

    def collate(ids):
        embedding.prefetch(ids)
        (embedding(ids).sum() + bag([ids]).sum()).backward()
        return torch.from_numpy(table.pull(ids))

    loader = DataLoader(KEYS, 5, num_workers=2, collate_fn=collate, multiprocessing_context=FORK, timeout=PATIENCE_S)
    for total in (3, 5):
        assert torch.cat(list(loader)).ravel().tolist() == [total] * 20
    assert set(table.pull(KEYS).ravel()) == {5}


def test_a_table_pickles_to_a_child_and_back(cluster):
    with ProcessPoolExecutor(1, FORK) as pool:
        pool.submit(int).result()
        table = counter(cluster, "pickled")
        returned = pool.submit(copy.deepcopy, table).result(PATIENCE_S)
        pool.submit(returned.push, KEYS, ONES).result(PATIENCE_S)
    returned.push(KEYS, ONES)
    assert set(table.pull(KEYS).ravel()) == {2}


def test_a_child_uses_the_cluster_and_cannot_end_it(cluster, tmp_path):
    def work():
        counter(cluster, "child's").push(KEYS, ONES)
        with pytest.raises(rayps.InputError, match="already a table"):
            counter(cluster, "child's")
        cluster.save(tmp_path)
        with rayps.Cluster(local=True) as own:
            own.load(tmp_path)
            cluster.table("child's").push(KEYS, own.table("child's").pull(KEYS))
        cluster.destroy()

    in_children(work)
    assert set(cluster.table("child's").pull(KEYS).ravel()) == {2}


@pytest.mark.parametrize("cluster", ["named rpc"], indirect=True)
def test_a_child_attaches_to_its_parents_named_cluster_and_starts_no_other(ray_cluster, cluster):
    table = counter(cluster, "attached")

    def work():
        with rayps.Cluster(name=cluster.name) as attached:
            attached.table("attached").push(KEYS, ONES)
        with pytest.raises(rayps.InputError, match="Ray does not work after a fork"):
            rayps.Cluster()

    in_children(work)
    assert set(table.pull(KEYS).ravel()) == {1}


@pytest.mark.parametrize("cluster", ["mapped", "named rpc"], indirect=True)
def test_a_ray_task_forks(ray_cluster, cluster):
    table = counter(cluster, "task's")

    @ray_cluster.remote
    def work(pickled):
        child = multiprocessing.get_context("fork").Process(target=pickle.loads(pickled).push, args=(KEYS, ONES))
        child.start()
        child.join()
        pickle.loads(pickled).push(KEYS, ONES)

    ray_cluster.get(work.remote(pickle.dumps(table)), timeout=PATIENCE_S)
    assert set(table.pull(KEYS).ravel()) == {2}


EXITS = """
import gc, os, signal, sys, rayps

def children(table):
    for way in ("exit", "error", "close"):
        if not (child := os.fork()):
            signal.alarm(100)
            table.push([7], [[1]])
            return way
        print(way, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)

def main():
    cluster = rayps.Cluster(1, local=sys.argv[1] == "local", transport="rpc")
    table = cluster.sparse_table("t", dim=1, optimizer="sum", init=0.0)
    table.push([7], [[1]])
    way = children(table)
    if way == "exit":
        sys.exit(3)
    if way == "error":
        with cluster:
            raise ValueError
    if way == "close":
        del cluster, table
        gc.collect()
        return
    cluster.save(sys.argv[2])
    print("total", cluster.table("t").pull([7])[0, 0], flush=True)
    if sys.argv[1] == "local":
        return

    reading, writing = os.pipe()
    if os.fork():
        os.read(reading, 1)
        os.kill(os.getpid(), signal.SIGKILL)
    signal.alarm(100)
    try:
        while True:
            table.pull([7])
            os.write(writing, b"+")
    except rayps.JobError as error:
        print(error)

main()
"""


@pytest.mark.parametrize("where", ["local", pytest.param("ray", marks=[pytest.mark.ray, pytest.mark.slow])])
def test_a_childs_exit_ends_nothing_and_its_parents_is_an_error(where, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    done = subprocess.run([sys.executable, "-c", EXITS, where, tmp_path], capture_output=True, text=True, timeout=300)
    assert done.stdout.splitlines()[:4] == ["exit 3", "error 1", "close 0", "total 4.0"], done.stderr
    assert where == "local" or "its parent, which has ended" in done.stdout
    with rayps.Cluster(local=True) as cluster:
        cluster.load(tmp_path)
        assert cluster.table("t").pull([7]) == 4
