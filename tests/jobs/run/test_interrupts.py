"""Interrupts are real signals, sent at chosen points of the driver's work."""

import os
import re
import signal
import threading

import psutil
import pytest

import rayps
from rayps.jobs.run.progress import ProgressBar
from rayps.tables.memory.shm_dir import roots
from rayps.workers.coordinator.checkpoints import Checkpoints
from rayps.workers.runtime import local

from ...waiting import wait_for

JOB_ID = os.urandom(6).hex()


@pytest.fixture
def interrupted(clicks, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "new_job_id", lambda: JOB_ID)

    def train(interrupts, **settings):
        left = list(range(interrupts))

        def show(_, event):
            if left and event["event"] == "progress":
                assert mapped_files() or not settings.get("local")
                left.pop()
                signal.raise_signal(signal.SIGINT)

        monkeypatch.setattr(ProgressBar, "show", show)
        with pytest.raises(KeyboardInterrupt) as caught:
            rayps.train(train=clicks["train"], model="lr", passes=10**6, out=tmp_path / "run", **settings)
        assert not left
        return str(caught.value)

    return train


def mapped_files():
    return [path for root in roots() for path in root.glob(f"rayps-{JOB_ID}*")]


def test_an_interrupt_leaves_a_checkpoint_and_a_report(interrupted, clicks, tmp_path):
    assert "--resume" in interrupted(1, local=True)
    assert not mapped_files()
    assert "stopped before its end" in (tmp_path / "run/report.html").read_text()
    assert rayps.load(tmp_path / "run").evaluate(clicks["train"])["auc"] > 0.5


def test_a_second_interrupt_does_not_wait_for_a_local_job(interrupted, tmp_path, monkeypatch):
    released, waits = threading.Event(), []
    monkeypatch.setattr("rayps.workers.service.Coordinator.stop", lambda _: waits.append(released.wait(60)))
    interrupted(2, local=True)
    assert not waits
    released.set()
    wait_for(lambda: not mapped_files() and not any(t.name.startswith("rayps c") for t in threading.enumerate()))
    assert not Checkpoints(str(tmp_path / "run")).latest() and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_second_interrupt_frees_the_cluster(ray_cluster, interrupted, monkeypatch):
    from rayps.actors.runtime.channel import ActorChannel

    def living():
        return {actor["Pid"] for actor in ray_cluster._private.state.actors().values() if actor["State"] != "DEAD"}

    def instead_of_stopping(handle, method, *arguments):
        if method != "stop":
            return call(handle, method, *arguments)
        maps = (entry.path for pid in living() - before for entry in psutil.Process(pid).memory_maps())
        return files.update(path for path in maps if re.search("/rayps-[0-9a-f]{12}-", path))

    call, before, files = ActorChannel.call, living(), set()
    monkeypatch.setattr(ActorChannel, "call", instead_of_stopping)
    interrupted(2)
    assert files
    wait_for(lambda: ray_cluster.available_resources().get("CPU") == 2)
    wait_for(lambda: living() <= before and not any(map(os.path.exists, files)))
