"""Leases of each kind of input, in whole local jobs. Every row has a key that counts how often it is trained."""

import gzip
import io
import pickle
import shutil
import threading
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import rayps
from rayps.feeds import sources
from rayps.feeds.reader import Reader
from rayps.feeds.references import InMemory
from rayps.feeds.splitting import cursors, plan, splits
from rayps.feeds.splitting.arrow_blocks import shared_stream
from rayps.workers.coordinator.policies import Triggers
from rayps.workers.coordinator.sync_group import SyncGroup
from rayps.workers.model.evaluator import Evaluator
from rayps.workers.reading import LeaseReader
from rayps.workers.runtime.local import LocalLauncher
from rayps.workers.schedules import dataset
from rayps.workers.trainer.batcher import Batcher
from rayps.workers.trainer.service import Trainer

ROWS = 8000
KINDS = ["address", "gzip parts", "one gzip", "uneven gzip", "tiny gzip", "parquet parts", "row groups", "frame", "mix"]


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(splits, "_SHUFFLED_BYTES", 6000)
    monkeypatch.setattr(plan, "_BUFFERED_ROWS", 500)
    monkeypatch.setattr(plan, "_STREAM_ROWS", 2000)


@pytest.fixture
def job(tmp_path):
    """Makes a job whose rows are sorted by label."""

    def write(table, form, number):
        path = tmp_path / f"{number:03}.{form}"
        if form == "parquet":
            pq.write_table(table, path, row_group_size=ROWS // 3 + 1)
        else:
            pyarrow.csv.write_csv(table, text := io.BytesIO())
            path.write_bytes(gzip.compress(text.getvalue()) if form == "gz" else text.getvalue())
        return str(path)

    def make(kind, bad_rows=()):
        labels = ["?" if row in bad_rows else str(int(row < ROWS // 4)) for row in range(ROWS)]
        table = pa.table({"click": labels, "id": [f"r{row}" for row in range(ROWS)]})
        forms = {
            "address": ["csv"] * 2,
            "gzip parts": ["gz"] * 8,
            "one gzip": ["gz"],
            "tiny gzip": ["gz"] * 100,
            "parquet parts": ["parquet"] * 8,
            "row groups": ["parquet"],
            "mix": ["gz", "csv", "parquet", "gz"] * 2,
        }.get(kind, [])
        rows = ROWS // max(len(forms), 1)
        train = [write(table.slice(n * rows, rows), form, n) for n, form in enumerate(forms)] or [table]
        if kind == "uneven gzip":
            train = [write(table.slice(n * 10, 10 if n < 8 else None), "gz", n) for n in range(9)]
        if kind == "address":
            train = [f"file://{path}" for path in train]
        conf = tmp_path / "job.conf"
        conf.write_text('model: "lr" sparse_table { name: "embedding" counters: true }')
        return {"job": conf, "train": train, "batch": 50, "local": True, "out": tmp_path / "run"}

    return make


def spy(monkeypatch, owner, method, note):
    """Return a list that gets `note(self, *arguments, result)` for each call of a method."""
    notes = []
    original = getattr(owner, method)

    def call(*arguments, **keywords):
        result = original(*arguments, **keywords)
        notes.append(note(*arguments, result))
        return result

    monkeypatch.setattr(owner, method, call)
    return notes


def go_back(run):
    """Leave a run as it was at its first checkpoint after step 0."""
    _, first, *others = sorted(run.glob("checkpoints/*-step-*"))
    assert first.name.startswith("000002")
    for later in [run / "model", *others]:
        shutil.rmtree(later)


def shows(saved_rows, run):
    return Counter(saved_rows(run)["value"][:, 0].tolist())


@pytest.mark.parametrize(("first", "later"), [(2, 5), pytest.param(7, 1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled(every=2)
def test_each_row_is_trained_and_tested_once_across_a_resume(job, saved_rows, kind, first, later):
    job = job(kind)
    rayps.train(**job, trainers=first, passes=1, set={"checkpoint_freq": 100 // first, "keep_checkpoints": 99})
    assert shows(saved_rows, job["out"]) == {1: ROWS}
    go_back(job["out"])
    how = {"test": job["train"], "trainers": later, "passes": 2, "set": {"checkpoint_freq": 0}}
    result = rayps.train(train=job["train"], out=job["out"], resume=True, local=True, **how)
    assert shows(saved_rows, job["out"]) == {2: ROWS}
    assert (result.rows, result.test["rows"]) == (2 * ROWS, ROWS)


@pytest.mark.parametrize("kind", ["address", "mix", "frame"])
def test_large_input_has_larger_leases_and_a_resume_keeps_their_size(job, saved_rows, monkeypatch, kind):
    job = job(kind)
    monkeypatch.setattr(splits, "_SHUFFLED_BYTES", 10**6)
    rows = spy(monkeypatch, Batcher, "add", lambda _, lease, chunk: len(chunk.batch))
    with monkeypatch.context() as large:
        large.setattr(plan, "_SCALING_ROWS", 100)
        rayps.train(**job, passes=1, set={"checkpoint_freq": 90, "keep_checkpoints": 99})
    assert 2 * 512 < max(rows) < 5 * 512  # they would have 512
    go_back(job["out"])
    rayps.train(train=job["train"], out=job["out"], resume=True, local=True, trainers=2)
    assert shows(saved_rows, job["out"]) == {1: ROWS}


def test_a_pass_that_was_saved_before_its_first_lease_is_cut_anew(job, saved_rows, monkeypatch):
    job = job("tiny gzip")
    is_due = iter([True, True])  # before the first lease, and at the pause that follows
    monkeypatch.setattr(Triggers, "is_time_to_save", lambda _: next(is_due, False))
    rayps.train(**job, trainers=2, passes=1, set={"checkpoint_freq": 999, "keep_checkpoints": 99})
    shutil.rmtree(job["out"] / "model")
    assert max(job["out"].glob("checkpoints/*-step-*")).name == "000002-step-0"
    rayps.train(out=job["out"], resume=True, local=True, trainers=5)
    assert shows(saved_rows, job["out"]) == {1: ROWS}


def test_bad_rows_are_counted_once_though_a_run_is_saved_while_its_stream_is_slow_to_get_there(job, monkeypatch):
    job = job("one gzip", bad_rows=range(0, ROWS, 50)) | {"skip_bad_rows": True, "passes": 1}
    rayps.train(**job, set={"checkpoint_freq": 110, "keep_checkpoints": 99})
    go_back(job["out"])
    with monkeypatch.context() as slow:
        slow.setattr(dataset, "_PATIENCE_S", 0)
        is_due = iter([False, False, True, True])
        slow.setattr(Triggers, "is_time_to_save", lambda _: next(is_due, False))
        rayps.train(out=job["out"], resume=True, local=True, trainers=2)
    shutil.rmtree(job["out"] / "model")
    assert rayps.train(out=job["out"], resume=True, local=True).skipped_rows == ROWS // 50


@pytest.mark.parametrize("is_small", [True, False])
def test_a_run_over_kept_tables_resumes_from_tables_that_end_elsewhere(job, saved_rows, monkeypatch, is_small):
    monkeypatch.setattr(plan, "KEPT_BYTES", 10**9 * is_small)
    job = job("frame")
    (table,) = job.pop("train")
    first, later = (sources.TableStream(lambda rows=rows: table.to_batches(rows), ROWS) for rows in (777, 3000))
    kept = replace(first, shared=shared_stream(first, InMemory))
    rayps.train(**job, train=kept, trainers=2, passes=1, set={"checkpoint_freq": 50, "keep_checkpoints": 99})
    go_back(job["out"])
    rayps.train(train=later, out=job["out"], resume=True, local=True, trainers=3, passes=2)
    assert shows(saved_rows, job["out"]) == {2: ROWS}


@pytest.mark.parametrize("kind", ["tiny gzip", "row groups"])
def test_a_resumed_run_is_the_unbroken_one_though_its_stream_is_slow_to_get_there(job, saved_rows, monkeypatch, kind):
    job = job(kind)
    whole = saved_rows(rayps.train(**job, passes=1, set={"checkpoint_freq": 110}).out)
    go_back(job["out"])
    monkeypatch.setattr(dataset, "_PATIENCE_S", 0)
    absences = spy(monkeypatch, Batcher, "add", lambda _, lease, chunk: chunk.absent and chunk.absent.name)
    resumed = saved_rows(rayps.train(out=job["out"], resume=True, local=True).out)
    assert "NOT_YET" in absences
    assert all(np.array_equal(whole[name], resumed[name]) for name in whole)


@pytest.mark.parametrize(
    ("kind", "shuffle"), [("address", True), ("gzip parts", True), ("row groups", False), ("frame", True)]
)
@pytest.mark.sampled(every=2)
def test_held_out_rows_are_never_trained_on_any_number_of_trainers(job, saved_rows, monkeypatch, kind, shuffle):
    job = job(kind)
    fields = {"input.holdout": 0.1, "input.passes": 2, "input.shuffle": shuffle, "refit": False, "patience": 0}
    rayps.train(**job, trainers=2, set=fields | {"checkpoint_freq": 34, "keep_checkpoints": 99})
    go_back(job["out"])
    validated = spy(monkeypatch, Evaluator, "measure", lambda _, rows, __: rows.keys.tolist())
    rayps.train(train=job["train"], out=job["out"], resume=True, local=True, trainers=7, set={"checkpoint_freq": 5})
    held_out = Counter(key for keys in validated for key in keys)
    trained = saved_rows(max(job["out"].glob("checkpoints/*-step-*")))
    assert trained["value"][:, 0].max() == 2 and set(held_out.values()) == {2}
    assert len({*held_out, *trained["key"].tolist()}) == len(held_out) + len(trained["key"]) == ROWS
    assert len(held_out) == pytest.approx(ROWS / 10, rel=0.1)


@pytest.mark.parametrize("kind", ["address", "one gzip", "row groups", "frame", "mix"])
def test_the_coordinator_neither_opens_the_data_nor_sends_it(job, monkeypatch, kind):
    class WithoutReferences(pickle.Pickler):
        def persistent_id(self, value):
            return "reference" if isinstance(value, InMemory) or hasattr(value, "add_done_callback") else None

    def size(_, request, __):
        WithoutReferences(sent := io.BytesIO()).dump(request)
        assert b"r12" not in sent.getvalue()
        return sent.tell()

    openers = spy(monkeypatch, sources, "is_address", lambda *_: threading.current_thread().name)
    sizes = spy(monkeypatch, SyncGroup, "send", size)
    rayps.train(**job(kind), trainers=2, passes=1)
    assert len(sizes) > 10 and max(sizes) < 3000
    assert (openers or kind == "frame") and not any("coordinator" in name for name in openers)


@pytest.mark.parametrize(
    ("kind", "trainers", "streams"),
    [("gzip parts", 2, False), ("parquet parts", 9, False), ("one gzip", 1, False), ("one gzip", 2, True)],
)
def test_only_one_stream_for_several_trainers_needs_the_streamer(job, monkeypatch, kind, trainers, streams):
    readers = spy(monkeypatch, LocalLauncher, "start_reader", lambda _, kind, name, *__: name)
    rayps.train(**job(kind), trainers=trainers, passes=1)
    assert readers == ["the streamer"] * streams


@pytest.mark.parametrize("trainers", [2, 9])
def test_each_stream_is_read_once_though_trainers_take_leases_from_each_other(job, monkeypatch, trainers):
    begun = spy(monkeypatch, plan._PartStream, "splits", lambda stream, _: id(stream))
    rayps.train(**job("gzip parts"), trainers=trainers, passes=1)
    assert len(begun) == len(set(begun)) > 1


def test_a_trainer_does_not_overtake_the_others_that_wait_for_its_stream(job, monkeypatch):
    fetch = LeaseReader.fetch
    monkeypatch.setattr(LeaseReader, "fetch", lambda *arguments: time.sleep(0.02) or fetch(*arguments))
    monkeypatch.setattr(splits, "_USUAL_ROWS", 160)
    monkeypatch.setattr(cursors, "_KEPT_SPLITS", 3)
    begun = spy(monkeypatch, plan._PartStream, "splits", lambda *_: None)
    rayps.train(**job("gzip parts"), trainers=9, passes=1)
    assert len(begun) == 2


def test_a_trainer_fetches_its_next_lease_from_an_address_in_the_background(job, monkeypatch):
    early = spy(monkeypatch, LeaseReader, "_try_to_fetch", lambda *_: threading.current_thread().name)
    late = spy(monkeypatch, LeaseReader, "_fetch", lambda *_: None)
    leases = spy(monkeypatch, Batcher, "add", lambda *_: None)
    rayps.train(**job("address"), passes=1)
    assert (len(late), len(early)) == (1, len(leases) - 1)
    assert len(early) > 10 and all("read-ahead" in name for name in early)


@pytest.mark.parametrize("kind", ["row groups", "uneven gzip", "one gzip"])
def test_no_trainer_ends_its_pass_while_leases_are_left(job, monkeypatch, kind):
    requests = spy(monkeypatch, SyncGroup, "send", lambda group, request, _: (group, request))
    filled = spy(monkeypatch, Batcher, "add", lambda _, lease, chunk: len(chunk.batch) and lease)
    rayps.train(**job(kind), trainers=6, passes=1)
    first_end = next(number for number, (_, request) in enumerate(requests) if request.end_of_pass)
    assert not any(request.lease for _, request in requests[first_end:])
    assert len({group for group, request in requests if request.lease and request.lease in filled}) >= 5


@pytest.mark.parametrize("trainers", [pytest.param(1, marks=pytest.mark.slow), 2])
@pytest.mark.parametrize("kind", ["address", "gzip parts", "parquet parts", "tiny gzip", "frame"])
def test_input_sorted_by_label_is_mixed(job, monkeypatch, kind, trainers):
    monkeypatch.setattr(plan, "_STREAM_ROWS", 4000)
    labels = spy(monkeypatch, Batcher, "add", lambda _, lease, chunk: chunk.batch.labels)
    rayps.train(**job(kind), trainers=trainers, passes=1)
    assert np.mean([0 < each.mean() < 0.6 for each in labels if len(each)]) > 0.8


@pytest.mark.parametrize("kind", ["gzip parts", "mix"])
def test_unshuffled_rows_keep_their_order(job, monkeypatch, kind):
    labels = spy(monkeypatch, Batcher, "add", lambda _, lease, chunk: (lease.number, chunk.batch.labels.tolist()))
    rayps.train(**job(kind), trainers=2, passes=1, set={"input.shuffle": False})
    assert [label for _, each in sorted(labels) for label in each] == [1] * (ROWS // 4) + [0] * (3 * ROWS // 4)


@pytest.mark.parametrize("kind", ["address", "gzip parts", "frame"])
def test_a_sync_group_parses_each_row_once_and_equals_one_trainer(job, saved_rows, monkeypatch, kind):
    job = job(kind) | {"passes": 1, "optimizer": "sgd", "lr": 0.5}
    alone = saved_rows(rayps.train(**job | {"batch": 150, "out": job["out"].with_name("alone")}).out)
    parsed = spy(monkeypatch, Reader, "read_all", lambda _, split, rows: (threading.current_thread().name, len(rows)))
    joint = saved_rows(rayps.train(**job, mode="sync", trainers=3).out)
    by_trainer = Counter()
    for name, rows in parsed:
        by_trainer[name] += rows * ("trainer" in name)
    assert by_trainer.total() == ROWS and max(by_trainer.values()) < ROWS / 2
    np.testing.assert_allclose(joint["dense value"], alone["dense value"], atol=1e-5)
    np.testing.assert_allclose(joint["value"], alone["value"], atol=1e-5)


@pytest.mark.parametrize("kind", ["address", "gzip parts", "mix"])
def test_trainers_that_cannot_see_the_files_go_on_from_the_same_position(job, saved_rows, monkeypatch, kind):
    job = job(kind)
    rayps.train(**job, trainers=2, passes=1, set={"checkpoint_freq": 50, "keep_checkpoints": 99})
    go_back(job["out"])
    monkeypatch.setattr(Trainer, "sees", lambda *_: False)
    openers = spy(monkeypatch, sources, "is_address", lambda *_: threading.current_thread().name)
    carried = spy(monkeypatch, LeaseReader, "read", lambda _, lease, __: getattr(lease.fetched.result(), "blocks", ()))
    rayps.train(out=job["out"], resume=True, local=True, test=job["train"], passes=2)
    assert shows(saved_rows, job["out"]) == {2: ROWS}
    assert not any("trainer" in name for name in openers)
    assert all(block.carried_bytes for blocks in carried for block in blocks)


@pytest.mark.parametrize("trainers_have_it", [True, False])
def test_a_pipe_command_runs_in_the_trainers_where_it_can(job, saved_rows, monkeypatch, trainers_have_it):
    if not trainers_have_it:
        monkeypatch.setattr(Trainer, "can_pipe", lambda *_: False)
    readers = spy(monkeypatch, LocalLauncher, "start_reader", lambda _, kind, name, *__: name)
    fields = {"trainer.data_desc.pipe_command": "gunzip | grep -v '0\"$'"}
    rayps.train(**job("gzip parts"), trainers=2, passes=1, allow_pipe_command=True, set=fields)
    assert shows(saved_rows, job("frame")["out"]) == {1: ROWS * 9 // 10}
    assert ("the streamer" in readers) != trainers_have_it


@pytest.mark.parametrize("mode", ["downpour", pytest.param("sync", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("kind", "place"),
    [
        ("address", "001.csv, line 1502"),
        ("gzip parts", "005.gz, line 502"),
        ("row groups", "000.parquet, row 5501"),
        ("frame", "the table, row 5501"),
    ],
)
def test_a_bad_row_is_named_or_counted_once(job, kind, place, mode):
    job = job(kind, bad_rows=[5500]) | {"trainers": 2, "passes": 2, "mode": mode}
    with pytest.raises(rayps.InputError, match=f"{place}: column 'click'"):
        rayps.train(**job)
    assert rayps.train(**job | {"out": job["out"].with_name("next")}, skip_bad_rows=True).skipped_rows == 1


@pytest.mark.parametrize("kind", ["gzip parts", "row groups"])
def test_owlqn_finds_the_same_optimum_in_any_kind_of_input(job, kind):
    how = {"job": None, "batch": None, "mode": "owlqn", "trainers": 3, "l2": 1, "passes": 4}
    frame = job("frame")
    expected = rayps.train(**frame | how | {"out": frame["out"].with_name("frame")})
    result = rayps.train(**job(kind) | how)
    assert result.rows == expected.rows == 4 * ROWS
    assert result.objective == pytest.approx(expected.objective, rel=1e-5)
