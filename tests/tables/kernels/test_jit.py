import os
import threading
import time

import pytest

from rayps.tables.kernels import jit


@pytest.mark.parametrize(("limit", "threads"), [(None, 8), (3, 3), (1, 1), (20, 8)])
def test_a_large_call_is_shared_among_the_processes_own_share_of_the_cores(monkeypatch, request, limit, threads):
    def work(_):
        time.sleep(0.01)
        return threading.get_ident()

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    request.addfinalizer(lambda: jit.limit_threads(None))
    jit.limit_threads(limit)
    assert len(jit.thread_slices(100 * jit.ROWS_WORTH_A_THREAD)) == threads
    assert len(set(jit.for_each(work, range(16)))) <= threads
