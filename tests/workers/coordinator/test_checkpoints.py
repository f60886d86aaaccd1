import fcntl
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import rayps
from rayps.tables.optim.rules import RULES


def train(**settings):
    return rayps.train(**{"local": True, **settings})


def checkpoints(run):
    return sorted(Path(run, "checkpoints").iterdir())


def same(a, b):
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)


def broken_and_unbroken(folder, shards_later=1, sets=(), **how):
    whole = train(**how, set=[*sets, "train_steps=20"], out=folder / "whole")
    train(**how, set=[*sets, "train_steps=10"], out=folder / "broken")
    resumed = train(resume=True, shards=shards_later, set="train_steps=20", out=folder / "broken")
    assert resumed.rows == whole.rows
    return whole.out, resumed.out


@pytest.mark.parametrize("rule", sorted(set(RULES) - {"sum", "ctr"}))
@pytest.mark.sampled(every=4)
def test_twenty_batches_equal_ten_and_ten(rule, clicks, tmp_path, saved_rows):
    how = {"train": clicks["train"], "optimizer": rule, "dim": 4, "batch": 50, "passes": 1}
    assert same(*map(saved_rows, broken_and_unbroken(tmp_path, **how)))


@pytest.mark.parametrize(
    "way",
    [
        {"mode": "hogwild"},
        {"mode": "sync", "trainers": 2},
        {"transport": "rpc", "sets": ["window=5"]},
        {"sets": ["dense_on_shard=true"]},
        {"sets": ["sparse_table.0.admit_count=3"]},
        {"sets": ["updater.average_window=0.5", "sparse_table.0.updater.l1=0.001"]},
    ],
)
@pytest.mark.sampled(every=2)
def test_a_resumed_run_is_the_unbroken_one_across_passes_and_shard_counts(way, clicks, tmp_path, saved_rows):
    how = {"train": clicks["train"], "batch": 300, "passes": 3, **way}
    assert same(*map(saved_rows, broken_and_unbroken(tmp_path, shards_later=3, **how)))


def test_a_resumed_run_evicts_the_same_rows(counted_job, tmp_path, saved_rows):
    job = counted_job(20_000)
    how = {"job": job["job"], "train": job["train"], "memory": "700KB", "batch": 500, "passes": 1}
    whole, resumed = map(saved_rows, broken_and_unbroken(tmp_path, **how))
    assert len(whole["key"]) < 10_000
    assert same(whole, resumed)


def test_geo_trainers_get_their_optimizer_state_back(clicks, tmp_path, saved_rows):
    how = {"train": clicks["train"], "mode": "geo", "optimizer": "adagrad", "batch": 50, "passes": 1}
    whole, resumed = map(saved_rows, broken_and_unbroken(tmp_path, sets=["geo_steps=5"], **how))
    np.testing.assert_allclose(resumed["value"], whole["value"], atol=1e-3)


@pytest.mark.parametrize("mode", ["hogwild", "downpour", "geo", "sync"])
@pytest.mark.parametrize("full_every", [1, 4])
@pytest.mark.sampled(every=3)
def test_every_row_counts_once_after_going_back_to_a_checkpoint(mode, full_every, counted_job, saved_rows):
    job = counted_job(3000, 500, extra=f"checkpoint_freq: 9 keep_checkpoints: 99 full_checkpoint_every: {full_every}")
    run = Path(train(**job, mode=mode, trainers=2, batch=40, passes=2).out)
    for later in [run / "model", *checkpoints(run)[4:]]:
        shutil.rmtree(later)
    result = train(out=run, resume=True, trainers=3)
    assert result.rows == 7000
    assert saved_rows(run)["value"][:, 0].tolist() == [2] * 3500


def test_the_last_few_are_kept_with_those_they_build_on(counted_job):
    job = counted_job(1000, extra="checkpoint_freq: 1 keep_checkpoints: 2 full_checkpoint_every: 4")
    kept = checkpoints(train(**job, batch=100, passes=1).out)
    assert [path.name.rpartition("-")[2] for path in kept] == ["8", "9"]
    assert [pq.read_metadata(next(path.glob("sparse*"))).num_rows for path in kept] == [800, 100]
    kept = checkpoints(train(**{**job, "out": job["out"].with_name("short")}, batch=112, passes=1).out)
    assert [path.name.rpartition("-")[2] for path in kept] == ["4", "5", "6", "7", "8"]


def test_checkpoints_by_time_change_nothing(clicks, tmp_path, saved_rows):
    plain = train(train=clicks["train"], passes=2, out=tmp_path / "plain")
    saving = train(train=clicks["train"], passes=2, checkpoint_every=1e-3, out=tmp_path / "saving")
    assert checkpoints(saving.out)
    assert same(saved_rows(plain.out), saved_rows(saving.out))


def test_a_new_days_files_start_from_yesterdays_model(counted_job, saved_rows):
    job = counted_job(300, 200)
    first, second = job.pop("train")
    train(**job, train=first, passes=1)
    assert train(train=[second, first], out=job["out"], resume=True).rows == 500
    assert sorted(saved_rows(job["out"])["value"][:, 0]) == [1] * 500


def test_resuming_a_finished_run_trains_nothing_more(counted_job, saved_rows):
    job = counted_job(300)
    train(**job, passes=1)
    assert train(**job, passes=1, resume=True).rows == 300
    assert saved_rows(job["out"])["value"][:, 0].tolist() == [1] * 300


def test_checkpoint_path_starts_another_run_from_the_weights(clicks, tmp_path):
    first = train(**clicks, passes=1, out=tmp_path / "first")
    second = train(**clicks, passes=1, lr=0, set={"checkpoint_path": first.out}, out=tmp_path / "second")
    assert second.test["auc"] == first.test["auc"] > 0.6


def test_a_save_that_never_finished_is_passed_over_and_a_damaged_one_is_named(counted_job):
    job = counted_job(1000, extra="checkpoint_freq: 2")
    run = Path(train(**job, batch=100, passes=1).out)
    shutil.rmtree(run / "model")
    *_, earlier, last = checkpoints(run)
    (last / "manifest.json").unlink()
    damaged = next(earlier.glob("sparse*"))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    with pytest.raises(rayps.InputError, match=damaged.name):
        train(out=run, resume=True)


@pytest.mark.parametrize("mode", ["downpour", "sync"])
def test_running_out_of_memory_ends_with_a_checkpoint(mode, counted_job, saved_rows, monkeypatch):
    from rayps.tables.memory.mapped_file import OutOfMemory
    from rayps.tables.storage.sparse import SparsePartition

    first_cells = SparsePartition._first_cells

    def full_at_5000(part, keys):
        if len(part.index) > 5000:
            raise OutOfMemory("there is no more room.")
        return first_cells(part, keys)

    job = counted_job(9000)
    with monkeypatch.context() as patch, pytest.raises(rayps.JobError, match=r"no more room.*--resume"):
        patch.setattr(SparsePartition, "_first_cells", full_at_5000)
        train(**job, mode=mode, trainers=2, batch=50, passes=1)
    train(out=job["out"], resume=True)
    shows = saved_rows(job["out"])["value"][:, 0]
    assert len(shows) == 9000
    assert shows.min() == 1
    assert (shows > 1).sum() < 2000


@pytest.mark.parametrize("way", [{}, {"transport": "rpc"}, {"mode": "sync"}])
def test_a_budget_holds_while_trainers_run_and_checkpoints_are_made(way, counted_job):
    job = counted_job(60_000, extra="checkpoint_freq: 40 full_checkpoint_every: 3")
    result = train(**job, memory="1MB", trainers=2, batch=256, passes=1, **way)
    assert 5000 < result.keys < 30_000
    assert result.table_bytes <= 1_150_000
    assert result.turned_away == 0


def test_idle_rows_go_and_recent_ones_stay(counted_job, saved_rows):
    sets = ["sparse_table.0.eviction.max_idle_updates=16", "input.shuffle=false"]
    result = train(**counted_job(4000), batch=50, passes=1, set=sets)
    assert 16 * 50 <= result.keys <= 20 * 50


def test_only_keys_that_come_often_enough_get_a_row(tmp_path):
    (data := tmp_path / "rows.libsvm").write_text("".join(f"{n % 2} {n % 5 + 1}:1 {n + 10}:1\n" for n in range(500)))
    for transport in "auto", "rpc":
        how = {"model": "lr", "passes": 1, "transport": transport, "set": "sparse_table.0.admit_count=2"}
        assert train(train=data, out=tmp_path / transport, **how).keys == 5


def test_a_test_that_was_due_at_the_last_save_is_run_after_it(counted_job, capfd):
    job = counted_job(1000, extra="test_freq: 5")
    train(**job, test=job["train"], batch=50, passes=1, set="train_steps=10")
    train(out=job["out"], resume=True, set="train_steps=16")
    tests = [line.partition(":")[0] for line in capfd.readouterr().err.splitlines() if line.startswith("Test @")]
    assert tests == [f"Test @ step {step}" for step in (0, 5, 10, 15)]


def test_new_data_gets_its_own_train_steps(counted_job):
    job = counted_job(300, 200, extra="train_steps: 3")
    first, second = job.pop("train")
    train(**job, train=first, batch=10)
    assert train(train=second, out=job["out"], resume=True).keys == 60


def test_a_folder_in_use_is_refused_and_a_damaged_old_checkpoint_harms_nothing(counted_job):
    job = counted_job(1000, extra="checkpoint_freq: 2")
    train(**job, batch=100, passes=1)
    (checkpoints(job["out"])[-2] / "manifest.json").write_text("{")
    held = os.open(job["out"], os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    with pytest.raises(rayps.InputError, match="another run is using"):
        train(out=job["out"], resume=True, passes=2)
    os.close(held)
    assert train(out=job["out"], resume=True, passes=2).rows == 2000
