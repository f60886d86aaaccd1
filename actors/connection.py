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

from ..protos.errors import InputError
from .placement import live_nodes

_users = 0  # of a connection that rayps made


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """The caller's own connection is used, and left open."""
    global _users
    if ray.is_initialized() and not _users:
        yield
        return
    if not _users:
        _connect(address)
    _users += 1
    try:
        yield
    finally:
        _users -= 1
        if not _users:
            ray.shutdown()


def _connect(address: str | None) -> None:
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    # As in ray.init(): "auto" would also join another program's embedded cluster, which may end at any moment.
    address = address or os.environ.get("RAY_ADDRESS") or find_bootstrap_address(None) or "local"
    on_term = signal.getsignal(signal.SIGTERM)
    try:
        if address == "local":
            with _on_loopback():
                ray.init(address, include_dashboard=False, **quiet)
        else:
            ray.init(address, **quiet)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot reach a Ray cluster at {address}: {error}") from None
    finally:
        if signal.getsignal(signal.SIGTERM) is not on_term:  # Ray's own handler would lose the last checkpoint
            signal.signal(signal.SIGTERM, on_term)


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Ray turns a given loopback address into the outside one. This switch is how it avoids that on a Mac."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def own_node() -> str:
    """The caller's node. A driver's sees its files."""
    return str(ray.get_runtime_context().get_node_id())


def cpus_by_node() -> list[int]:
    """Of the nodes that have any."""
    return [int(node["CPU"]) for node in live_nodes().values() if node.get("CPU")] or [0]


def gpus() -> int:
    return int(sum(node.get("GPU", 0) for node in live_nodes().values()))
