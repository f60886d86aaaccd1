"""A Cluster's shards on Ray, as a process and its forked children reach them.

Ray's client does not survive a fork: its threads are gone, and its sockets are still the parent's. So a child of a
process that is connected to Ray never calls Ray. It maps the shards on its node, and the parent makes its other calls.
Importing this module does not import Ray.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import pickle
import sys
import threading
import weakref
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, Protocol

from ...protos.errors import InputError
from ...tables.memory.forks import keep_forever
from ...tables.service.remote import Call, Via
from ...tables.storage.dedup import RequestId
from ...workers.shards.shard_map import ShardMap, name_of
from .relay import RelayClient, RelayServer


class _Handles(Protocol):
    """Ray's handles on a Cluster's owner and shards."""

    def call(self, shard: str | None, call: Call) -> Future[Any]:
        """Call the shard process of that name, or with None the owner."""


# In a process that is connected to Ray:
_server: RelayServer | None = None
_handles_by_job: dict[str, _Handles] = {}  # they outlast a table that the parent only passed on to its child
_relaying = threading.RLock()  # held while a child's call is handed to Ray, so that Ray is not shut down meanwhile
_starting = threading.Lock()
_node_at_fork: str | None = None  # None if Ray was not connected

# In a forked descendant of such a process:
_parent: RelayClient | None = None

_all_shards: weakref.WeakSet[RayShards] = weakref.WeakSet()


def inherits_ray() -> bool:
    """Whether this process was forked from one that was connected to Ray, and so must not call Ray."""
    return _parent is not None


class RayShards:
    """The `ResizingDirectory` of a Cluster on Ray. It pickles, also to and from a forked child."""

    def __init__(self, job_id: str, handles: _Handles | None, name: str | None) -> None:
        """A forked child has no `handles`, and needs none."""
        self.job_id = job_id
        self.name = name
        self._handles = handles or _handles_by_job.get(job_id)  # one that comes back from a child has none
        self._released = False
        with _relaying:
            _all_shards.add(self)
            if handles is not None and not inherits_ray():
                _handles_by_job[job_id] = handles
        if _is_ray_worker():
            import ray

            # Ray's own pickler must see the handles, to convert them for a driver behind Ray Client.
            ray.util.register_serializer(RayShards, serializer=RayShards._fields, deserializer=_rebuilt)

    @classmethod
    def inherited(cls, name: str | None, count: int | None) -> RayShards:
        """In a forked child, find the named Cluster that the parent was attached to. Raises InputError otherwise."""
        for shards in _in_use():
            if name and shards.name == name and count in (None, len(shards.shard_map(None, -1).sparse)):
                return shards
        raise InputError(
            "this process was forked from one that is connected to Ray, and Ray does not work after a fork; "
            'make the Cluster in the parent, pass local=True, or start this process by "spawn"'
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the handles apart from the rest.

        Unpickling one of Ray's handles calls Ray, so they travel as bytes that a forked child can leave unread.
        """
        if self._handles is None or not _is_ray_worker():
            return _rebuilt, (self._fields(),)
        pickled = _PickledHandles(pickle.dumps(self._handles), os.getpid(), _worker_id())
        return _unpickled, (self.job_id, pickled, self.name)

    def shard_map(self, node: str | None, newer_than: int) -> ShardMap:
        found: ShardMap = self._ask_owner("shard_map", node, newer_than)
        return found.reached_by(lambda kind, location: Via(partial(self._call, name_of(kind, location))))

    def applied(self, resizes: int, table: str, request_id: RequestId) -> list[bool]:
        return list(self._ask_owner("applied", resizes, table, request_id))

    def resize(self, shards: int) -> None:
        self._ask_owner("resize", shards)

    def copies(self) -> int:
        return int(self._ask_owner("copies"))

    def own_node(self) -> str | None:
        """Return the node whose shards this process can map."""
        if inherits_ray():
            return _node_at_fork
        from .connection import own_node

        return own_node()

    def release(self) -> None:
        """Stop making the children's calls, unless this process has another hold on the same shards."""
        with _relaying:
            self._released = True
            if all(shards.job_id != self.job_id for shards in _in_use()):
                _handles_by_job.pop(self.job_id, None)

    def _fields(self) -> tuple[Any, ...]:
        return self.job_id, None if inherits_ray() else self._handles, self.name

    def _ask_owner(self, method: str, *arguments: Any) -> Any:
        return self._call(None, Call(method, arguments)).result()

    def _call(self, shard: str | None, call: Call) -> Future[Any]:
        if _parent is not None:
            return _parent.call(self.job_id, shard, call)
        return (self._handles or _handles_of(self.job_id)).call(shard, call)


class _PickledHandles(NamedTuple):
    """Ray's handles as bytes, which are unpickled only where Ray may be called."""

    data: bytes
    pid: int  # of the process that pickled them
    worker_id: str  # Ray's for that process


def _rebuilt(fields: tuple[Any, ...]) -> RayShards:
    return RayShards(*fields)


def _unpickled(job_id: str, pickled: _PickledHandles, name: str | None) -> RayShards:
    # The second test finds a child that was forked before this module was imported. It has no way to its parent.
    is_child = inherits_ray() or (os.getpid() != pickled.pid and _worker_id() == pickled.worker_id)
    return RayShards(job_id, None if is_child else pickle.loads(pickled.data), name)


def _is_ray_worker() -> bool:
    """Whether this is a driver, task or actor on one of Ray's nodes, and not a forked child or behind Ray Client."""
    if inherits_ray() or not _is_connected():
        return False
    from .connection import through_client

    return not through_client()


def _worker_id() -> str:
    import ray

    return str(ray.get_runtime_context().get_worker_id()) if _is_ray_worker() else ""


def _in_use() -> list[RayShards]:
    with _relaying:
        return [shards for shards in _all_shards if not shards._released]


def _handles_of(job_id: str) -> _Handles:
    if job_id not in _handles_by_job:
        raise InputError(
            "this table's Cluster has been closed, or this process was forked before the Cluster was made; "
            "make it first, and keep it open"
        )
    return _handles_by_job[job_id]


def _call_for_child(job_id: str, shard: str | None, call: Call) -> Future[Any]:
    with _relaying:
        return _handles_of(job_id).call(shard, call)


def _is_connected() -> bool:
    if not hasattr(sys.modules.get("ray"), "is_initialized"):
        return False
    import ray

    from .connection import through_client

    return through_client() or bool(ray.is_initialized())


def _before_fork() -> None:
    global _server, _node_at_fork
    if inherits_ray():
        return
    if not _is_connected():
        _node_at_fork = None
        return
    from .connection import own_node

    _node_at_fork = own_node()
    with _starting:
        if _server is None:
            _server = RelayServer(_call_for_child, _is_connected)
            atexit.register(_stop_relaying)  # later than Ray's own hook, so it runs first


def _stop_relaying() -> None:
    with _relaying:
        _handles_by_job.clear()


def _after_fork_in_child() -> None:
    global _parent, _server, _relaying, _starting
    if _parent is not None:
        _parent = RelayClient(_parent.socket_to_parent)
    elif _server is not None and _node_at_fork is not None:
        _parent = RelayClient(_server.socket_for_children)
        keep_forever([*_all_shards, *_handles_by_job.values()])  # Ray is told when one of its handles is dropped
        _leave_ray_alone_at_exit()
    _server = None
    _relaying = threading.RLock()
    _starting = threading.Lock()


def _leave_ray_alone_at_exit() -> None:
    """Undo Ray's exit hooks, which would end the parent's cluster, or wait for threads that this child lacks."""
    import ray

    atexit.unregister(ray.shutdown)
    atexit.register(_skip_rays_destructors)
    if _is_rays(sys.excepthook):
        sys.excepthook = sys.__excepthook__


def _skip_rays_destructors() -> None:
    """Keep Ray's destructors from running in a forked child, where they crash or hang.

    `os._exit` would skip them too, but the exit status is not known yet.
    """
    gc.unfreeze()
    tracked = gc.get_objects()
    keep_forever([each for each in (*tracked, *gc.get_referents(*tracked)) if _is_rays(type(each))])
    # C's exit handlers run last to first. This one is given the status, and ends the process before Ray's run.
    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)


def _is_rays(function_or_class: object) -> bool:
    return str(getattr(function_or_class, "__module__", "")).partition(".")[0] in ("ray", "grpc")


os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
