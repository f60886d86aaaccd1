import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import rayps

EDGES = [0, 2**31, 2**53, 2**53 + 1, 2**63, 2**64 - 1]
_open = {}


@pytest.fixture(params=["local", *(pytest.param(way, marks=pytest.mark.ray) for way in ("mapped", "rpc"))])
def cluster(request):
    """One on Ray is kept from test to test, so each test names its own tables."""
    if request.param == "local":
        with rayps.Cluster(shards=3, local=True) as cluster:
            yield cluster
        return
    request.getfixturevalue("ray_cluster")
    if request.param not in _open:
        _open[request.param] = rayps.Cluster(shards=2, transport="auto" if request.param == "mapped" else "rpc")
    yield _open[request.param]


@pytest.fixture(scope="module", autouse=True)
def _closing():
    yield
    while _open:
        _open.popitem()[1].close()


def counter(cluster, name, dim=1):
    return cluster.sparse_table(name, dim=dim, optimizer="sgd", lr=1, init=0.0)


def test_keys_at_the_edges_stay_apart(cluster):
    table = counter(cluster, "edges")
    table.push(EDGES, -np.arange(6.0)[:, None])
    assert table.pull(np.array(EDGES, np.uint64)).ravel().tolist() == [0, 1, 2, 3, 4, 5]
    assert table.pull([-1, 2**63]).ravel().tolist() == [5, 4]
    assert len(table) == 6


def test_read_only_strided_and_empty_arrays_pass(cluster):
    table, keys, grads = counter(cluster, "strided", 2), np.arange(20)[::2], np.ones((2, 10)).T
    keys.flags.writeable = grads.flags.writeable = False
    table.push(keys, grads), table.push([], [])
    assert table.pull(keys.reshape(2, 5)).tolist() == [[[-1, -1]] * 5] * 2
    assert table.pull([]).shape == (0, 2)


def test_a_repeated_key_gets_one_update_as_in_pytorch(cluster):
    table = cluster.sparse_table("adagrad", dim=4, optimizer="adagrad", lr=0.1)
    twin = torch.tensor(table.pull(np.arange(9)), requires_grad=True)
    optimizer, rng = torch.optim.Adagrad([twin], 0.1), np.random.default_rng(0)
    for _ in range(5):
        keys, grads = rng.integers(0, 9, 20), rng.normal(size=(20, 4)).astype("f4")
        table.push(keys, grads)
        twin.grad = torch.zeros(9, 4).index_add(0, torch.tensor(keys), torch.tensor(grads))
        optimizer.step()
    np.testing.assert_allclose(table.pull(np.arange(9)), twin.detach(), atol=1e-6)


def test_a_dense_table_follows_pytorchs_adam(cluster):
    rng = np.random.default_rng(0)
    twin = torch.tensor(rng.normal(size=(3, 4000)).astype("f4"), requires_grad=True)
    table, optimizer = cluster.dense_table("adam", twin.detach().numpy(), lr=0.01), torch.optim.Adam([twin], 0.01)
    for _ in range(3):
        twin.grad = torch.tensor(rng.normal(size=(3, 4000)).astype("f4"))
        cluster.table("adam").push(twin.grad.numpy()), optimizer.step()
    np.testing.assert_allclose(table.pull(), twin.detach(), atol=1e-5)


def test_a_pull_without_create_and_a_bad_gradient_change_nothing(cluster):
    table = cluster.sparse_table("still", dim=2, init=0.5)
    assert table.pull([1, 2], create=False).tolist() == [[0, 0]] * 2
    assert len(table) == 0
    table.push([1], [[np.inf, 1]])
    assert (table.pull([1]).tolist(), table.skipped_gradients) == ([[0.5, 0.5]], 1)


def test_no_push_is_lost_among_threads_with_their_own_handles(cluster):
    table = counter(cluster, "total")

    def work(handle):
        for _ in range(25):
            handle.push(np.arange(50), -np.ones((50, 1)))

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, [table, table, *(pickle.loads(pickle.dumps(table)) for _ in range(2))]))
    assert set(table.pull(np.arange(50)).ravel()) == {100}


def test_each_geo_trainer_is_told_of_each_change_once(cluster):
    geo = cluster.geo_table("geo", dim=1, trainers=2, init=0.0)
    geo.push_sparse([5, 6, 5], [[1], [2], [3]])
    assert sorted(zip(*(part.ravel() for part in geo.pull_geo_param(0)), strict=True)) == [(5, 4), (6, 2)]
    geo.push_sparse([6], [[1]])
    assert [part.tolist() for part in geo.pull_geo_param(trainer_id=0)] == [[6], [[3]]]
    assert sorted(geo.pull_geo_param(1)[0]) == [5, 6]
    assert geo.pull_geo_param(1)[1].shape == (0, 1)


def test_ray_tasks_push_to_a_pickled_table(ray_cluster):
    @ray_cluster.remote
    def work(table):
        for _ in range(20):
            table.push([7], [[-1]])

    with rayps.Cluster(shards=1) as cluster:
        table = counter(cluster, "tasks")
        ray_cluster.get([work.remote(table) for _ in range(2)])
        assert table.pull([7]) == 40


@pytest.mark.parametrize("shards", [1, 3, 5])
def test_a_save_loads_on_any_number_of_shards_with_its_optimizer_state(shards, tmp_path):
    keys, grads = np.arange(4091) * 8, np.random.default_rng(0).normal(size=(4091, 3))

    def advance(cluster):
        cluster.table("rows").push(keys, grads), cluster.table("w").push(grads[:7, 0])
        return cluster.table("rows").pull(keys).tolist(), cluster.table("w").pull().tolist()

    with rayps.Cluster(shards=2, local=True) as first, rayps.Cluster(shards, local=True) as second:
        first.sparse_table("rows", dim=3, optimizer="adam"), first.dense_table("w", np.ones(7))
        advance(first), first.save(tmp_path), second.load(tmp_path)
        assert advance(second) == advance(first)


def test_a_table_under_a_budget_forgets_the_oldest():
    with rayps.Cluster(local=True) as cluster:
        table = cluster.sparse_table("small", dim=8, init=1.0, memory="2MB", precision="float16")
        for start in range(0, 200_000, 1000):
            table.push(np.arange(start, start + 1000), np.zeros((1000, 8)))
        assert 10_000 < len(table) < 40_000
        assert table.pull([0, 199_999], create=False)[:, 0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda c, t: t.pull([1.5]), "integers"),
        (lambda c, t: t.pull(np.array([1.0])), "integers"),
        (lambda c, t: t.pull([2**64]), "64 bits"),
        (lambda c, t: t.push([1, 2], np.ones((2, 3))), r"\(2, 2\)"),
        (lambda c, t: c.sparse_table("t", dim=2), "already"),
        (lambda c, t: c.dense_table("t", [1]), "already"),
        (lambda c, t: c.sparse_table("u", dim=0), "dim"),
        (lambda c, t: c.sparse_table("u", dim="2"), "'u'"),
        (lambda c, t: c.sparse_table("u", dim=2, optimizer="adan"), "adam"),
        (lambda c, t: c.sparse_table("u", dim=2, moment=0.9), "momentum"),
        (lambda c, t: c.dense_table("u", [np.nan]), "finite"),
        (lambda c, t: c.geo_table("u", dim=1, trainers=2).pull_geo_param(2), "trainer_id"),
        (lambda c, t: c.table("u"), "'t'"),
        (lambda c, t: (c.close(), t.pull([1])), "closed"),
    ],
)
def test_misuse_is_refused_with_the_remedy(misuse, message, mapped_folders):
    with rayps.Cluster(local=True) as cluster, pytest.raises(rayps.InputError, match=message):
        misuse(cluster, cluster.sparse_table("t", dim=2))
    assert not mapped_folders()


def test_closing_frees_the_rows_without_the_garbage_collector():
    def mapped():
        return {
            line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines() if ".rows" in line
        }

    gc.collect()
    before = mapped()
    gc.disable()
    try:
        with rayps.Cluster(local=True) as cluster:
            cluster.sparse_table("items", dim=4).pull([1, 2])
            assert mapped() - before
        del cluster
        assert not mapped() - before
    finally:
        gc.enable()
