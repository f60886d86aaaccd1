"""A mapped file's lock excludes threads and processes, before and after a fork."""

import os
import signal
import threading
import time

import numpy as np
import pytest

from rayps.tables.memory.mapped_file import MappedFile

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(params=["named", "removed", "nameless"])
def file(request, tmp_path):
    file = MappedFile(None if request.param == "nameless" else tmp_path / "t", ".words")
    file.reserve(8)
    with file:  # so that there is something to inherit
        pass
    if request.param == "removed":
        (tmp_path / "t.words").unlink()
    return file


def take(file):
    with file:
        pass


def test_a_parent_its_threads_and_its_children_exclude_each_other(file, forked):
    total = file.array(np.int64, 1)

    def count():
        for _ in range(100):
            with file:
                seen = int(total[0])
                time.sleep(1e-5)
                total[0] = seen + 1

    children = [forked(count) for _ in range(2)]
    thread = threading.Thread(target=count)
    thread.start()
    count()
    thread.join()
    assert [child.wait() for child in children] == [0, 0]
    assert total[0] == 400


def test_a_child_gets_a_lock_that_was_held_when_it_was_forked(file, forked):
    with file:
        child = forked(take, file)
    assert child.wait() == 0


def test_a_child_does_not_keep_its_killed_parent_s_lock(tmp_path, forked):
    reading, writing = os.pipe()

    def outlast_the_test():
        signal.alarm(0)
        os.read(reading, 1)

    def die_with_the_lock_and_leave_a_child():
        os.close(writing)
        file = MappedFile(tmp_path / "t", ".words")
        take(file)
        forked(outlast_the_test)
        with file:
            os.kill(os.getpid(), signal.SIGKILL)

    assert forked(die_with_the_lock_and_leave_a_child).wait() == -signal.SIGKILL
    try:
        assert forked(take, MappedFile(tmp_path / "t", ".words")).wait() == 0
    finally:
        os.close(writing)
        os.close(reading)


def test_private_memory_needs_no_memfd_create_from_python(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    file = MappedFile(None, ".words")
    file.reserve(8)
    file.array(np.int64, 1)[0] = 7
    assert file.array(np.uint8, 8).sum() == 7
