"""One Model serves many threads, streams and forked children, and each call sees one version of it."""

import json
import multiprocessing
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import threadpoolctl

import rayps
from rayps.jobs.cli import main
from rayps.tables.saved import export_tables

_rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"item_id": _rng.integers(0, 400, 3000), "x": _rng.normal(size=3000)})
FRAME["click"] = (_rng.random(3000) < np.where(FRAME.item_id % 2, 0.8, 0.2)).astype(int)
REQUESTS = [pa.table(FRAME[start : start + 1500]) for start in range(0, 1500, 25)]
WAIT_S = 60  # only a broken test waits this long

OWN_LAYER = """
neuralnet {
  layer { name: "data" type: kSlotInput }
  layer { name: "rows" type: kSparseEmbedding srclayers: "data" sparse_embedding_conf { dim: 2 } }
  layer { name: "hook" user_type: "threads_hook" srclayers: "rows" }
  layer { name: "logit" type: kSum srclayers: ["hook", "data"] }
  layer { name: "loss" type: kLogisticLoss srclayers: ["logit", "data"] }
}"""
RECORDS = """
train_steps: 4 updater { type: kSGD learning_rate { type: kFixed base_lr: 0.2 } }
neuralnet {
  layer { name: "data" type: kCSVInput store_conf { path: "records.csv" batchsize: 10 shape: 2 } }
  layer { name: "scores" type: kInnerProduct srclayers: "data" innerproduct_conf { num_output: 2 bias_term: false }
          param { init { type: kGaussian } } }
  layer { name: "written" type: kCSVOutput srclayers: "scores" include: kTest store_conf { path: "written.csv" } }
  layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "data"] }
}"""


class Hook(rayps.nets.Layer):
    """The identity, which calls `during` in the middle of a pass."""

    during = staticmethod(lambda: None)

    def forward(self, run):
        Hook.during()
        self.output.data = self.sources[0].data

    def backward(self, run):
        self.sources[0].give(self.output.grad)


rayps.nets.register_layer("threads_hook", Hook)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """A full export `old`, a small delta `new` on it, and `hooked`, whose net has a Hook."""
    folder = tmp_path_factory.mktemp("exports")
    usual = {"dim": 2, "hidden": [4], "passes": 1, "lr": 0.2, "local": True, "out": folder / "run"}
    rayps.train(train=FRAME, **usual)
    assert main(["export", str(folder / "run"), "--out", str(folder / "old")]) == 0
    rayps.train(train=FRAME[:20], resume=True, **usual)
    assert main(["export", str(folder / "run"), "--out", str(folder / "new"), "--base", str(folder / "old")]) == 0
    (folder / "job.conf").write_text(OWN_LAYER)
    rayps.train(folder / "job.conf", train=FRAME, passes=1, local=True, out=folder / "hooked")
    return folder


def scores_of(folder, data=FRAME):
    return rayps.load(folder).predict(data)


def blas_threads():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}


def test_threads_get_the_scores_and_metrics_that_one_would(exports):
    model = rayps.load(exports / "old")

    def answer(request):
        return model.predict(request).tolist(), model.predict(request, layer="fc1").tolist(), model.evaluate(request)

    expected = list(map(answer, REQUESTS))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, REQUESTS)) == expected


def test_calls_overlap_and_leave_blas_its_threads(exports, monkeypatch):
    model = rayps.load(exports / "hooked")
    requests = [FRAME[:10], FRAME[10:30]]
    expected = [model.predict(request).tolist() for request in requests]
    arrived = threading.Semaphore(0)
    go_on = [threading.Event(), threading.Event()]
    turns = iter(go_on)

    def pause():
        turn = next(turns)
        arrived.release()
        assert turn.wait(WAIT_S)

    monkeypatch.setattr(Hook, "during", pause)
    with threadpoolctl.threadpool_limits(2, "blas"):
        # threadpoolctl may let only one thread at a time set limits, so this one gives up that right.
        getattr(threadpoolctl.OpenBLASController, "clear_controlling_thread", lambda: None)()
        before = blas_threads()
        with ThreadPoolExecutor(2) as pool:
            calls = []
            for request in requests:
                calls.append(pool.submit(model.predict, request))
                assert arrived.acquire(timeout=WAIT_S)
            for turn, call, scores in zip(go_on, calls, expected, strict=True):  # the first to begin ends first
                turn.set()
                assert call.result().tolist() == scores
        assert blas_threads() == before


def test_an_update_in_the_middle_of_a_pass_does_not_change_that_call(exports, monkeypatch):
    model = rayps.load(exports / "hooked")
    expected = model.predict(FRAME)
    monkeypatch.setattr(Hook, "during", lambda: model.update(exports / "new"))
    np.testing.assert_array_equal(model.predict(FRAME), expected)
    np.testing.assert_array_equal(model.predict(FRAME), scores_of(exports / "new"))


def test_interleaved_streams_each_keep_the_version_that_they_began_with(exports):
    long = pd.concat([FRAME] * 30)
    model = rayps.load(exports / "old")
    old_stream, unstarted = model.stream(long), model.stream(FRAME)
    old_parts = [next(old_stream)]
    model.update(exports / "new")
    new_parts = []
    for part in model.stream(long):
        new_parts.append(part)
        old_parts.append(next(old_stream, []))
        model.update(exports / "old")
    assert len(new_parts) > 1
    np.testing.assert_array_equal(np.concatenate(old_parts), scores_of(exports / "old", long))
    np.testing.assert_array_equal(np.concatenate(new_parts), scores_of(exports / "new", long))
    np.testing.assert_array_equal(np.concatenate(list(unstarted)), scores_of(exports / "old"))


def test_every_call_during_updates_sees_one_version(exports):
    versions = [scores_of(exports / name).tolist() for name in ("old", "new")]
    assert versions[0] != versions[1]
    model = rayps.load(exports / "old")
    with ThreadPoolExecutor(4) as pool:
        calls = []
        for name in ["new", "old"] * 10:
            calls += [pool.submit(model.update, exports / name), *(pool.submit(model.predict, FRAME) for _ in range(4))]
        answers = [call.result() for call in calls]
    assert all(scores is None or scores.tolist() in versions for scores in answers)


@pytest.mark.parametrize("fault", ["damaged rows", "no job"])
def test_a_failed_update_leaves_the_old_version(exports, tmp_path, fault):
    old = shutil.copytree(exports / "old", tmp_path / "old")
    extra = {} if fault == "no job" else json.loads((old / "manifest.json").read_text())["extra"]
    export_tables(str(exports / "run/model"), str(tmp_path / "new"), base=str(old), extra=extra)
    if fault == "damaged rows":
        (tmp_path / "new/sparse-0.parquet").write_bytes(b"PAR1")
    model = rayps.load(old)
    with pytest.raises(rayps.InputError):
        model.update(tmp_path / "new")
    np.testing.assert_array_equal(model.predict(FRAME), scores_of(old))
    assert str(old) in repr(model)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_update_in_a_forked_child_leaves_the_parents_scores(exports):
    model = rayps.load(exports / "old")
    old, new = model.predict(FRAME), scores_of(exports / "new")

    def update():
        model.update(exports / "new")
        np.testing.assert_array_equal(model.predict(FRAME), new)

    child = multiprocessing.get_context("fork").Process(target=update, daemon=True)
    child.start()
    child.join(WAIT_S)
    assert child.exitcode == 0
    np.testing.assert_array_equal(model.predict(FRAME), old)


def test_threads_share_a_net_that_reads_and_writes_records(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME[["click", "x", "x"]][:400].to_csv("records.csv", header=False, index=False)
    Path("job.conf").write_text(RECORDS)
    model = rayps.train("job.conf", local=True, out="run").model

    def answer(_):
        return model.predict("records.csv").tolist(), model.evaluate()

    expected = answer(0)
    written = Path("written.csv").read_text()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, range(12))) == [expected] * 12
    assert Path("written.csv").read_text() == written


def test_a_pickle_gives_the_same_model_or_an_error(exports, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = {"train": FRAME, "model": "lr", "local": True, "out": "run", "set": {"checkpoint_freq": 20}}
    finished = pickle.dumps(rayps.train(**job, passes=1).model)
    shutil.rmtree("run/model")
    unfinished = rayps.load("run")  # its last checkpoint
    monkeypatch.chdir(exports)
    pickled = pickle.dumps(unfinished)
    with pytest.raises(rayps.InputError, match=r"pickled Model holds only the address.*no longer in"):
        pickle.loads(finished)
    rayps.train(**job | {"out": tmp_path / "run"}, passes=2, resume=True)
    np.testing.assert_array_equal(pickle.loads(pickled).predict(FRAME), unfinished.predict(FRAME))
    with pytest.raises(rayps.InputError, match="a later run has replaced"):
        pickle.loads(finished)

    updated = rayps.load("old")
    updated.update("new")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(updated)).predict(FRAME), scores_of("new"))
