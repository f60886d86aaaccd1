"""Admission and eviction."""

import numpy as np
import pytest

from rayps.protos.errors import InputError
from rayps.tables.optim.schedules import Timestep

UNIFORM = {"type": "kUniform"}
MIB = 1 << 20


def train(ours, keys, grads=1):
    ours.pull(keys, create=True)
    ours.push(keys, grads)


@pytest.mark.parametrize("mapped", [True, False])
def test_a_key_gets_its_row_when_it_has_been_asked_for_often_enough(tables, mapped):
    ours = tables(2, mapped).create(dim=1, rule="sum", init=10.0, admit_count=3)
    train(ours, [1, 2, 2, 3, 3, 3])
    assert ours.pull([1, 2, 3]).ravel().tolist() == [0, 0, 13]
    assert ours.pull([1, 2], create=True).ravel().tolist() == [0, 10]
    assert (ours.size().keys, ours.size().waiting) == (2, 1)
    assert ours.pull([1], create=True) == 10 and ours.size().waiting == 0


@pytest.mark.parametrize("precision", ["FLOAT32", "FLOAT16"])
def test_training_in_place_passes_over_keys_that_wait(tables, precision):
    ours, keys = tables().create(rule="sum", admit_count=2, precision=precision), np.array([1, 2], np.uint64)
    (partition,) = ours.sparse.mapped_partitions("t")
    for _ in range(3):
        partition.rows.update_in_place(
            partition.resolve(keys, np.array([1, 2])), np.ones((2, 4), np.float32), Timestep()
        )
    assert ours.pull(keys)[:, 0].tolist() == [2, 3]


def test_admission_by_chance_follows_the_odds_on_any_number_of_shards(tables):
    one, three = (tables(shards).create(admit_count=2, admit_probability=0.3) for shards in (1, 3))
    keys = np.arange(20_000)
    for asked, tries in (keys, 0), (keys, 1), (keys, 2), (keys.repeat(3), 5):
        for ours in one, three:
            ours.pull(asked, create=True)
        assert one.size().keys / len(keys) == pytest.approx(1 - 0.7**tries, abs=0.012)
    assert one.contents() == three.contents()


@pytest.mark.parametrize("mapped", [True, False])
def test_eviction_by_age(tables, mapped):
    ours = tables(2, mapped).create(eviction={"max_idle_updates": 3})
    for key in range(10):
        assert ours.sparse.occupancy(["t"])["t"].wants_eviction == (key > 3)
        ours.push([key, 99], 1)
    assert ours.size().keys == 11
    assert ours.sparse.evict(["t"]) == ours.size().evicted == 6
    assert set(ours.contents()) == {6, 7, 8, 9, 99} and not ours.sparse.occupancy(["t"])["t"].wants_eviction


def test_counts_of_waiting_keys_age_too(tables):
    ours = tables().create(admit_count=2, eviction={"max_idle_updates": 2})
    for key in range(6):
        train(ours, [key])
    ours.sparse.evict(["t"])
    assert set(ours.contents(store="waiting")) == {4, 5}


@pytest.mark.parametrize("precision", ["FLOAT32", "BFLOAT16"])
def test_eviction_by_paddle_s_decayed_score(tables, precision):
    eviction = {"delete_threshold": 0.8, "show_click_decay_rate": 0.5, "updates_per_day": 2}
    ours = tables(2).create(dim=3, rule="ctr", counters=True, eviction=eviction, precision=precision)
    ours.push([1, 2, 3, 4], [[15, 0, 0], [17, 0, 0], [2, 2, 0], [1001, 0, 0]])  # scores 1.5, 1.7, 2 and 100.1
    assert not ours.sparse.occupancy(["t"])["t"].wants_eviction and ours.sparse.evict(["t"]) == 0
    ours.push([], 0)
    assert ours.sparse.occupancy(["t"])["t"].wants_eviction and ours.sparse.evict(["t"]) == 1
    assert ours.pull([1, 2, 3, 4])[:, :2].tolist() == [[0, 0], [8.5, 0], [1, 1], [500.5, 0]]
    for _ in range(4):
        ours.push([], 0)
    assert ours.sparse.evict(["t"]) == 2 and ours.pull([4])[0, 0] == 1001 / 8


def test_with_no_length_of_day_each_eviction_ends_one(tables):
    ours = tables().create(dim=3, counters=True, eviction={"delete_threshold": 0.95, "updates_per_day": 0})
    ours.push([1], [1, 1, 0])
    assert [ours.sparse.evict(["t"]) for _ in range(3)] == [0, 0, 1]  # 0.98, 0.9604, 0.9412


def test_a_reused_row_keeps_nothing(tables):
    used, fresh = (tables().create(rule="adam", init=UNIFORM, eviction={"max_idle_updates": 0}) for _ in range(2))
    used.push([1, 2], 5)
    used.push([2], 5)
    assert used.sparse.evict(["t"]) == 1
    assert np.array_equal(used.pull([3], create=True), fresh.pull([3], create=True))
    for ours in used, fresh:
        ours.push([3], -0.3)
    assert used.contents()[3][:-4] == fresh.contents()[3][:-4]  # all but the time
    assert used.sparse.mapped_partitions("t")[0].rows.count == 2


@pytest.mark.parametrize("automatic", [True, False])
@pytest.mark.parametrize("admit_count", [1, 2])
def test_keys_stream_through_a_budget_and_the_busy_ones_stay(tables, automatic, admit_count):
    eviction = {"memory_bytes": 6 * MIB, "automatic": automatic}
    ours, busy = tables(2).create(dim=16, rule="sum", admit_count=admit_count, eviction=eviction), np.arange(100)
    for step in range(1, 101):
        new = 10_000 * step + np.arange(2000)
        train(ours, np.concatenate([busy, busy, new, new, (new + 2000)[: 2000 * (admit_count - 1)]]))
        if not automatic and ours.sparse.occupancy(["t"])["t"].wants_eviction:
            assert ours.sparse.evict(["t"]) > 0
        assert ours.size().mapped_bytes <= 6 * MIB
    size = ours.size()
    assert size.mapped_bytes > 4.5 * MIB and size.turned_away == 0 and size.keys + size.evicted == 200_100
    assert (ours.pull(busy) == 200).all()
    last_steps = np.array(sorted(ours.contents()))[100:] // 10_000
    assert last_steps.min() >= 100 - size.keys // 2000 - 4  # the shards evict at different steps
    assert (ours.sparse.mapped_partitions("t") is None) == automatic


def test_a_full_table_turns_new_keys_away_until_the_pause(tables):
    ours = tables().create(init=1.0, eviction={"memory_bytes": MIB})
    (partition,) = ours.sparse.mapped_partitions("t")
    rows = partition.resolve(np.arange(partition.capacity + 7, dtype=np.uint64))
    assert (rows < 0).sum() == ours.size().turned_away == 7 and not ours.pull([10**9], create=True).any()
    ours.push([10**9], 1)
    ours.sparse.evict(["t"])
    assert ours.size().keys == int(0.75 * partition.capacity) and ours.pull([10**9], create=True).all()


def test_a_call_never_evicts_its_own_keys(tables):
    ours = tables().create(rule="sum", eviction={"memory_bytes": MIB, "automatic": True})
    ours.push([1], 1)
    ours.push(np.arange(10, 5000), 1)
    assert (ours.pull([1, *range(10_000, 100_000)], create=True)[0] == 1).all()


def test_a_save_that_is_too_large_for_a_budget_keeps_its_latest_rows(tables, tmp_path):
    large = tables().create(rule="sum")
    for keys in np.arange(100_000).reshape(50, -1):
        large.push(keys, 1)
    small = tables().create(rule="sum", eviction={"memory_bytes": MIB}).load(large.save(tmp_path))
    assert small.size().mapped_bytes <= MIB and (small.pull(np.arange(96_000, 100_000)) == 1).all()


@pytest.mark.parametrize("incremental", [False, True])
def test_all_of_it_together_resumes_bit_for_bit(tables, tmp_path, incremental):
    eviction = {"memory_bytes": 4 * MIB, "max_idle_updates": 9, "delete_threshold": 0.09, "updates_per_day": 4}
    fields = {"admit_count": 2, "admit_probability": 0.8, "precision": "BFLOAT16", "counters": True}
    unbroken = tables(2).create(dim=40, rule="adam", lr=0.01, init=UNIFORM, eviction=eviction, **fields)

    def run(ours, steps):
        for step in steps:
            rng = np.random.default_rng(step)
            train(
                ours, rng.integers(20_000, size=3000), np.c_[np.ones((3000, 2)) * [1, 0], rng.normal(size=(3000, 38))]
            )
            if ours.sparse.occupancy(["t"])["t"].wants_eviction:
                ours.sparse.evict(["t"])

    run(unbroken, range(7))
    base = unbroken.save(tmp_path / "a")
    run(unbroken, range(7, 14))
    resumed = tables(2).load(unbroken.save(tmp_path / "b", base if incremental else None))
    for ours in unbroken, resumed:
        run(ours, range(14, 25))
    assert resumed.size().evicted and resumed.size().waiting and resumed.size().keys
    assert resumed.contents() == unbroken.contents()
    assert resumed.contents(store="waiting") == unbroken.contents(store="waiting")


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"admit_count": 0}, "admit_count"),
        ({"admit_probability": 0}, "admit_probability"),
        ({"admit_probability": np.nan}, "admit_probability"),
        ({"eviction": {"max_idle_updates": -1}}, "max_idle_updates"),
        ({"eviction": {"memory_bytes": 1000}}, "memory_bytes"),
        ({"eviction": {"memory_bytes": 0}, "admit_count": 2}, "memory_bytes"),
        ({"eviction": {"delete_threshold": 1}}, "counters"),
        ({"eviction": {"show_click_decay_rate": 2}}, "show_click_decay_rate"),
        ({"geo_trainers": 2, "admit_count": 2}, "Geo"),
    ],
)
def test_a_bad_setting_is_refused_by_name(tables, fields, named):
    with pytest.raises(InputError, match=f"sparse table 't': .*{named}"):
        tables().create(**fields)
