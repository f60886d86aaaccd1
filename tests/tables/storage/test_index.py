import os
import threading

import numpy as np
import pytest

from rayps.tables.kernels.buckets import BucketMap, in_buckets
from rayps.tables.kernels.hashing import BUCKETS, mix
from rayps.tables.kernels.unique import UniqueKeys
from rayps.tables.storage.index import SEGMENTS, KeyIndex


def test_the_hash_is_splitmix64():
    # The first two outputs of the reference generator, seeded with 0.
    golden = 0x9E3779B97F4A7C15
    assert [mix(np.uint64(golden * n % 2**64)) for n in (1, 2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@pytest.mark.parametrize("seed", range(3))
def test_the_index_agrees_with_a_dict_through_inserts_and_removals(seed):
    rng, index, twin = np.random.default_rng(seed), KeyIndex(None), {}
    universe = np.concatenate([np.arange(5000, dtype=np.uint64), rng.integers(2**64, size=5000, dtype=np.uint64)])
    for _ in range(30):
        keys = rng.choice(universe, rng.integers(3000), replace=False)
        if rng.random() < 0.6:
            keys = keys[index.find(keys) < 0]
            rows = rng.integers(2**32, size=len(keys))
            index.insert(keys, rows)
            twin |= dict(zip(keys.tolist(), rows.tolist(), strict=True))
        else:
            assert index.remove(keys).tolist() == [twin.pop(key, -1) for key in keys.tolist()]
        assert index.find(universe).tolist() == [twin.get(key, -1) for key in universe.tolist()]
        assert len(index) == len(twin)
    assert {
        int(k): int(row) for segment in range(SEGMENTS) for k, row in zip(*index.items(segment), strict=True)
    } == twin


def test_a_reader_misses_nothing_while_the_index_grows(tmp_path):
    writer, reader = KeyIndex(tmp_path / "t"), KeyIndex(tmp_path / "t")
    first, rest = np.split(np.arange(1_500_000, dtype=np.uint64), [1000])
    writer.insert(first, np.arange(1000))
    growing = threading.Thread(target=writer.insert, args=(rest, rest.astype(np.int64)))
    growing.start()
    reads = 0
    while growing.is_alive():
        assert (reader.find(first) == np.arange(1000)).all()
        reads += 1
    assert reads > 1
    assert (reader.find(rest) == rest.astype(np.int64)).all()


def test_a_key_costs_the_index_under_44_bytes_at_every_size():
    index = KeyIndex(None)
    for keys in np.arange(2_000_000, dtype=np.uint64).reshape(100, -1):
        index.insert(keys, np.zeros(len(keys), np.int64))
        assert index.file.allocated_bytes() < 44 * len(index) + 2**21  # with the stamp, that makes 48
        assert index.file.allocated_bytes() < KeyIndex.bytes_for(len(index)) + 2**21


@pytest.mark.parametrize("shards", [1, 3, 8])
@pytest.mark.parametrize("count", [0, 1, 5000, 200_000, 700_000])
def test_a_key_set_gives_back_its_keys_and_sums_their_rows(shards, count):
    rng = np.random.default_rng(count)
    keys, rows = rng.integers(count // 2 + 1, size=count, dtype=np.uint64), rng.integers(9, size=(count, 3))
    distinct = UniqueKeys.of(keys, shards)
    unique, counts = np.unique(keys, return_counts=True)
    order = distinct.keys.argsort()
    assert np.array_equal(distinct.keys[order], unique) and np.array_equal(distinct.counts()[order], counts)
    assert np.array_equal(distinct.keys[distinct.inverse], keys)
    totals = np.zeros((len(unique), 3))
    np.add.at(totals, unique.searchsorted(keys), rows)
    assert np.array_equal(distinct.summed(rows)[order], totals)
    assert all(in_buckets(distinct.of_shard(shard), BucketMap.even(shards).of(shard)).all() for shard in range(shards))


@pytest.mark.parametrize("cores", [2, 5])
def test_a_key_set_does_not_depend_on_the_number_of_cores(cores, monkeypatch):
    rng = np.random.default_rng(cores)
    keys, rows = rng.integers(2_000_000, size=800_000, dtype=np.uint64), rng.normal(size=(800_000, 2))

    def on(cores):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
        distinct = UniqueKeys.of(keys, 3)
        return *distinct, distinct.summed(rows)

    np.testing.assert_equal(on(cores), on(1))


def test_keys_with_a_stride_spread_evenly():
    distinct = UniqueKeys.of(np.arange(0, 80_000, 8, dtype=np.uint64), 8)
    assert [len(distinct.of_shard(shard)) for shard in range(8)] == pytest.approx([1250] * 8, rel=0.1)


@pytest.mark.parametrize("shards", [1, 3, 7, 1000])
def test_a_shard_owns_the_keys_of_its_buckets(shards):
    keys = np.arange(3000, dtype=np.uint64)
    buckets = np.array([mix(key) % BUCKETS for key in keys])
    for shard in {0, shards // 2, shards - 1}:
        assert np.array_equal(in_buckets(keys, BucketMap.even(shards).of(shard)), buckets * shards // BUCKETS == shard)
