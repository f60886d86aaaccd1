"""`rayps serve` and its Serve application, over HTTP on loopback."""

import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import requests
import yaml

import rayps

from ..jobs.stream_kit import numbered
from ..jobs.test_publishing import Publishing
from ..waiting import wait_for
from .conftest import QUIET_PORTS, listens

PAGE = Path(__file__).parents[2] / "docs/serving.md"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)


@pytest.fixture
def port():
    return next(port for port in QUIET_PORTS if not listens(port))


def test_the_page_goes_from_a_folder_of_logs_to_fresh_scores(_ray_at_exit, tmp_path, port, monkeypatch):
    _ray_at_exit.shutdown()
    script = "set -e\n" + "".join(blocks("sh")).replace("8000", str(port))
    # A busy machine may need more than the page's five seconds.
    script = script.replace("sleep 5", 'before=$(scores); while [ "$(scores)" = "$before" ]; do sleep 0.2; done')
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "*"}
    with psutil.Popen(["bash", "-c", script], cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True) as shell:
        try:
            output = shell.communicate(timeout=240)[0]
        except subprocess.TimeoutExpired:
            for process in [*shell.children(recursive=True), shell]:
                process.kill()
            raise
    assert shell.returncode == 0 and not listens(port)
    first, second = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
    assert second["version"] > first["version"]
    assert first["scores"][0] > first["scores"][1] < second["scores"][1]

    monkeypatch.chdir(tmp_path)
    names = {"rayps": rayps}
    exec(blocks("python")[0], names)
    names["model"].close()
    served = rayps.load("live", version=second["version"]).rank({"user_id": 7}, {"item_id": ["tea", "cocoa"]})
    assert second["scores"] == served.tolist()


@pytest.mark.parametrize("args", [{"num_replicas": 2}, {"shards": 2}], ids=str)
@pytest.mark.slow
def test_versions_are_swapped_under_load_and_bad_requests_are_refused(args, ray_cluster, tmp_path, port):
    from ray import serve
    from ray._common.utils import import_attr
    from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled

    job = Publishing(tmp_path)
    job.train(numbered(0, 100))
    (config,) = yaml.safe_load(blocks("yaml")[0])["applications"]
    application = import_attr(config["import_path"])(args | {"folder": str(job.live)})
    url = f"http://127.0.0.1:{port}{config['route_prefix']}"
    rows = [{"row_id": number} for number in range(0, 600, 50)]
    replies = []

    def post(**body):
        return requests.post(f"{url}/predict", timeout=60, **body)

    def ask_until(version):
        while not replies or replies[-1]["version"] < version:
            reply = post(json={"rows": rows})
            reply.raise_for_status()
            replies.append(reply.json())

    serve.start(http_options={"port": port})
    try:
        serve.run(application, name=config["name"], route_prefix=config["route_prefix"])
        with ThreadPoolExecutor() as pool:
            asking = [pool.submit(ask_until, job.last("publish", "version") + 4) for _ in range(2)]
            for number in range(1, 5):
                version = job.train(numbered(100 * number, 100))
                wait_for(lambda: any(each.done() for each in asking) or has_served(replies, version))  # noqa: B023
            for each in asking:
                each.result()
        expected = {
            number: rayps.load(job.live, version=number).predict(rows).tolist() for number in range(1, version + 1)
        }
        assert all(reply["scores"] == expected[reply["version"]] for reply in replies)
        assert 0 <= requests.get(f"{url}/healthz", timeout=60).json()["age_seconds"] < 120
        refusals = [post(json={"rows": [{"row": 1}]}), post(data=b" " * (9 << 20))]
        assert [reply.status_code for reply in refusals] == [400, 413]
        assert "row_id" in refusals[0].json()["error"]
        wanted = "ray_rayps_predict_latency_ms_count", "ray_rayps_model_age_seconds", "ray_rayps_model_version"
        metrics = f"http://127.0.0.1:{ray_cluster.nodes()[0]['MetricsExportPort']}/metrics"
        token = get_auth_headers_if_auth_enabled({})
        wait_for(lambda: all(map(requests.get(metrics, headers=token, timeout=60).text.__contains__, wanted)))
    finally:
        serve.shutdown()
        job.end()


def has_served(replies, version):
    return replies and replies[-1]["version"] >= version


def test_a_port_in_use_is_refused_before_ray_starts(clicks, tmp_path):
    rayps.train(train=clicks["train"], model="lr", passes=1, local=True, out=tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [sys.executable, "-m", "rayps", "serve", tmp_path, "--address", "local"]
        done = subprocess.run([*command, "--port", str(taken.getsockname()[1])], capture_output=True, text=True)
    assert done.returncode == 2 and "choose another --host or --port" in done.stderr
