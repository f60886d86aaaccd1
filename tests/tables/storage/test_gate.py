"""Exact changes and in-place steps never undo each other."""

import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

from rayps.protos.table_pb2 import DenseTableProto, SparseTableProto
from rayps.tables.memory.mapped_file import MappedFile
from rayps.tables.optim.config import updater_for
from rayps.tables.optim.schedules import Timestep
from rayps.tables.storage.dedup import RequestId
from rayps.tables.storage.dense import DensePartition
from rayps.tables.storage.sparse import SparsePartition

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

KEYS = np.arange(2000, dtype=np.uint64)


class Sparse:
    """Each step and each push adds one to the first column of every row: a counter, which stays float32."""

    def __init__(self, stem, precision="FLOAT32"):
        table = SparseTableProto(
            dim=8, counters=True, updater=updater_for("sum"), init={"type": "kConstant"}, precision=precision
        )
        self.partition = SparsePartition(stem, table)
        self._rows = self.partition.resolve(KEYS)
        self._ones = np.ones((len(KEYS), 8), np.float32)

    def step(self):
        self.partition.rows.update_in_place(self._rows, self._ones, Timestep())

    def push(self, request_id):
        self.partition.push(KEYS, self._ones, request_id)

    def totals(self):
        return set(self.partition.pull(KEYS, create=False)[:, 0].tolist())


class Dense:
    def __init__(self, stem):
        self.partition = DensePartition(stem, DenseTableProto(updater=updater_for("sum"), param=[{"shape": [20_000]}]))
        self._ones = np.ones(20_000, np.float32)

    def step(self):
        self.partition.step_in_place(self._ones, Timestep())

    def push(self, request_id):
        self.partition.push(self._ones, request_id)

    def totals(self):
        return set(self.partition.pull().tolist())


def warmed(table):
    """With one step and one push, which load the kernels."""
    table.step()
    table.push(RequestId(1, 1))
    return table


def shared_words(count):
    file = MappedFile(None, ".words")
    file.reserve(8 * count)
    return file.array(np.int64, count)


def push_many(table, sender, count):
    for sequence in range(1, count + 1):
        table.push(RequestId(sender, sequence))


@pytest.mark.parametrize("pushers", ["processes", "threads"])
@pytest.mark.parametrize("kind", [Sparse, lambda stem: Sparse(stem, "BFLOAT16"), Dense], ids=["32", "16", "dense"])
def test_one_stepper_and_two_pushers_lose_nothing(tmp_path, forked, kind, pushers):
    table, steps = warmed(kind(tmp_path / "t")), 0
    if pushers == "threads":
        threads = [threading.Thread(target=push_many, args=(table, sender, 150)) for sender in (2, 3)]
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            table.step()
            steps += 1
    else:
        children = [forked(push_many, table, sender, 150) for sender in (2, 3)]
        while not all(os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) for child in children):
            table.step()
            steps += 1
        assert [child.wait() for child in children] == [0, 0]
    assert table.totals() == {2 + 300 + steps}
    assert table.partition.rows.time[0] == 2 + 300 + steps


def test_steps_that_always_overlap_do_not_starve_a_push(tmp_path, forked):
    table, begun = warmed(Dense(tmp_path / "t")), shared_words(2)
    rows = table.partition.rows

    def relay(own):
        """Each step lasts until the other process has begun a later one, or else for a long time."""
        step = rows._step

        def long_step(*arguments):
            begun[own] = begun.max() + 1
            for _ in range(200):
                if begun[1 - own] < begun[own]:
                    time.sleep(0.001)
            return step(*arguments)

        rows._step = long_step
        while True:
            table.step()

    steppers = [forked(relay, own) for own in (0, 1)]
    while begun.min() < 10:
        time.sleep(0.001)
    push_many(table, 2, 1)
    assert [stepper.kill() for stepper in steppers] == [-signal.SIGKILL] * 2  # so they had not stopped


def die_at_line(number):
    """Kill this process when it reaches that many lines of rows.py and locks.py."""
    left = iter(range(number, -1, -1))

    def on_line(_frame, event, _argument):
        if event == "line" and not next(left):
            os.kill(os.getpid(), signal.SIGKILL)
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename.endswith(("/rows.py", "/locks.py")) else None)


@pytest.mark.slow
def test_a_step_after_a_pusher_s_death_at_any_line_is_kept(tmp_path, forked):
    table, expected = warmed(Dense(tmp_path / "t")), 2

    def doomed(line):
        die_at_line(line)
        table.push(RequestId(2, line + 1))

    for line in range(1000):
        status = forked(doomed, line).wait()
        table.step()
        table.push(RequestId(2, line + 1))  # as a retry would
        expected += 2
        assert table.totals() == {expected}
        assert table.partition.rows.time[0] == expected
        if status != -signal.SIGKILL:
            break
    assert status == 0 and line > 40


def test_a_stepper_that_dies_in_its_step_holds_no_push_back(tmp_path, forked):
    table = warmed(Dense(tmp_path / "t"))

    def doomed():
        table.partition.rows._step = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        table.step()

    assert forked(doomed).wait() == -signal.SIGKILL
    assert forked(push_many, table, 2, 1).wait() == 0
    assert table.totals() == {3}
