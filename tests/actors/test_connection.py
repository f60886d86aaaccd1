import subprocess
import sys

# Ray raises this, of no class of its own, after waiting 30 s for its node.
A_START_THAT_TIMES_OUT = """
import ray, runpy

def init(*args, **options):
    raise Exception("The current node timed out during startup.")

ray.init = init
runpy.run_module("rayps", run_name="__main__")
"""


def test_a_ray_that_does_not_start_is_a_message_with_a_way_out(tmp_path):
    (tmp_path / "clicks.csv").write_text("label,item\n" + "0,a\n1,b\n" * 10)
    command = [sys.executable, "-c", A_START_THAT_TIMES_OUT, "train", "--train", "clicks.csv", "--address", "local"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "timed out during startup" in done.stderr and "--local" in done.stderr
