"""A window that runs as one program against the plain loop, bit for bit, and against the layer graph."""

import threading
import time
from pathlib import Path

import numpy as np
import pytest

import rayps
from rayps.jobs.synthetic import write_clicks
from rayps.protos.table_pb2 import SparseTableProto
from rayps.tables.kernels.program import Program
from rayps.tables.optim.config import updater_for
from rayps.tables.optim.optimizer import AGING_PERIOD
from rayps.tables.optim.schedules import Timestep
from rayps.tables.storage.compiled_rows import CompiledRows
from rayps.tables.storage.sparse import SparsePartition
from rayps.workers.sync import mapped
from rayps.workers.trainer.compiled_loop import CompiledLoop
from rayps.workers.trainer.parts import LoopAssembly

AVERAGES = ["average_window=0.4", "min_average_window=3"]
JOBS = {
    "in place": {},
    "three shards": {"shards": 3},
    "lazy rows": {"set": ["sparse_table.0.updater.l2=0.001"]},
    "averages": {"set": [f"{of}updater.{field}" for of in ("", "sparse_table.0.") for field in AVERAGES]},
    "a budget": {"memory": "1MB"},
    "admission": {"set": ["sparse_table.0.admit_count=2"]},
    "local steps": {"set": ["local_steps=3"]},
    "windows": {"transport": "rpc", "shards": 2, "set": ["hot_key_count=0", "window=4"]},
    "hot rows": {"transport": "rpc", "shards": 2, "set": ["hot_key_count=8", "window=4"]},
}


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    path = tmp_path_factory.mktemp("clicks") / "clicks.tsv"
    write_clicks(path, 2500, seed=0)
    return path


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.sampled(every=2)
def test_a_compiled_window_trains_what_the_plain_loop_does(job, clicks, tmp_path, monkeypatch):
    def scores(name, *settings):
        options = {**JOBS[job], "set": [*JOBS[job].get("set", []), *settings]}
        result = rayps.train(train=clicks, batch=64, passes=1, trainers=1, local=True, out=tmp_path / name, **options)
        return result.model.predict(clicks)

    windows = []
    train_window = CompiledLoop._train_window
    monkeypatch.setattr(CompiledLoop, "_train_window", lambda *given: windows.append(train_window(*given)))
    compiled = scores("compiled")
    assert windows
    windows.clear()
    np.testing.assert_allclose(scores("graph", "compiled=false"), compiled, atol=2e-3)
    monkeypatch.setattr(LoopAssembly, "_compiled_parts", lambda *_, **__: None)
    monkeypatch.setattr(mapped, "_MOST_STEPS_AHEAD", 1)
    assert (scores("plain") == compiled).all() and not windows


def step_ones(partition, steps):
    compiled = CompiledRows(partition.rows)
    rows = partition.resolve(np.arange(3, dtype=np.uint64))
    ones = np.ones((3, 2), np.float32)
    with compiled.inputs([Timestep(step) for step in range(steps)], [rows] * steps, [0] * steps, None, ones) as inputs:
        Program([compiled.step()]).run(steps, inputs)


def sums_in(folder):
    table = SparseTableProto(name="t", dim=2, updater=updater_for("sum"), init={"type": "kConstant", "value": 0})
    return SparsePartition(Path(folder, "t"), table)


def test_a_compiled_step_waits_for_an_exact_change(tmp_path):
    partition, other = sums_in(tmp_path), sums_in(tmp_path)
    step_ones(partition, 1)
    stepping = threading.Thread(target=step_ones, args=(partition, 4))
    with other.locked(), other.rows.exclusive():
        stepping.start()
        time.sleep(0.2)
        assert other.rows.time[0] == 1
    stepping.join()
    assert other.rows.time == (5, Timestep(3)) and (other.rows.values(np.arange(3)) == 5).all()


def test_compiled_steps_cross_a_period_of_aging(tmp_path):
    partition = sums_in(tmp_path)
    partition.reset(AGING_PERIOD - 2, Timestep())
    step_ones(partition, 4)
    assert partition.rows.time[0] == AGING_PERIOD + 2 and (partition.rows.values(np.arange(3)) == 4).all()
