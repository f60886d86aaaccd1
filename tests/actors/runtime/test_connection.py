import http.server
import subprocess
import sys
import threading

import pytest
import ray

import rayps
from rayps.actors.runtime import connection, reachability

# Ray raises this, of no class of its own, after waiting 30 s for its node.
A_START_THAT_TIMES_OUT = """
import ray, runpy

def init(*args, **options):
    raise Exception("The current node timed out during startup.")

ray.init = init
runpy.run_module("rayps", run_name="__main__")
"""


@pytest.mark.slow
def test_a_ray_that_does_not_start_is_a_message_with_a_way_out(tmp_path):
    (tmp_path / "clicks.csv").write_text("label,item\n" + "0,a\n1,b\n" * 10)
    command = [sys.executable, "-c", A_START_THAT_TIMES_OUT, "train", "--train", "clicks.csv", "--address", "local"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "timed out during startup" in done.stderr and "--local" in done.stderr


@pytest.fixture(params=["nothing", "a server that says nothing", "a web server"])
def not_ray(request, monkeypatch):
    """The address of something on this machine that is no Ray cluster."""
    monkeypatch.setattr(connection, "_ANSWER_WITHIN_S", 0)
    monkeypatch.setattr(reachability, "_ATTEMPT_S", 0.5)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    ray.shutdown()
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        if request.param == "nothing":
            server.server_close()
        if request.param == "a web server":
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        if request.param == "a web server":
            server.shutdown()


@pytest.mark.parametrize("scheme", ["", "ray://"])
def test_an_address_that_does_not_answer_is_refused(not_ray, scheme, monkeypatch):
    with pytest.raises(rayps.InputError, match=f"cannot reach a Ray cluster at {scheme}{not_ray}"):
        rayps.Cluster(address=scheme + not_ray)
    monkeypatch.setenv("RAY_ADDRESS", scheme + not_ray)
    with pytest.raises(rayps.InputError, match="--address local"):
        rayps.Cluster()


def test_the_address_of_a_dead_cluster_gives_an_embedded_one(not_ray, tmp_path, monkeypatch):
    (tmp_path / "ray").mkdir()
    (tmp_path / "ray/ray_current_cluster").write_text(not_ray)
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    asked, said = [], []
    monkeypatch.setattr(connection, "_connect", asked.append)
    with connection.connected(None, said.append):
        assert connection.is_embedded()
    assert asked == ["local"]
    assert len(said) == 1 and f"at {not_ray} does not answer" in said[0]
