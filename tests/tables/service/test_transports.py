"""One suite for both ways to a shard: through its mapped memory, and by calls to a real Ray actor."""

import numpy as np
import pytest
import ray

from rayps.protos.errors import InputError
from rayps.tables.saved import export_tables, open_served
from rayps.tables.service.clients import SparseClient
from rayps.tables.service.shards import SparseShard

UNIFORM = {"type": "kUniform"}
EDGES = [0, 2**31, 2**53, 2**53 + 1, 2**63, 2**64 - 1]


@pytest.fixture(scope="module")
def in_actors():
    """Starts shards inside two actors, which the tests share."""

    @ray.remote(num_cpus=0)
    class Host:
        def __init__(self):
            self._shards = {}

        def call(self, shard, method, *arguments):
            if shard not in self._shards:
                self._shards[shard] = shard[0](*shard[1:])
            return getattr(self._shards[shard], method)(*arguments)

    class Handle:
        def __init__(self, kind, job_id, number, shards):
            self._host, self._shard = hosts[number % 2], (kind, job_id, number, shards)

        def call(self, method, *arguments):
            return self._host.call.remote(self._shard, method, *arguments).future()

    own_cluster = not ray.is_initialized()
    if own_cluster:
        ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
    hosts = [Host.remote() for _ in range(2)]
    yield Handle
    hosts.clear()
    if own_cluster:
        ray.shutdown()


@pytest.fixture
def by_calls(tables, in_actors):
    return lambda shards: tables(shards, mapped=False, start=in_actors)


@pytest.fixture(params=["mapped", pytest.param("calls", marks=pytest.mark.ray)])
def shards_of(request, tables):
    return tables if request.param == "mapped" else request.getfixturevalue("by_calls")


def test_no_two_keys_share_a_row(shards_of, tmp_path):
    ours = shards_of(3).create(dim=1, rule="sum")
    ours.push(EDGES, np.arange(6)[:, None])
    for table in ours, shards_of(2).load(ours.save(tmp_path)):
        assert table.size().keys == 6 and table.pull(EDGES).ravel().tolist() == [0, 1, 2, 3, 4, 5]


def test_pushes_add_up_while_the_table_grows(shards_of):
    ours, rng, totals = shards_of(2).create(dim=5, rule="sum"), np.random.default_rng(0), np.zeros((200_000, 5))
    for size in 1, 100, 20_000, 300_000:
        keys, grads = rng.integers(200_000, size=size), rng.integers(-9, 9, size=(size, 5))
        ours.push(keys, grads)
        np.add.at(totals, keys, grads)
    assert np.array_equal(ours.pull(np.arange(200_000)), totals)


def test_a_repeated_key_is_one_update(shards_of):
    ours = shards_of(2).create(dim=1, rule="adagrad", lr=0.5)
    ours.push([7, 7, 7], 1)
    assert ours.pull([7]) == -0.5


def test_a_new_row_depends_on_seed_table_and_key_alone(shards_of, tables):
    def first_rows(some, keys, name="t", seed=1):
        return some.create(name, init=UNIFORM, seed=seed).pull(keys, name, create=True)

    keys = np.arange(5000)
    rows = first_rows(shards_of(3), keys)
    assert np.array_equal(rows[::-1], first_rows(tables(1), keys[::-1]))
    assert rows.mean() == pytest.approx(0, abs=0.02) and rows.var() == pytest.approx(1 / 3, rel=0.03)
    for others in first_rows(tables(1), keys, seed=2), first_rows(tables(1), keys, "u"), rows[:, [1, 2, 3, 0]]:
        assert abs(np.corrcoef(rows.ravel(), others.ravel())[0, 1]) < 0.03


def test_reading_changes_nothing(shards_of):
    ours = shards_of(2).create(init=UNIFORM, rule="adam", admit_count=2)
    ours.pull([1, 1, 2], create=True)
    ours.push([1], 1)
    before = ours.size(), ours.contents(), ours.contents(store="waiting")
    assert not ours.pull(np.arange(2, 1002), served=True).any() and ours.pull([1]).all()
    assert (ours.size(), ours.contents(), ours.contents(store="waiting")) == before


def test_empty_strided_and_read_only_arrays(shards_of):
    ours = shards_of(4).create(dim=3, rule="sum")
    ours.push([], 1)
    assert ours.pull([], create=True).shape == (0, 3)
    keys = ours.sparse.unique_keys(np.arange(60_000, dtype=np.uint64)[::-2])
    grads = np.arange(180_000, dtype=np.float32).reshape(-1, 6)[:, ::2]
    grads.flags.writeable = False
    assert np.array_equal(ours.sparse.push_pull({"t": (keys, grads)}, {"t": keys}).values()["t"], grads)


def test_a_call_that_is_repeated_or_overtaken_counts_once(shards_of):
    ours = shards_of(2).create(dim=1, rule="sum")
    keys = ours.sparse.unique_keys(np.arange(9, dtype=np.uint64))
    pushes = {"t": (keys, np.ones((9, 1), np.float32))}
    calls = [ours.sparse.requests(pushes, {}, (), False, None, 1) for _ in range(100)]
    for number in [2, 0, 1, 1, *range(3, 100), 99, 80, 0]:
        for shard, request in zip(ours.sparse.shards, calls[number], strict=True):
            shard.push_pull(request).result()
    assert (ours.pull(np.arange(9)) == 100).all()


def test_a_gradient_that_is_not_finite_is_skipped_and_counted(shards_of):
    ours = shards_of(2).create(dim=2, rule="sum").create_dense()
    ours.push([1, 2, 3], [[np.nan, 1], [1, 1], [1, np.inf]])
    assert ours.pull([1, 2, 3]).tolist() == [[0, 0], [1, 1], [0, 0]] and ours.size().skipped_gradients == 2
    assert not ours.dense.push_pull(deltas={"w": np.full(7, np.inf, np.float32)}).values()["w"].any()


@pytest.mark.parametrize("rule", ["adam", "rowwise_adagrad"])
def test_the_number_of_dense_shards_changes_nothing(shards_of, tables, rule):
    grads = np.random.default_rng(0).normal(size=(3, 10_003)).astype(np.float32)

    def trained(some):
        some.create_dense(shapes=[(100, 100), (), (2,)], rule=rule)
        for grad in grads:
            some.dense.push_pull(grads={"w": grad}).results()
        return some.dense.push_pull(deltas={"w": grads[0]}).values()["w"]

    assert np.array_equal(trained(shards_of(7)), trained(tables(1)))


def test_a_table_that_is_missing_bad_or_different_is_refused(shards_of):
    ours = shards_of(2)
    with pytest.raises(InputError, match="dim must be"):
        ours.create(dim=0)
    with pytest.raises(InputError, match="no sparse table 't'"):
        ours.pull([1])
    ours.create().create()
    with pytest.raises(InputError, match="already a sparse table 't'"):
        ours.create(dim=5)


def test_rows_trained_in_place_are_the_shard_s_own(tables):
    ours = tables(2).create(dim=1, rule="sum")
    keys = ours.sparse.unique_keys(np.arange(100, dtype=np.uint64))
    for part, own in zip(ours.sparse.mapped_partitions("t"), keys.by_shard, strict=True):
        part.rows.update_in_place(part.resolve(keys.keys[own]), np.float32(keys.keys[own, None]), part.rows.time[1])
    distant = SparseClient(ours.addresses[SparseShard], None)
    assert np.array_equal(distant.push_pull({}, {"t": keys}).values()["t"].ravel(), keys.keys)
    assert ours.sparse.traffic.calls == 0 and distant.mapped_partitions("t") is None


def test_one_call_to_each_shard_serves_every_table(by_calls):
    ours = by_calls(2).create("a").create("b").create("c")
    keys, before = ours.sparse.unique_keys(np.arange(50, dtype=np.uint64)), ours.sparse.traffic.calls
    pushes = {name: (keys, np.ones((50, 4), np.float32)) for name in "abc"}
    assert all(
        (rows == -1).all() for rows in ours.sparse.push_pull(pushes, dict.fromkeys("abc", keys)).values().values()
    )
    assert ours.sparse.traffic.calls == before + 2


@pytest.mark.parametrize(("precision", "error"), [("FLOAT16", 2**-11), ("BFLOAT16", 2**-8)])
def test_16_bits_on_the_wire(by_calls, precision, error):
    ours = by_calls(2).create(dim=18, counters=True, wire_precision=precision)
    grads = np.random.default_rng(0).uniform(1, 2, size=(1000, 18)).astype(np.float32)
    grads[:, 0], grads[:, 1], grads[0, 2], grads[1, 2] = 1, 100_001, 1e-9, np.nan
    ours.push(np.arange(1000), grads)
    pulled = ours.pull(np.arange(1000))
    assert ours.sparse.wire_bytes == 2 * 1000 * (8 + 2 * 4 + 16 * 2)
    exact = ours.pull(np.arange(1000), served=True)
    assert not exact[1].any() and (np.delete(pulled[:, 1], 1) == 100_001).all()
    np.testing.assert_allclose(np.delete(exact, 1, 0)[:, 2:], -np.delete(grads, 1, 0)[:, 2:], rtol=2**-8)
    np.testing.assert_allclose(pulled, exact, rtol=error, atol=1e-8)


def test_four_shards_with_one_key_and_one_scalar(shards_of, tmp_path):
    ours = shards_of(4).create().create_dense(shapes=[(1,)])
    ours.push([3], 2)
    ours.dense.push_pull(grads={"w": np.ones(1, np.float32)}).results()
    export_tables(shards_of(4).load(ours.save(tmp_path / "a")).save(tmp_path / "b"), str(tmp_path / "c"))
    served = open_served(str(tmp_path / "c"))
    assert (served.pull("t", np.array([3], np.uint64)) == -2).all() and served.dense("w")["p0"] == -1
