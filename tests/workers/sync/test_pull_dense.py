import threading

import numpy as np
import pytest

from rayps.protos.errors import JobError
from rayps.tables.optim.schedules import Timestep
from rayps.tables.service.clients import DenseClient
from rayps.tables.service.stubs import DenseShardStub
from rayps.tables.storage import replica
from rayps.workers.coordinator.worker_group import WorkerGroup
from rayps.workers.messages import NodeContext
from rayps.workers.runtime.launcher import ActorLostError
from rayps.workers.runtime.local import LocalLauncher
from rayps.workers.shards.manager import ShardManager
from rayps.workers.spec import DENSE
from rayps.workers.sync.pull_dense import PullDense


@pytest.fixture
def nodes(clicks, compiled):
    """Makes the pull-dense workers of some nodes with three trainers each, over one dense shard."""
    launcher = LocalLauncher()

    def make(count=1, weight=1, share=1, **rule):
        settings = {"train": clicks["train"], "model": "lr", "optimizer": "sgd", "lr": 1, "trainers": 3 * count}
        fields = {f"trainer.pull_dense_param.{name}": value for name, value in rule.items()}
        spec, _ = compiled(**settings, set={**fields, "pull_share": share})
        shards = ShardManager(launcher, 0, 1, [launcher.node]).published
        DenseClient([shards.dense[0].primary], None).create(spec.dense_table)
        workers = [PullDense(spec, NodeContext(launcher.node, number, 3, shards, weight)) for number in range(count)]
        for worker in workers:
            worker.load()
            worker.state.working[:] = True
        return workers

    yield make
    launcher.close()


def pull_times(worker, until_ms, step_ms):
    """Run the worker under a fake clock, while trainer i makes a step every step_ms[i]."""
    now, times, pulls = 0, [], worker.state.pulls[0]

    def sleep(seconds):
        nonlocal now, pulls
        if worker.state.pulls[0] > pulls:
            times.append(now)
        now, pulls = now + round(seconds * 1000), worker.state.pulls[0]
        if now > until_ms:
            raise StopIteration
        worker.state.steps[:] = [now // period for period in step_ms]

    worker.watch(sleep)
    return times


def test_it_pulls_when_the_slowest_has_made_threshold_steps(nodes):
    (worker,) = nodes(threshold=3, sleep_time_ms=1)
    assert pull_times(worker, 100, [1, 10, 2]) == [30, 60, 90]


def test_it_looks_only_every_sleep_time(nodes):
    (worker,) = nodes(threshold=1, sleep_time_ms=25)
    assert pull_times(worker, 100, [1, 1, 1]) == [25, 50, 75, 100]


def test_only_the_first_device_num_trainers_hold_a_pull_back(nodes):
    (worker,) = nodes(threshold=2, sleep_time_ms=1, device_num=2)
    assert pull_times(worker, 35, [1, 5, 1000]) == [10, 20, 30]


def test_a_trainer_that_has_finished_holds_nothing_back(nodes):
    (worker,) = nodes(threshold=2, sleep_time_ms=1)
    worker.state.working[2] = False
    assert pull_times(worker, 35, [1, 5, 1000]) == [10, 20, 30]
    worker.state.working[:] = False
    assert pull_times(worker, 35, [1, 1, 1]) == []


def step(worker, amount):
    worker.state.replica.step(np.full(len(worker.state.replica.values), -amount, np.float32), Timestep())


def test_replicas_on_one_node_end_with_the_sum_of_everyones_steps(nodes):
    first, second = nodes(2)
    step(first, 1), step(second, 10)
    first.exchange(), step(first, 100), second.exchange(), first.exchange(), second.exchange()
    assert set(first.state.replica.values) == set(second.state.replica.values) == {111}


def test_nodes_end_with_the_mean_of_their_steps(nodes):
    first, second = nodes(2, weight=1 / 2)
    step(first, 2), step(second, 10)
    first.exchange(), step(first, 100), second.exchange(), first.exchange(), second.exchange()
    assert set(first.state.replica.values) == set(second.state.replica.values) == {56}


def test_a_node_weighs_as_much_as_its_trainers(clicks, compiled):
    launcher = LocalLauncher()
    spec, _ = compiled(train=clicks["train"], model="lr", trainers=4)
    try:
        shards = ShardManager(launcher, 1, 1, ["local"])
        workers = WorkerGroup(launcher, spec, shards, ["local", "local", "local", "far"], print)
        assert [node.merge_weight for node in workers.nodes] == [3 / 4, 1 / 4]
    finally:
        launcher.close()


def test_many_nodes_that_each_correct_the_same_error_do_not_overshoot(nodes):
    workers = nodes(8, weight=1 / 8)
    for _ in range(30):
        for worker in workers:
            step(worker, 0.9 * (5 - worker.state.replica.values[0]))
        for worker in workers:
            worker.exchange()
    assert [worker.state.replica.values[0] for worker in workers] == pytest.approx([5] * 8, abs=0.01)


def test_steps_made_during_an_exchange_are_kept_and_a_cut_one_counts_once(nodes):
    first, second = nodes(2)
    step(second, 10), second.exchange(), step(first, 1)
    shards = first._client

    def dies_before_the_reply(delta, request_id):
        shards.push_pull(deltas={DENSE: delta}, request_id=request_id).values()
        step(first, 100)
        raise ProcessLookupError

    with pytest.raises(ProcessLookupError):
        first.state.replica.reconcile(dies_before_the_reply)
    first.exchange()
    assert set(first.state.replica.values) == set(shards.push_pull(pulls=[DENSE]).values()[DENSE]) == {111}


@pytest.mark.parametrize("others_step", [0, 10])
def test_an_exchange_that_dies_at_its_very_end_changes_nothing_when_finished(nodes, others_step):
    first, second = nodes(2)
    step(second, others_step), second.exchange(), step(first, 1), first.exchange()
    first.state.replica._head[replica._STAGES] -= 1
    first.exchange(), second.exchange()
    assert set(first.state.replica.values) == set(second.state.replica.values) == {1 + others_step}


@pytest.mark.parametrize(
    ("cause", "raised", "message"),
    [
        (ActorLostError("dense shard 0", "its node has gone"), ActorLostError, "dense shard 0 was lost"),
        (MemoryError("no room"), MemoryError, "no room"),
        (SystemExit(3), JobError, "(?s)pull-dense 0 has stopped.*SystemExit: 3"),
        (KeyboardInterrupt(), JobError, "(?s)pull-dense 0 has stopped.*KeyboardInterrupt"),
    ],
)
def test_check_passes_during_an_exchange_and_then_raises_what_ended_the_thread(nodes, cause, raised, message):
    (worker,) = nodes(threshold=1)
    exchange_lock = threading.Event()
    checked_meanwhile = threading.Event()

    class FailingShard:
        def call(self, *_):
            exchange_lock.set()
            assert checked_meanwhile.wait(60), "check waited for the exchange"
            raise cause

    worker._client._counted[0] = DenseShardStub(FailingShard())
    worker.state.steps[:] = 1
    worker.start()
    assert exchange_lock.wait(60)
    worker.check()
    checked_meanwhile.set()
    worker._thread.join()
    for _ in range(2):
        with pytest.raises(raised, match=message):
            worker.check()


def test_a_pull_takes_in_its_share_of_the_difference_and_a_pause_the_rest(nodes):
    first, second = nodes(2, weight=0.5, share=0.25, threshold=1)
    first.state.replica.values[:] += 8
    first.exchange()
    taken = []
    for step in 1, 2:
        second.state.steps[:] = step
        second.poll()
        taken.append(second.state.replica.values[0])
    second.exchange()
    assert [*taken, second.state.replica.values[0]] == [1, 1.75, 4]
