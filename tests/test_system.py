import subprocess
import sys

import pytest

# Windows has no fcntl, so importing the tables there would fail with no word of the cause.
ELSEWHERE = "import sys, runpy; sys.platform = 'darwin'; sys.modules['fcntl'] = None; "


@pytest.mark.parametrize(
    "use",
    [
        "import rayps; rayps.train",
        "from rayps import Cluster",
        "import rayps.tables.saved",
        "sys.argv[1:] = ['demo', '--local']; runpy.run_module('rayps', run_name='__main__')",
    ],
)
def test_another_system_is_told_so_at_once(use):
    done = subprocess.run([sys.executable, "-c", ELSEWHERE + use], capture_output=True, text=True)
    assert done.returncode == 1
    assert "rayps runs only on Linux, and this is darwin" in done.stderr.splitlines()[-1]
    assert "demo" not in use or "Traceback" not in done.stderr
