"""A real cluster that wants a token, lacks rayps and cannot see the notebook's folder. Each notebook is a process."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import ray
from packaging.version import Version

import rayps

APART = ["unshare", "--mount", "--map-root-user"]
PREAMBLE = """
import json, os, sys
import numpy as np, ray, rayps
CLIENT, ATTACHED = sys.argv[1:]
def tell(**found): print(json.dumps(found))
def refusal(action):
    try: action()
    except rayps.InputError as error: return str(error)
"""


@pytest.fixture(scope="module")
def distant(tmp_path_factory, ray_head):
    home, bare = tmp_path_factory.mktemp("notebook"), tmp_path_factory.mktemp("bare")
    hiding = [*APART, "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', home]
    if not shutil.which("unshare") or subprocess.run([*hiding, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace, to keep a folder from the cluster")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bare], check=True)
    # The .pth files of a borrowed folder are not read, so this lends every package but the editable rayps.
    (next(bare.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    scratch = Path(tempfile.mkdtemp(prefix="ray"))
    env = os.environ | {
        "RAY_TMPDIR": str(scratch),  # or other programs would take this for the machine's running cluster
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_metrics_report_interval_ms": "500",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GRPC_ENABLE_FORK_SUPPORT": "0",  # gRPC's fork handlers now and then abort Ray Client's server: Ray's #63202
    }
    ray_command = [*hiding, bare / "bin/python", "-m", "ray.scripts.scripts"]
    flags = "--include-dashboard=false", "--object-store-memory=200000000"

    def notebook(code, **variables):
        script = [sys.executable, "-c", PREAMBLE + textwrap.dedent(code), head.client, head.address]
        head.check()
        for _ in range(3):
            done = subprocess.run(script, env=env | variables, cwd=home, capture_output=True, text=True, timeout=300)
            head.check()
            if "Starting Ray client server failed" not in done.stderr:  # Ray's own fault, before rayps has begun
                break
        assert done.returncode == 0, done.stderr
        return SimpleNamespace(**json.loads(done.stdout.splitlines()[-1]), said=done.stderr)

    try:
        with ray_head(ray_command, *flags, env=env, cwd=bare) as head:
            yield SimpleNamespace(notebook=notebook, home=home, scratch=scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@pytest.mark.slow
def test_a_run_goes_up_through_ray_client_and_its_saves_come_down(distant, clicks):
    home, same = distant.home, {"model": "lr", "trainers": 1, "mode": "sync", "batch": 500}
    shutil.copy(clicks["train"], home / "train.tsv")
    shutil.copy(clicks["test"], home / "test.tsv")
    rayps.train(train=home / "train.tsv", passes=1, local=True, out=home / "run", **same)
    unbroken = rayps.train(train=home / "train.tsv", passes=3, local=True, out=home / "unbroken", **same)

    found = distant.notebook("""
        import pandas as pd
        names = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
        frame = pd.read_csv("test.tsv", sep="\\t", names=names, dtype=dict.fromkeys(names[14:], str))
        ray.init(CLIENT)
        bare = ray.get(ray.remote(lambda: __import__("importlib.util").util.find_spec("rayps") is None).remote())
        result = rayps.train(
            train="train.tsv", test=frame, passes=3, out="run", resume=True,
            set={"checkpoint_freq": 4, "keep_checkpoints": 1},
        )
        unseen = refusal(lambda: rayps.train(
            train="train.tsv", model="lr", out="warm", set={"checkpoint_path": os.path.abspath("run")}
        ))
        tell(bare=bare, figures=result.as_dict(), scores=result.model.predict(frame).tolist(), unseen=unseen)
    """)

    assert found.bare and "so it is sent there" in found.said
    assert (found.figures["rows"], found.figures["test"]["rows"]) == (12_000, 1000)
    np.testing.assert_allclose(found.scores, unbroken.model.predict(clicks["test"]), atol=1e-6)
    (checkpoint,) = (home / "run/checkpoints").iterdir()
    assert f"Checkpoint at step 20: {checkpoint}" in found.said
    assert len(rayps.load(checkpoint).predict(clicks["test"])) == 1000
    assert len(os.listdir(home / "run/model")) == len(os.listdir(home / "unbroken/model"))
    assert f"cannot see {home}/run/model" in found.unseen and not (home / "warm").exists()
    assert not list(distant.scratch.glob("rayps-*-stage"))


@pytest.mark.slow
def test_named_tables_outlive_their_notebook(distant):
    distant.notebook("""
        cluster = rayps.Cluster(1, name="shop", address=CLIENT)
        cluster.sparse_table("items", 2, optimizer="sgd", lr=1, init=0).push([7, 8], [[1, 2], [3, 4]])
        cluster.save("saved")
        tell()
    """)
    found = distant.notebook("""
        ray.init(ATTACHED, log_to_driver=False)
        wrong = refusal(lambda: rayps.Cluster(2, name="shop"))
        cluster = rayps.Cluster(name="shop", transport="rpc")
        rows = cluster.table("items").pull([7, 8]).tolist()
        cluster.destroy()
        tell(wrong=wrong, rows=rows, left=ray.util.list_named_actors(all_namespaces=True))
    """)

    assert found.rows == [[-1, -2], [-3, -4]]
    assert "has 1 shards, not 2" in found.wrong
    assert not [actor for actor in found.left if actor["namespace"] == "rayps"]
    with rayps.Cluster(local=True) as cluster:
        cluster.load(distant.home / "saved")
        assert cluster.table("items").pull([7, 8]).tolist() == found.rows


def test_events_reach_rays_own_metrics(distant):
    found = distant.notebook("""
        import http.client, time
        from rayps.actors.metrics import RunMetrics
        ray.init(ATTACHED)
        metrics, text, deadline = RunMetrics("first"), "", time.monotonic() + 60
        metrics.record({"event": "start", "rows": 100})
        metrics.record({"event": "test", "metrics": {"auc": 0.75, "calibration": None}})
        for rows in (300, 1100):
            metrics.record({"event": "progress", "rows": rows, "loss": 0.5})
        while not all(f"ray_rayps_{name}" in text for name in ("rows", "loss")) and time.monotonic() < deadline:
            time.sleep(0.2)
            connection = http.client.HTTPConnection("127.0.0.1", ray.nodes()[0]["MetricsExportPort"])
            connection.request("GET", "/metrics", headers={"Authorization": "Bearer " + os.environ["RAY_AUTH_TOKEN"]})
            text = connection.getresponse().read().decode()
        lines = [line for line in text.splitlines() if 'run="first"' in line]
        tell(values={line.partition("{")[0]: float(line.split()[-1]) for line in lines})
    """)
    assert (
        found.values.items()
        >= {"ray_rayps_rows_total": 1000, "ray_rayps_loss": 0.5, "ray_rayps_measured": 0.75}.items()
    )


def test_a_cluster_that_will_not_do_is_bad_input(distant):
    code = """tell(
        token=refusal(lambda: rayps.Cluster(address=CLIENT)),
        dashboard=refusal(lambda: rayps.Cluster(address="http://127.0.0.1:8265")),
        embedded=refusal(lambda: rayps.Cluster(name="shop", address="local")),
    )"""
    found = distant.notebook(code, RAY_AUTH_TOKEN="wrong")
    if Version(ray.__version__) >= Version("2.52"):  # the first with tokens
        assert "cannot reach a Ray cluster" in found.token and "token" in found.token
    assert "ray://" in found.dashboard and "ray start --head" in found.embedded
