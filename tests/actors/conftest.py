import contextlib
import time

import psutil
import pytest

ROLES = ("Coordinator", "SparseShard", "DenseShard", "PullDense", "Trainer")


@pytest.fixture(scope="session")
def actors():
    """Lists the processes of rayps's actors, among those that this one has started."""

    def find(*roles):
        found = []
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                title = "".join(process.cmdline()[:1]).partition(".")[0].strip()
                if title.startswith("ray::") and title[5:] in (roles or ROLES):
                    found.append(process)
        return found

    return find


@pytest.fixture(scope="session")
def eventually():
    def wait(condition, patience_s=120):
        deadline = time.monotonic() + patience_s
        while not (value := condition()):
            assert time.monotonic() < deadline, "it never came true"
            time.sleep(0.05)
        return value

    return wait
