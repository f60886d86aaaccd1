"""A driver behind Ray Client, whose tables go to a forked child and to a task."""

import os
import subprocess
import sys
import tempfile

import pytest

DRIVER = """
import multiprocessing, sys, ray, rayps

def push(table):
    table.push([7], [[1]])
    return table

with rayps.Cluster(1, address=sys.argv[1]) as cluster:
    table = push(cluster.sparse_table("t", dim=1, optimizer="sum", init=0.0))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        table = push(pool.apply_async(push, (table,)).get(100))
    table = push(ray.get(ray.remote(push).remote(table)))
    print(table.pull([7])[0, 0])
"""


@pytest.mark.slow
def test_a_table_comes_back_from_a_forked_child_and_from_a_task(ray_head):
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as scratch:
        env = os.environ | {
            "RAY_TMPDIR": scratch,  # or other programs would take this for the machine's running cluster
            "RAY_AUTH_MODE": "disabled",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # gRPC's fork handlers now and then abort Ray Client's server
        }
        flags = "--include-dashboard=false", "--object-store-memory=200000000"
        with ray_head([sys.executable, "-m", "ray.scripts.scripts"], *flags, env=env) as head:
            command = [sys.executable, "-c", DRIVER, head.client]
            done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.stdout.splitlines()[-1:] == ["5.0"], done.stderr
