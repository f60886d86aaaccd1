"""The actor class and the options for each plain class that a coordinator or a Cluster starts."""

from typing import Any, NamedTuple

import ray

from .pull_dense import PullDense
from .runtime.watchdog import PING_GROUP
from .shards import DenseShard, SparseShard
from .streamer import Streamer
from .trainer import READING_GROUP, Trainer

_RESTARTING = {"num_cpus": 0, "max_restarts": 256, "max_task_retries": -1}
_SHARD = {**_RESTARTING, "max_concurrency": 4}


class ActorSpec(NamedTuple):
    """A Ray actor class, and the options that it is started with."""

    actor: Any
    options: dict[str, Any]


# Only the coordinator can replace a trainer, since it knows the leases.
_OPTIONS: dict[type, dict[str, Any]] = {
    SparseShard: _SHARD,
    DenseShard: _SHARD,
    PullDense: _RESTARTING,
    Streamer: _RESTARTING,
    Trainer: {},
}
_GROUPS = {PING_GROUP: 1, READING_GROUP: 1}
# With task events, Ray's own store is told of every call, several times.
_AS_ACTOR = ray.remote(enable_task_events=False, concurrency_groups=_GROUPS)  # type: ignore[call-overload]
ACTOR_SPECS = {actor.__bases__[-1]: ActorSpec(_AS_ACTOR(actor), options) for actor, options in _OPTIONS.items()}
