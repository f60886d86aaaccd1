"""Finding the Ray cluster, or starting one on loopback for as long as it is needed."""

from __future__ import annotations

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray._private import ray_constants
from ray._private.services import find_bootstrap_address
from ray.util.client import ray as client

from ..protos.errors import InputError, JobError
from .placement import live_nodes

_EMBEDDED = "local"
_NO_NODE = "behind Ray Client"

_users = 0  # of a connection that rayps made
_made_to = ""  # its address


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """The caller's own connection is used, and left open."""
    global _users, _made_to
    if ray.is_initialized() and not _users:
        yield
        return
    if not _users:
        _connect(_made_to := _chosen(address))
    elif address not in (None, "auto", _made_to):
        raise InputError(f"this process is connected to Ray at {_made_to}; close its Cluster before using {address}")
    _users += 1
    try:
        yield
    finally:
        _users -= 1
        if not _users:
            ray.shutdown()


def is_embedded(address: str | None = None) -> bool:
    """Whether the cluster in use, or else the one that `address` would give, is started and ended by rayps."""
    return _made_to == _EMBEDDED if _users else not ray.is_initialized() and _chosen(address) == _EMBEDDED


def through_client() -> bool:
    return bool(client.is_connected())


def _chosen(address: str | None) -> str:
    """As in ray.init(): "auto" would also join another program's embedded cluster, which may end at any moment."""
    return address or os.environ.get("RAY_ADDRESS") or find_bootstrap_address(None) or _EMBEDDED


def _connect(address: str) -> None:
    if address.startswith(("http://", "https://")):
        raise InputError(
            f"{address} is a dashboard's address, which is for `ray job submit`; "
            "name the cluster as ray://HOST:10001, or as HOST:6379 on one of its nodes"
        )
    on_term = signal.getsignal(signal.SIGTERM)
    try:
        if address == _EMBEDDED:
            with _kept_to_this_machine():
                ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
        else:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except BaseException as error:
        ray.shutdown()  # an interrupt may have left half a cluster
        if isinstance(error, ConnectionError | ValueError | RuntimeError):
            raise InputError(f"cannot reach a Ray cluster at {address}: {error}") from None
        if type(error) is Exception:  # how Ray reports a node that did not come up in time
            raise JobError(f"Ray did not start: {error} Try again, or work without Ray by adding --local.") from None
        raise
    finally:
        if signal.getsignal(signal.SIGTERM) is not on_term:  # Ray's own handler would lose the last checkpoint
            signal.signal(signal.SIGTERM, on_term)


@contextmanager
def _kept_to_this_machine() -> Iterator[None]:
    """Ray turns a given loopback address into the outside one. The first switch is how it avoids that on a Mac.

    With the second on, `uv run` would have Ray copy the working folder and build a new environment for the workers.
    """
    before = ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = before


def home_node() -> str:
    """The caller's node or, from behind Ray Client, its server's."""
    return str(ray.get_runtime_context().get_node_id())


def own_node() -> str:
    """The node whose memory the caller can map."""
    return _NO_NODE if through_client() else home_node()


def cpus_by_node() -> list[int]:
    """Of the nodes that have any."""
    return [int(node["CPU"]) for node in live_nodes().values() if node.get("CPU")] or [0]


def gpus() -> int:
    return int(sum(node.get("GPU", 0) for node in live_nodes().values()))
