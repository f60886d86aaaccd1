"""Finding the Ray cluster, or starting one on loopback for as long as it is needed."""

from __future__ import annotations

import logging
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import ray

from ...protos.errors import InputError, JobError
from . import ray_internals
from .forks import inherits_ray
from .nodes import usable_nodes
from .ray_internals import through_client
from .reachability import why_unreachable

_EMBEDDED = "local"
_NO_NODE = ""  # behind Ray Client
_ANSWER_WITHIN_S = 15  # a head that is just starting has this long

_users = 0  # of a connection that rayps made
_made_to = ""  # its address


@contextmanager
def connected(address: str | None, tell: Callable[[str], None]) -> Iterator[None]:
    """Be connected to Ray within the block. The caller's own connection is used, and left open.

    Raises InputError if the cluster that `address` or RAY_ADDRESS names does not answer.
    """
    global _users, _made_to
    if inherits_ray():
        raise InputError(
            "this process was forked from one that is connected to Ray, and Ray does not work after a fork; "
            'pass local=True, or start this process by "spawn"'
        )
    if ray.is_initialized() and not _users:
        yield
        return
    if not _users:
        _made_to = _chosen(address, tell)
        _connect(_made_to)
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
    if _users:
        return _made_to == _EMBEDDED
    return not ray.is_initialized() and _chosen(address, tell=lambda _: None) == _EMBEDDED


def home_node() -> str:
    """Choose the node of an actor that serves the caller: its own or its Ray Client server's, unless that drains."""
    here = _this_node()
    nodes = usable_nodes()
    return here if here in nodes else next(iter(nodes), here)


def own_node() -> str:
    """The node whose memory the caller can map."""
    return _NO_NODE if through_client() else _this_node()


def _this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def _chosen(address: str | None, tell: Callable[[str], None]) -> str:
    """The address to connect to. Ray's "auto" would also join another program's embedded cluster, which may end."""
    if named := address or os.environ.get("RAY_ADDRESS"):
        return named
    recorded = ray_internals.recorded_address()
    if not recorded:
        return _EMBEDDED
    if reason := why_unreachable(recorded):
        tell(
            f"The cluster that `ray start` began at {recorded} does not answer ({reason}), so rayps starts its own. "
            "`ray stop` clears that address."
        )
        return _EMBEDDED
    return recorded


def _connect(address: str) -> None:
    if address.startswith(("http://", "https://")):
        raise InputError(
            f"{address} is a dashboard's address, which is for `ray job submit`; "
            "name the cluster as ray://HOST:10001, or as HOST:6379 on one of its nodes"
        )
    on_term = signal.getsignal(signal.SIGTERM)
    try:
        if address == _EMBEDDED:
            with ray_internals.kept_to_this_machine():
                ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
        elif reason := why_unreachable(address, patience_s=_ANSWER_WITHIN_S):
            raise ConnectionError(f"{reason}. Check the address, or start a cluster of your own with --address local")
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
