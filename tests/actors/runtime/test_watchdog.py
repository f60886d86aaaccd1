"""Actors that are alive and do not answer."""

import os
import signal
import time

import psutil
import pytest

import rayps
from rayps.actors.runtime import watchdog
from rayps.actors.runtime.channel import ActorChannel
from rayps.jobs.run.progress import ProgressBar


@pytest.fixture
def watched(ray_cluster, monkeypatch):
    """A watchdog of little patience, and the actor that it watches, which has answered once."""

    @ray_cluster.remote(num_cpus=0, concurrency_groups={watchdog.PING_GROUP: 1})
    class Worker:
        def work(self, seconds):
            time.sleep(seconds)
            return os.getpid()

    monkeypatch.setattr(watchdog, "SILENCE_S", 2)
    monkeypatch.setattr(watchdog, "_PING_EVERY_S", 0.1)
    actor, dog = Worker.remote(), watchdog.Watchdog()
    process = psutil.Process(ray_cluster.get(actor.work.remote(0)))
    dog.watch("trainer 3", actor, "abc")
    for _ in range(10):
        assert dog.poll() == []
        time.sleep(0.05)
    yield dog, actor, process
    if process.is_running():
        process.kill()


def test_a_frozen_actor_is_named_and_can_be_ended(watched, eventually):
    dog, _, process = watched
    assert dog.kill_silent() == []
    process.suspend()
    assert eventually(dog.poll) == ["Trainer 3, on node abc, has not answered for 2 s. The job waits for it."]
    process.resume()
    assert eventually(dog.poll) == ["Trainer 3 answers again."]
    process.suspend()
    eventually(dog.poll)
    assert dog.kill_silent() == ["trainer 3"]
    eventually(lambda: not process.is_running() or process.status() == "zombie", 30)


def test_an_actor_that_is_stuck_in_a_request_is_named_and_left_alive(watched, eventually):
    dog, actor, _ = watched
    dog.expect("trainer 3", ActorChannel(actor, "trainer 3").call("work", 600))
    assert eventually(dog.poll) == ["Still running, but without an answer to one request for 2 s: trainer 3."]
    assert dog.kill_silent() == []


@pytest.mark.slow
@pytest.mark.parametrize(("role", "who"), [("Trainer", "Trainer"), ("SparseShard", "Sparse shard 0")])
def test_a_signal_ends_a_frozen_job_at_a_checkpoint(
    ray_cluster, counted_job, saved_rows, actors, monkeypatch, role, who
):
    job, frozen, lines = counted_job(20_000), [], []

    def show(_, event):
        if event["event"] == "progress" and not frozen:
            frozen.append(actors(role)[0])
            frozen[0].suspend()
            signal.raise_signal(signal.SIGINT)
        lines.append(event.get("text", ""))

    monkeypatch.setattr(ProgressBar, "show", show)
    with pytest.raises(KeyboardInterrupt, match="--resume"):
        rayps.train(**job, mode="sync", trainers=2, transport="rpc", passes=10**6)
    named = [line for line in lines if "has not answered for 20 s" in line]
    assert len(named) == 1 and named[0].startswith(who)
    assert not frozen[0].is_running()
    monkeypatch.undo()
    passes = int(saved_rows(max((job["out"] / "checkpoints").iterdir()))["value"][:, 0].max()) + 1
    rayps.train(out=job["out"], resume=True, passes=passes, local=True)
    assert saved_rows(job["out"])["value"][:, 0].tolist() == [passes] * 20_000
