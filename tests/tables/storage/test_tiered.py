"""A table with a disk tier equals one that has room for every row."""

import time

import numpy as np
import pytest

import rayps
from rayps.protos.table_pb2 import SparseTableProto
from rayps.tables.memory.disk_file import DiskFile
from rayps.tables.memory.mapped_file import OutOfMemory
from rayps.tables.optim.config import updater_for
from rayps.tables.storage.dedup import RequestId
from rayps.tables.storage.tiered import TieredPartition

MEMORY = 1 << 20
EVERY_KEY = np.arange(40_000, dtype=np.uint64)


def assert_same(table, twin):
    assert sorted(table.keys()) == sorted(twin.keys()) and len(table) == len(twin)
    np.testing.assert_array_equal(table.pull(EVERY_KEY, create=False), twin.pull(EVERY_KEY, create=False))


def train(tables, seed, steps=12):
    random = np.random.default_rng(seed)
    for _ in range(steps):
        keys, grads = random.choice(EVERY_KEY, 5000), random.normal(size=(5000, 8))
        first, *others = [table.pull(keys) for table in tables]
        for table, rows in zip(tables[1:], others, strict=True):
            np.testing.assert_array_equal(rows, first)
            table.push(keys, grads)
        tables[0].push(keys, grads)


@pytest.mark.parametrize("settings", [{"optimizer": "adam"}, {"l2": 0.01}, {"max_idle_updates": 6}], ids=str)
def test_rows_come_back_with_their_state_also_through_saves_and_a_resize(settings, tmp_path):
    with rayps.Cluster(2, local=True) as cluster, rayps.Cluster(2, local=True) as roomy:
        table = cluster.sparse_table("t", 8, memory=2 * MEMORY, disk=tmp_path / "disk", **settings)
        twin = roomy.sparse_table("t", 8, **settings)
        train([table, twin], 0)
        assert table._stats().keys_on_disk > 1000 and table.nbytes <= 2 * MEMORY
        assert_same(table, twin)
        cluster.save(tmp_path / "full")
        train([table, twin], 1, steps=3)
        cluster.save(tmp_path / "later", base=tmp_path / "full")
        with rayps.Cluster(1, local=True) as other:
            other.load(tmp_path / "later")
            assert_same(other.table("t"), twin)
        for each in cluster, roomy:
            each.resize(3)
        train([table, twin], 2, steps=3)
        assert_same(table, twin)
    assert list((tmp_path / "disk").iterdir()) == []


def test_a_job_learns_and_publishes_the_same_bits_with_a_fifth_of_the_memory(tmp_path, saved_rows):
    random = np.random.default_rng(0)
    rows = {"click": random.integers(2, size=60_000), "user_id": random.integers(40_000, size=60_000)}
    job = {"train": rows, "model": "fm", "dim": 16, "passes": 2, "batch": 256, "local": True, "test": rows}
    roomy = rayps.train(**job, out=tmp_path / "roomy")
    live = tmp_path / "live"
    tiered = rayps.train(
        **job, memory=MEMORY, disk=tmp_path / "disk", out=tmp_path / "run", publish=live, publish_every=0.05
    )
    assert (tiered.keys, tiered.turned_away, tiered.evicted, tiered.test) == (roomy.keys, 0, 0, roomy.test)
    assert tiered.keys_on_disk > 0.8 * tiered.keys and tiered.table_bytes <= MEMORY
    np.testing.assert_equal(saved_rows(tiered.out), saved_rows(roomy.out))
    np.testing.assert_array_equal(rayps.load(live).predict(rows), roomy.model.predict(rows))


def test_a_kill_at_any_moment_loses_no_row_and_doubles_no_push(tmp_path, forked):
    eviction = {"memory_bytes": MEMORY // 2, "disk": str(tmp_path / "disk"), "automatic": True}
    table = SparseTableProto(
        dim=4, updater=updater_for("sum"), init={"type": "kConstant", "value": 0}, eviction=eviction
    )
    parts = EVERY_KEY.reshape(20, -1)

    def push_from(first, count=10**6):
        partition = TieredPartition(tmp_path / "t", table)
        for number in range(first, first + count):
            partition.push(parts[number % 20], np.ones((2000, 4), np.float32), RequestId(1, number + 1))

    push_from(0, 20)
    for delay in np.random.default_rng(0).uniform(0.01, 0.04, 25):
        with (partition := TieredPartition(tmp_path / "t", table)).locked():
            done = partition.rows.time[0]
        child = forked(push_from, done - 1)
        time.sleep(delay)
        child.kill()
    assert partition.count() == len(EVERY_KEY)
    expected = np.bincount(np.arange(partition.clocks().clock) % 20).repeat(2000)
    assert done > 60 and (partition.pull(EVERY_KEY, create=False) == expected[:, None]).all()


FULL_DISK = """
import sys, numpy as np, rayps
with rayps.Cluster(1, local=True) as cluster:
    table = cluster.sparse_table("t", 16, optimizer="sum", init=0.0, memory="1MB", disk=sys.argv[1])
    try:
        for done in range(0, 10**6, 1000):
            table.push(np.arange(done, done + 1000), np.ones((1000, 16)))
    except rayps.JobError as error:
        print(error)
    assert done > 10_000 and (table.pull(np.arange(done), create=False) == 1).all()
    cluster.save(sys.argv[2])
"""


def test_a_full_disk_is_named_and_the_rows_stay(tmp_path, on_a_small_device):
    (disk := tmp_path / "disk").mkdir()
    said = on_a_small_device(disk, "3m", FULL_DISK, disk, tmp_path / "saved")
    assert str(disk) in said and "No space left on device. Make room on that disk" in said


def test_a_disk_needs_a_budget_and_a_local_folder(tmp_path, clicks):
    (tmp_path / "file").touch()
    with rayps.Cluster(1, local=True) as cluster:
        for settings, message in [
            ({"disk": tmp_path}, "give memory too"),
            ({"disk": "s3://rows", "memory": "1MB"}, "nodes' own disks"),
            ({"disk": tmp_path / "file", "memory": "1MB"}, "cannot keep rows in .*file.*Not a directory"),
        ]:
            with pytest.raises(rayps.InputError, match=message):
                cluster.sparse_table("t", 4, **settings)
    with pytest.raises(rayps.InputError, match="give that budget too"):
        rayps.train(**clicks, disk=tmp_path, local=True, out=tmp_path / "run")


def filled(cluster, tmp_path, **settings):
    table = cluster.sparse_table("t", 8, memory=4 * MEMORY, disk=tmp_path / "disk", **settings)
    for keys in np.split(np.arange(300_000), 150):
        table.push(keys, np.ones((len(keys), 8)))
    return table


def test_loads_and_moves_keep_to_the_budget(tmp_path):
    with rayps.Cluster(1, local=True) as cluster, rayps.Cluster(1, local=True) as other:
        table = filled(cluster, tmp_path)
        cluster.save(tmp_path / "save")
        other.load(tmp_path / "save")
        assert len(other.table("t")) == 300_000 and other.table("t").nbytes <= 4 * MEMORY
        cluster.resize(4)
        assert len(table) == 300_000 and table.nbytes <= (4 + 3) * MEMORY  # the old shard keeps what it had mapped


def test_rows_that_were_forgotten_on_disk_stay_counted_after_a_resize(tmp_path):
    with rayps.Cluster(3, local=True) as cluster:
        table = filled(cluster, tmp_path, max_idle_updates=60)
        cluster.resize(1)
        assert 0 < table._stats().evicted == 300_000 - len(table)


def test_a_push_that_raises_for_a_full_disk_has_not_happened(tmp_path, monkeypatch):
    def full(*_):
        raise OutOfMemory("full")

    with rayps.Cluster(1, local=True) as cluster:
        table = cluster.sparse_table("t", 8, optimizer="sum", init=0.0, memory=MEMORY, disk=tmp_path)
        assert not len(table) and not table.pull([0], create=False).any()  # which opens its files
        monkeypatch.setattr(DiskFile, "_back", full)
        with pytest.raises(OutOfMemory):
            for keys in np.split(EVERY_KEY, 200):
                table.push(keys, np.ones((200, 8)))
        assert not table.pull(keys, create=False).any() and (table.pull(EVERY_KEY[: keys[0]], create=False) == 1).all()


def test_a_jobs_table_goes_on_spilling_in_a_cluster(tmp_path, clicks):
    result = rayps.train(**clicks, memory=MEMORY, disk=tmp_path / "disk", passes=1, local=True, out=tmp_path / "run")
    with rayps.Cluster(1, local=True) as cluster:
        cluster.load(result.out)
        table = cluster.table("embedding")
        for keys in np.split(EVERY_KEY, 100):
            table.pull(keys)
        assert len(table) == result.keys + len(EVERY_KEY) and table.nbytes <= MEMORY
