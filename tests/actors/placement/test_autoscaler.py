"""Jobs on Ray's own autoscaling test cluster."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import ray

# That cluster begins and ends with `ray stop --force`, which would kill every Ray process that it can see.
APART = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--map-root-user"]
DRIVER = """
import inspect, json, sys
import ray, rayps
from ray.cluster_utils import AutoscalingCluster

class Cluster(AutoscalingCluster):
    def _generate_config(self, head_resources, worker_node_types, autoscaler_v2):
        '''Ray's own starts from a file that its wheels leave out. The second autoscaler cannot do without it.'''
        head = {"resources": head_resources, "node_config": {}, "max_workers": 0}
        provider = {"type": "fake_multinode", "use_node_id_as_ip": True, "disable_node_updaters": True}
        provider |= {"disable_launch_config_check": True}
        steps = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
        return {
            "cluster_name": "test", "max_workers": 4, "provider": provider, "auth": {}, "docker": {},
            "available_node_types": {"ray.head.default": head, **worker_node_types},
            "head_node_type": "ray.head.default", "upscaling_speed": 1.0, "idle_timeout_minutes": 5,
            "file_mounts": {}, "cluster_synced_files": [], "rsync_exclude": [], "rsync_filter": [],
            **{f"{step}_commands": [] for step in steps},
        }

train, out, head_cpus = sys.argv[1:]
worker = {"resources": {"CPU": 1, "object_store_memory": 10**8}, "node_config": {}, "min_workers": 0, "max_workers": 4}
options = {}
if "enable_token_auth" in inspect.signature(AutoscalingCluster).parameters:
    options["enable_token_auth"] = False
cluster = Cluster({"CPU": int(head_cpus), "object_store_memory": 10**8}, {"worker": worker}, **options)
cluster.start()
ray.init("auto")
result = rayps.train(train=train, model="lr", passes=1, trainers=2, min_trainers=2, wait=200, out=out)
print(json.dumps({"rows": result.rows, "shards": len(result.keys_by_shard), "cpus": ray.cluster_resources()["CPU"]}))
"""


@pytest.mark.slow
@pytest.mark.parametrize("head_cpus", [0, 1])
def test_the_autoscaler_brings_a_cpu_for_each_trainer(clicks, tmp_path, head_cpus):
    if subprocess.run([*APART, "true"], capture_output=True).returncode:
        pytest.skip("needs a process namespace, to keep `ray stop` from other programs")
    ray.shutdown()
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as short:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"RAY_TMPDIR": short, "PATH": path, "RAY_enable_autoscaler_v2": "0"}
        command = [*APART, sys.executable, "-c", DRIVER, clicks["train"], tmp_path / "run", str(head_cpus)]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    figures = json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))
    assert figures == {"rows": 4000, "shards": 2, "cpus": 2}
    assert "Waiting for 2 CPUs for 2 trainers" in done.stderr
