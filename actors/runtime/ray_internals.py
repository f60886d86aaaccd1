"""Everything that rayps takes from Ray's private interfaces. It works on Ray 2.48 and later: `make test-floors`.

Some of these functions run as tasks on nodes that lack rayps, so this module is pickled by value, and imports nothing
from rayps.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray import cloudpickle
from ray._private import ray_constants, services, state
from ray._private.runtime_env import packaging
from ray.util import client
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

cloudpickle.register_pickle_by_value(sys.modules[__name__])

T = TypeVar("T")

_HEAD_RESOURCE = "node:__internal_head__"
_TASK_TIMEOUT_S = 30


def through_client() -> bool:
    """Whether this process is connected by Ray Client, and so is on no node."""
    return bool(client.ray.is_connected())


def started_the_cluster() -> bool:
    """Whether this process's own `ray.init` started the cluster, which is then this machine and no more."""
    node = ray._private.worker._global_node
    return node is not None and bool(node.head)


def is_worker() -> bool:
    """Whether this process runs a Ray task or actor."""
    return not through_client() and ray._private.worker.global_worker.mode == ray.WORKER_MODE


def running_function() -> str:
    """The full name of the task, method or constructor that Ray is running in this process, or "" if there is none."""
    return (ray.get_runtime_context().get_task_function_name() or "") if is_worker() else ""


def recorded_address() -> str | None:
    """The address that the last `ray start` on this machine wrote down. The file outlives a cluster that crashed."""
    return services.find_bootstrap_address(None)


def resolved_address(address: str) -> str:
    """The HOST:PORT that `ray.init(address)` would dial. Raises ConnectionError or ValueError if there is none."""
    return services.canonicalize_bootstrap_address(address) or address


@contextlib.contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """Make a cluster that is started within the block listen on loopback, and use this process's environment.

    Ray turns a given loopback address into the outside one; the first switch is how it avoids that on a Mac.
    With the second on, `uv run` would have Ray copy the working folder and build a new environment for the workers.
    """
    before = ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    ray_constants.ENABLE_RAY_CLUSTER = False
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = before


def free_resources() -> dict[str, dict[str, float]]:
    """The unreserved resources of each node that takes new work, which a dead or draining one does not."""
    return _call_in_cluster(_free_resources)


def _free_resources() -> dict[str, dict[str, float]]:
    draining = state.state.get_draining_nodes()
    free = state.available_resources_per_node()
    living = (node["NodeID"] for node in ray.nodes() if node["Alive"])
    return {node: free.get(node, {}) for node in living if node not in draining}


def has_autoscaler() -> bool:
    """Whether the cluster adds nodes on demand. No API says so, but the head's monitor process does."""
    on_head = ray.remote(num_cpus=0, resources={_HEAD_RESOURCE: 0.001})(_head_runs_an_autoscaler)
    task = on_head.options(scheduling_strategy="DEFAULT").remote()  # outside any placement group of the caller's
    try:
        return bool(ray.get(task, timeout=_TASK_TIMEOUT_S))
    except ray.exceptions.RayError:
        ray.cancel(task)
        return False


def _head_runs_an_autoscaler() -> bool:
    """Look at the head's monitor process for signs of an autoscaler.

    A monitor without a config only reports. KubeRay starts none when it runs the autoscaler beside the head.
    """
    node: Any = ray._private.worker._global_node
    logs = f"--logs-dir={node.get_logs_dir_path()}"
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):  # the process has ended
            words = os.fsdecode(path.read_bytes()).split("\0")
            if logs in words and any(word.endswith("/monitor.py") for word in words):
                return any(word.startswith("--autoscaling-config") for word in words)
    return True


def store_package(address: str, content: bytes, kept_s: int) -> None:
    """Put a zip file where a runtime environment can name it by `address`, and have Ray keep it that long."""
    _call_in_cluster(_store_package, address, content, kept_s)


def _store_package(address: str, content: bytes, kept_s: int) -> None:
    packaging.pin_runtime_env_uri(address, expiration_s=kept_s)
    if not packaging.package_exists(address):
        packaging.upload_package_to_gcs(address, content)


def ping(actor: Any, **options: Any) -> Any:
    """Call an actor's built-in method that does nothing, with these task options. Returns the call's reference."""
    return actor.__ray_ready__.options(**options).remote()


def actor_process(actor: Any) -> tuple[str, int] | None:
    """An actor's node and process id, or None if it has no process just now."""
    record = state.actors(actor._actor_id.hex())
    if record.get("State") != "ALIVE":
        return None
    return record["Address"]["NodeID"], record["Pid"]


def kill_process(node: str, pid: int) -> Any:
    """Send SIGKILL from a task on that node, since a frozen actor ignores `ray.kill`. Returns the task's reference."""
    task = ray.remote(num_cpus=0, max_retries=0)(_kill_process)
    return task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(pid)


def _kill_process(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def copy_dataset(dataset: T) -> T:
    """A copy of a Ray Data dataset whose execution options can be changed without touching the original's."""
    return type(dataset).copy(dataset, _deep_copy=True)  # type: ignore[attr-defined, no-any-return]


def _call_in_cluster(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function here or, behind Ray Client, as a task."""
    if through_client():
        return ray.get(ray.remote(num_cpus=0)(function).remote(*arguments))  # type: ignore[no-any-return]
    return function(*arguments)
