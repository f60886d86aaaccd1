import math
from types import SimpleNamespace

import pytest

from rayps.tables.memory import mapped_file
from rayps.tables.memory.mapped_file import MappedFile


@pytest.mark.parametrize(("slow_s", "requests"), [(math.inf, 4), (-1, 1)])
def test_a_slow_huge_page_is_the_last_for_a_while(monkeypatch, slow_s, requests):
    advice = []
    madvise = mapped_file.libc.madvise
    monkeypatch.setattr(mapped_file.libc, "madvise", lambda *given: advice.append(given[2]) or madvise(*given))
    monkeypatch.setattr(mapped_file, "time", SimpleNamespace(monotonic=lambda: 1, thread_time=iter(range(99)).__next__))
    monkeypatch.setattr(mapped_file, "_SLOW_HUGE_PAGE_S", slow_s)
    monkeypatch.setattr(mapped_file, "_no_huge_pages_until", 0)
    file = MappedFile(None, ".rows")
    file.reserve(8 << 20)
    assert advice.count(mapped_file._MADV_COLLAPSE) == requests
    assert file.allocated_bytes() == 8 << 20 and not file.array("u1", 8 << 20).any()
