"""A push is whole or absent, and counts once, however its process dies."""

import os
import random
import signal
import sys
import time

import numpy as np
import pytest

from rayps.protos.errors import JobError
from rayps.protos.table_pb2 import SparseTableProto
from rayps.tables.memory.shm_dir import remove_shm_dirs
from rayps.tables.optim.config import updater_for
from rayps.tables.service.shards import SparseShard
from rayps.tables.storage.dedup import DEDUP_WORDS, MAX_IN_FLIGHT, SENDERS, DedupLog, RequestId
from rayps.tables.storage.index import SEGMENTS
from rayps.tables.storage.sparse import SparsePartition

# The children run only kernels that are already loaded, and take no lock that another thread could hold.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def table_of(**fields):
    return SparseTableProto(dim=4, updater=updater_for("sum"), init={"type": "kConstant", "value": 0}, **fields)


def push(partition, keys, sequence):
    partition.push(np.asarray(keys, np.uint64), np.ones((len(keys), 4), np.float32), RequestId(1, sequence))


def in_a_child(work, *arguments):
    if child := os.fork():
        return child
    try:
        work(*arguments)
        os._exit(0)
    finally:
        os._exit(1)


def was_killed(child):
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def die_at_line(number):
    """Kill this process when it reaches that many lines of the modules that change shared memory."""
    left = iter(range(number, -1, -1))

    def on_line(_frame, event, _argument):
        if event == "line" and not next(left):
            os.kill(os.getpid(), signal.SIGKILL)
        return on_line

    files = tuple(f"tables/storage/{name}.py" for name in ("rows", "half_rows", "store", "dedup", "index"))
    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename.endswith(files) else None)


def assert_every_key_has_its_own_row(partition):
    count = partition.count()
    rows = np.concatenate([partition.index.items(segment)[1] for segment in range(SEGMENTS)])
    assert count == len(rows) == len(set(rows.tolist()))


@pytest.mark.parametrize("precision", ["FLOAT32", pytest.param("BFLOAT16", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_kill_at_every_line_of_a_push(tmp_path, precision):
    table, keys, outcomes = table_of(precision=precision), np.arange(40, dtype=np.uint64), []

    def doomed(stem, line):
        partition = SparsePartition(stem, table)
        die_at_line(line)
        push(partition, keys, 2)

    for line in range(1000):
        partition = SparsePartition(tmp_path / str(line), table)
        push(partition, [*keys[:20], 100, 101], 1)
        partition.remove(np.array([100, 101], np.uint64))
        killed = was_killed(in_a_child(doomed, tmp_path / str(line), line))
        added = partition.pull(keys, create=False) - (keys < 20)[:, None]
        assert added.min() == added.max() == partition.rows.applied(RequestId(1, 2)) == partition.rows.time[0] - 1
        outcomes.append(added.min())
        push(partition, keys, 2)
        assert (partition.pull(keys, create=False) == 1 + (keys < 20)[:, None]).all()
        assert_every_key_has_its_own_row(partition)
        assert partition.rows.count == 40
        if not killed:
            break
    assert not killed and outcomes == sorted(outcomes) and outcomes.count(0) > 20 < outcomes.count(1)


@pytest.mark.parametrize("fields", [{}, {"eviction": {"max_idle_updates": 4, "automatic": True}}, {"geo_trainers": 2}])
@pytest.mark.sampled(every=2)
def test_kills_at_random_moments_while_a_table_grows(tables, fields):
    ours, rng = tables().create(rule="sum", **fields), random.Random(0)
    partition = ours.sparse.mapped[0].partition("t")

    def keys_of(sequence):
        return np.concatenate([np.arange(500), 3000 * sequence + np.arange(3000)])

    def sender(first):
        reopened = SparseShard(ours.job_id, 0, 1, must_exist=True).partition("t")
        for sequence in range(first, 10**6):
            push(reopened, keys_of(sequence), sequence)

    done = 8
    for sequence in range(1, done + 1):
        push(partition, keys_of(sequence), sequence)
    for _ in range(25):
        child = in_a_child(sender, done - 3)  # as a retry would, it repeats some
        while partition.rows.time[0] == done and not os.waitpid(child, os.WNOHANG)[0]:
            time.sleep(0.0005)
        time.sleep(rng.uniform(0, 0.003))
        os.kill(child, signal.SIGKILL)
        assert was_killed(child)
        done = partition.clocks().clock
        assert (ours.pull(np.arange(500)) == done).all()
        assert (ours.pull(keys_of(done)[500:]) == 1).all() and not ours.pull(keys_of(done + 1)[500:]).any()
    assert_every_key_has_its_own_row(partition)
    if "eviction" not in fields:
        assert (ours.pull(np.arange(3000, 3000 * (done + 1))) == 1).all()


def test_processes_that_push_at_once_lose_nothing(tmp_path):
    partition = SparsePartition(tmp_path / "t", table_of())
    push(partition, np.arange(2000), 1)

    def sender(number):
        reopened = SparsePartition(tmp_path / "t", table_of())
        for sequence in range(1, 101):
            keys = np.arange(30 * sequence, dtype=np.uint64)
            reopened.push(keys, np.ones((len(keys), 4), np.float32), RequestId(number, sequence))

    assert not any([was_killed(child) for child in [in_a_child(sender, number) for number in (2, 3, 4)]])  # noqa: C419
    keys = np.arange(3000, dtype=np.uint64)
    assert np.array_equal(partition.pull(keys, create=False)[:, 0], 3 * (100 - keys // 30) + (keys < 2000))


def test_a_shard_whose_files_are_gone_says_so(tables):
    ours = tables(2)
    remove_shm_dirs(ours.job_id)
    with pytest.raises(JobError, match="sparse-shard-1 are gone"):
        SparseShard(ours.job_id, 1, 2, must_exist=True)


@pytest.mark.parametrize("first", [1, 2**32 - 50])
def test_the_dedup_log_agrees_with_a_set(first):
    log, twin, rng = DedupLog(np.zeros(DEDUP_WORDS, np.uint64)), set(), random.Random(0)
    for start in range(first, first + 200, MAX_IN_FLIGHT):
        in_flight = [RequestId(sender, start + ahead) for sender in (1, 2**62) for ahead in range(MAX_IN_FLIGHT)]
        calls = in_flight * 2 + rng.sample(sorted(twin), min(len(twin), 9))
        for request_id in rng.sample(calls, len(calls)):
            assert log.contains(request_id) == (request_id in twin)
            if request_id not in twin:
                log.record(request_id)
                twin.add(request_id)


def test_a_full_dedup_log_forgets_the_sender_that_has_been_silent_longest():
    log = DedupLog(np.zeros(DEDUP_WORDS, np.uint64))
    for request_id in *(RequestId(sender, 1) for sender in range(1, SENDERS + 1)), RequestId(1, 2), RequestId(9999, 1):
        log.record(request_id)
    assert [log.contains(RequestId(sender, 1)) for sender in (1, 2, 3, 9999)] == [True, False, True, True]
