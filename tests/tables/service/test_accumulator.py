from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

from rayps.protos.table_pb2 import DenseTableProto
from rayps.tables.memory.shm_dir import remove_shm_dirs
from rayps.tables.optim.config import updater_for
from rayps.tables.service.requests import DenseRequest, SyncStep
from rayps.tables.service.shards import DenseShard
from rayps.tables.storage.dedup import RequestId
from rayps.workers.runtime.launcher import new_job_id


@pytest.fixture
def shard():
    job_id = new_job_id()
    shard = DenseShard(job_id, 0, 1)
    shard.create(DenseTableProto(name="w", updater=updater_for("sum"), param=[{"shape": [1]}]))
    yield shard
    remove_shm_dirs(job_id)


def push(shard, amount, *, step, needs, rank=0, size=1, group=0, groups=1, max_lag=0):
    request = DenseRequest({"w": np.float32([amount])}, {}, ("w",), RequestId(1, 1), None, False)
    return shard.push_pull_sync(SyncStep(group, rank, size, groups, 0, step, needs, max_lag), request)["w"][0]


@pytest.mark.parametrize("staleness", [0, 2])
def test_the_fastest_runs_just_staleness_steps_ahead(shard, staleness):
    for step in range(staleness):
        assert push(shard, 1, step=step, needs=step + 1 - staleness, size=2) == 0
    with ThreadPoolExecutor() as pool:
        ahead = pool.submit(push, shard, 1, step=staleness, needs=1, size=2)
        assert not wait([ahead], 0.1).done
        assert push(shard, 10, step=0, needs=1, rank=1, size=2) == 11
        assert ahead.result() == 11


def test_a_step_that_is_sent_again_counts_once(shard):
    for rank in 0, 0, 1, 1, 0:
        total = push(shard, 10**rank, step=0, needs=0, rank=rank, size=2)
    assert total == 11


def test_a_push_that_lags_too_far_is_discarded(shard):
    how = {"needs": 0, "groups": 2, "max_lag": 3}
    for step in range(2):
        push(shard, 1, step=step, **how)
    assert push(shard, 100, step=0, group=1, **how) == 2  # the third push since its last
    assert push(shard, 100, step=1, group=1, **how) == 102
    assert shard.discarded_steps(2) == 1
