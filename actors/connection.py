"""Finding the Ray cluster, or starting one on loopback for as long as it is needed."""

from __future__ import annotations

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import ray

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
    address = address or os.environ.get("RAY_ADDRESS")
    on_term = signal.getsignal(signal.SIGTERM)
    try:
        if address != "local":
            try:
                ray.init(address or "auto", **quiet)
                return
            except (ConnectionError, ValueError) as error:
                if address:
                    raise InputError(f"cannot reach a Ray cluster at {address}: {error}") from None
        ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", **quiet)
    finally:
        if signal.getsignal(signal.SIGTERM) is not on_term:
            signal.signal(signal.SIGTERM, on_term)


def home_node() -> str:
    """The driver's node, which sees its files."""
    return str(ray.get_runtime_context().get_node_id())


def resources() -> tuple[int, int]:
    """The cluster's CPUs and GPUs."""
    nodes = live_nodes().values()
    return int(sum(node.get("CPU", 0) for node in nodes)), int(sum(node.get("GPU", 0) for node in nodes))
