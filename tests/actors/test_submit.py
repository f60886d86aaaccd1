"""The command line in processes of its own: under `ray job submit`, and on an embedded cluster."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import ray

BIN = Path(sys.executable).parent


@pytest.fixture
def env():
    ray.shutdown()
    # A socket's path is limited to 107 bytes.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as short:
        yield {**os.environ, "RAY_TMPDIR": short, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


def test_ray_job_submit_trains_on_the_running_cluster(env, clicks, tmp_path, ray_head):
    (work := tmp_path / "work").mkdir()
    shutil.copy(clicks["train"], work), shutil.copy(clicks["test"], work)
    job = "python -m rayps train --train train.tsv --test test.tsv --passes 1 --trainers 2 --json"
    job += f" --out {tmp_path}/run"
    with ray_head(["ray"], env=env) as head:
        submit = ["ray", "job", "submit", "--address", head.dashboard, "--working-dir", work, "--", *job.split()]
        done = subprocess.run(submit, env=env, capture_output=True, text=True)
        head.check()
        assert done.returncode == 0, done.stdout + done.stderr
        listed = subprocess.check_output(f"ray list actors --address {head.dashboard} --format json".split(), env=env)
    figures = json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))
    assert figures["rows"] == 4000
    assert figures["test"]["auc"] > 0.6
    assert (tmp_path / "run/model/manifest.json").exists()
    names = {actor["class_name"] for actor in json.loads(listed)}
    assert names >= {"Coordinator", "SparseShard", "DenseShard", "PullDense", "Trainer"}


@pytest.mark.slow
def test_a_killed_driver_leaves_no_actor_and_no_mapped_file(env, clicks, tmp_path, actors, mapped_folders, eventually):
    command = [BIN / "rayps", "train", "--train", clicks["train"], "--passes", "1000000", "--out", tmp_path / "run"]
    driver, metrics = subprocess.Popen(command, env=env), tmp_path / "run/metrics.jsonl"
    try:
        eventually(lambda: driver.poll() or (metrics.exists() and "progress" in metrics.read_text()))
        family = psutil.Process(driver.pid).children(recursive=True)
        own = [process for process in actors() if process in family]
        listening = [c.laddr.ip for process in family for c in process.net_connections() if c.status == "LISTEN"]
    finally:
        driver.kill(), driver.wait()
    assert listening
    assert set(listening) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert len(own) == 5
    eventually(lambda: not any(p.is_running() and p.status() != "zombie" for p in own) and not mapped_folders())
    for process in family:  # Ray's own agents would wait a minute for their cluster
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
