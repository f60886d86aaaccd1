"""Trainers' own dense weights against the node's replica, by arithmetic."""

from types import SimpleNamespace

import numpy as np
import pytest

import rayps
from rayps.protos.updater_pb2 import PARAMETER_MOMENTUM, PARAMETER_VALUE
from rayps.tables.memory.shm_dir import ShmDir
from rayps.tables.optim.schedules import Timestep
from rayps.tables.storage.replica import Replica
from rayps.workers.messages import NodeContext, Progress, TrainerContext
from rayps.workers.runtime.local import LocalLauncher
from rayps.workers.sync.local_steps import LocalStepsSync


class Model:
    def bind(self, weights):
        self.weights = weights


@pytest.fixture
def node(clicks, compiled):
    """Makes a replica at zero, and the `DenseSync` and the model of each of its two trainers."""
    launcher = LocalLauncher()

    def make(optimizer):
        spec, _ = compiled(train=clicks["train"], model="lr", optimizer=optimizer, lr=1, set={"local_steps": 2})
        replica = Replica(ShmDir(launcher.job_id, "replica"), spec.dense_table)
        models = [Model(), Model()]
        context = NodeContext("", 0, 2, None)
        syncs = [
            LocalStepsSync(model, replica, Progress(), spec, context, TrainerContext(rank, rank, rank, 0))
            for rank, model in enumerate(models)
        ]
        return replica, list(zip(syncs, models, strict=True))

    yield make
    launcher.close()


def step(trainer, grad):
    """Make a step, and return the weight that it saw."""
    sync, model = trainer
    sync.pull(None)
    seen = model.weights[0]
    model.dense_grads = np.full_like(model.weights, grad)
    sync.push(SimpleNamespace(at=Timestep(), end=Progress(1, 1)))
    return seen


def test_the_replica_gets_the_mean_of_the_trainers_steps_and_they_go_halfway_to_it(node):
    replica, (first, second) = node("sgd")
    assert [step(first, -4), step(second, -8), replica.values[0]] == [0, 0, 0]
    assert [step(first, -4), replica.values[0]] == [4, 4]
    assert [step(second, -8), replica.values[0]] == [8, 12]
    assert [step(first, -2), step(second, 0)] == [(8 + 4) / 2, (16 + 12) / 2]
    for sync, _ in first, second:
        sync.drain()
    assert set(replica.values) == {(4 + 4 + 2 + 8 + 8) / 2}
    assert [step(first, 0), step(second, 0)] == [13, 13]


def test_at_a_pause_the_replica_has_the_first_trainers_optimizer_state(node):
    replica, trainers = node("momentum")
    for trainer, grad in zip(trainers, (-2, -6), strict=True):
        step(trainer, grad)
    for sync, _ in reversed(trainers):
        sync.drain()
    buffers = replica.state().buffers
    assert (set(buffers[PARAMETER_VALUE]), set(buffers[PARAMETER_MOMENTUM])) == ({4}, {2})


def test_many_trainers_of_a_node_take_local_steps_unless_weights_are_averaged(clicks, compiled):
    assert [compiled(**clicks, passes=1, trainers=count)[0].sync.local_steps for count in (2, 3)] == [0, 1]
    assert compiled(**clicks, trainers=3)[0].sync.local_steps == 0
    with pytest.raises(rayps.InputError, match="local_steps cannot go with"):
        compiled(**clicks, set={"local_steps": 2})
