"""A row that stays idle for billions of updates stays the oldest, and keeps its values."""

import numpy as np
import pytest

from rayps.protos.table_pb2 import SparseTableProto
from rayps.tables.optim.config import updater_for
from rayps.tables.optim.schedules import Timestep
from rayps.tables.saved import open_served
from rayps.tables.storage.dedup import request_ids
from rayps.tables.storage.sparse import SparsePartition

BILLION = 1 << 30
OLD, BUSY = np.uint64([1]), np.uint64([2])
WAYS = ["pushes", "one push", "steps", "set_time"]
RECEIPTS = request_ids()


def partition_of(updater, **fields):
    return SparsePartition(
        None, SparseTableProto(dim=4, updater=updater, init={"type": "kConstant", "value": 1}, **fields)
    )


def push(partition, keys, grad=0.0, batches=1):
    keys = np.asarray(keys, np.uint64)
    partition.push(keys, np.full((len(keys), partition.table.dim), grad, np.float32), next(RECEIPTS), None, batches)


def run_until(partition, clock, way="pushes"):
    """Move the clock on, updating no row but BUSY."""
    if way == "set_time":
        with partition.locked():
            partition.rows.set_time(clock, Timestep())
    while (now := partition.rows.time[0]) < clock:
        if way == "steps":  # pushes go only as far as the eve of each multiple of 2^26
            if (now + 1) % (1 << 26) and now + 1 < clock:
                push(partition, BUSY, batches=min(now | (1 << 26) - 1, clock) - now)
            else:
                partition.rows.update_in_place(partition.resolve(BUSY), np.zeros((1, 4), np.float32), Timestep())
        else:
            push(partition, BUSY, batches=min(clock - now, 10**8) if way == "pushes" else clock - now)


def holds(partition, keys):
    return partition.index.find(np.asarray(keys, np.uint64)) >= 0


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("clock", [BILLION + 9, 2 * BILLION + 9, 7 * BILLION])
def test_an_idle_row_is_evicted_however_old(way, clock):
    partition = partition_of(updater_for("sgd"), eviction={"max_idle_updates": 2**29 - 1})
    push(partition, OLD)
    run_until(partition, clock, way)
    push(partition, BUSY)
    assert partition.evict() == 1
    assert holds(partition, [1, 2]).tolist() == [False, True]


@pytest.mark.parametrize("precision", ["FLOAT32", "BFLOAT16"])
def test_a_full_table_drops_its_oldest_rows_and_the_others_keep_their_bits(precision):
    partition = partition_of(updater_for("adagrad"), precision=precision, eviction={"memory_bytes": 1 << 20})
    old, recent = np.split(10 + np.arange(partition.capacity // 4 * 4 - 4, dtype=np.uint64), 2)
    push(partition, old, 0.3)
    before = partition.rows.copy(partition.index.find(old))[:, :-1]
    run_until(partition, 2 * BILLION - 1000)
    push(partition, recent)
    run_until(partition, 2 * BILLION + 5)
    assert np.array_equal(partition.rows.copy(partition.index.find(old))[:, :-1], before)
    assert partition.evict() > 0
    assert holds(partition, recent).all()


def test_a_key_that_has_waited_for_ages_is_forgotten():
    partition = partition_of(updater_for("sgd"), admit_count=2, eviction={"max_idle_updates": 1000})
    partition.pull(OLD, create=True)
    run_until(partition, 2 * BILLION + 5)
    partition.pull(np.uint64([3]), create=True)
    partition.evict()
    partition.pull(np.uint64([1, 3]), create=True)
    assert holds(partition, [1, 3]).tolist() == [False, True]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("rule", ["sgd", "sparse_momentum"])
def test_l1_goes_on_at_its_pace(rule, way):
    momentum = 0.5 * (rule != "sgd")
    partition = partition_of(updater_for(rule, 1.0, l1=0.25 / BILLION, momentum=momentum))
    push(partition, OLD, -0.25)
    start = 1 + 0.25 / (1 - momentum)
    for billions in 1.5, 2.25, 4, 9:
        run_until(partition, int(billions * BILLION), way)
        assert partition.pull(OLD, create=False) == pytest.approx(max(start - 0.25 * billions, 0), abs=1e-5)
    assert not partition.pull(OLD, create=False).any()


@pytest.mark.parametrize("l1", [0, 0.1])
def test_l2_makes_no_jump_and_stays_between_its_lazy_and_its_stepwise_form(l1):
    partition = partition_of(updater_for("sgd", 1.0, l1=l1 / BILLION, l2=1 / BILLION))
    push(partition, OLD)
    run_until(partition, int(1.25 * BILLION) + 1)
    assert partition.pull(OLD, create=False) == pytest.approx((1 - 1.25 * l1) / 2.25, rel=1e-5)
    run_until(partition, 3 * BILLION)
    assert (1 - 3 * l1) * np.exp(-3) < partition.pull(OLD, create=False)[0, 0] <= (1 - 3 * l1) / 4


def test_decayed_adagrad_has_forgotten_an_old_gradient():
    partition = partition_of(updater_for("decayed_adagrad", 1.0, rho=0.75, delta=1e-12))
    push(partition, OLD, 100)
    run_until(partition, 2 * BILLION + 1)
    push(partition, OLD, 1)
    assert partition.pull(OLD, create=False) == pytest.approx(1 - 1 - 1 / np.sqrt(0.25))


@pytest.mark.parametrize("window", [10**8, 15 * 10**8])
def test_an_average_counts_every_idle_update(window):
    updater = updater_for("sum", average_window=1, min_average_window=window, max_average_window=window)
    partition, change_at = partition_of(updater), 4 * 10**8
    push(partition, OLD)
    run_until(partition, change_at)
    push(partition, OLD, 2)
    for clock in 17 * 10**8, 22 * 10**8, 29 * 10**8, 47 * 10**8:
        run_until(partition, clock + 7)
        first = (clock // window - 1) * window  # of the last window and this one
        mean = 3 - 2 * max(change_at - first, 0) / (clock - first)
        assert partition.pull(OLD, create=False, served=True) == pytest.approx(mean, rel=1e-5)


@pytest.mark.parametrize("incremental", [False, True])
def test_saves_serve_and_load_old_rows_as_they_are(tables, tmp_path, incremental):
    ours = tables().create(init=1.0, updater=updater_for("sgd", 1.0, l1=0.25 / BILLION))
    (partition,) = ours.sparse.mapped_partitions("t")
    push(partition, OLD)
    save = ours.save(tmp_path / "first")
    for number, billions in enumerate([1.3, 1.31, 2.1, 3]):
        run_until(partition, int(billions * BILLION))
        save = ours.save(tmp_path / str(number), save if incremental else None)
        assert open_served(save).pull("t", OLD) == pytest.approx(1 - 0.25 * billions, abs=1e-5)
        assert tables(2).load(save).pull(OLD) == pytest.approx(1 - 0.25 * billions, abs=1e-5)


@pytest.mark.parametrize("incremental", [False, True])
def test_a_smaller_budget_loads_the_recent_rows_and_no_outdated_ones(tables, tmp_path, incremental):
    ours = tables().create(rule="sum")
    (partition,) = ours.sparse.mapped_partitions("t")
    old, recent = np.arange(10, 60_000), np.arange(100_000, 103_000)
    push(partition, old, 1)
    base = ours.save(tmp_path / "base")
    run_until(partition, BILLION // 2)
    push(partition, old, 1)
    run_until(partition, 2 * BILLION - 9)
    push(partition, recent, 5)
    run_until(partition, 2 * BILLION)
    small = tables().create(rule="sum", eviction={"memory_bytes": 1 << 20})
    small.load(ours.save(tmp_path / "last", base if incremental else None))
    assert (small.pull(recent) == 5).all()
    assert set(small.pull(old)[:, 0].tolist()) == {0, 2}


def test_a_dense_table_restored_at_a_late_clock_is_as_it_was_saved(tables, tmp_path):
    ours = tables().create_dense(updater=updater_for("sgd", 1.0, l2=0.5))
    state = ours.dense.state("w")
    values = {kind: cells + 3 for kind, cells in state.buffers.items()}
    ours.dense.restore("w", state._replace(buffers=values, clock=5 * BILLION + 1))
    loaded = tables().load(ours.save(tmp_path))
    assert (loaded.dense.push_pull(pulls=["w"]).values()["w"] == 3).all()
