import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_parsers_with_bounds_checks(pytestconfig):
    """In a process of its own, with a cache of its own: Numba's cache does not tell checked builds from others."""
    env = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(pytestconfig.cache.mkdir("bounds-checked"))}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", Path(__file__).with_name("fuzz_parsers.py")]
    done = subprocess.run(command, env=env, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
