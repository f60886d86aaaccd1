"""A job's shards: they start on its trainers' nodes, and follow those when the job is resized."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...protos.errors import InputError
from ...tables.memory.mapped_file import OutOfMemory
from ...tables.service.remote import Channel
from ..runtime.launcher import Launcher
from ..shards.manager import ShardManager
from ..shards.router import Router
from ..shards.shard_map import ShardMap
from ..spec import JobSpec


class CoordinatorDirectory(NamedTuple):
    """The `Directory` of a job's workers, who ask its coordinator."""

    coordinator: Channel

    def shard_map(self, node: str | None, newer_than: int) -> ShardMap:
        found: ShardMap = self.coordinator.call("shard_map", node, newer_than).result()
        return found


def start_shards(launcher: Launcher, spec: JobSpec, trainer_nodes: Sequence[str]) -> ShardManager:
    count = _count(spec, trainer_nodes)
    homes = [node for nodes in _homes(launcher, spec, trainer_nodes) for node in nodes]
    sparse = count if spec.sparse_tables else 0
    return ShardManager(launcher, sparse, spec.dense_shards(count), homes, spec.cluster.replicas)


def follow_trainers(
    shards: ShardManager, launcher: Launcher, spec: JobSpec, trainer_nodes: Sequence[str], warn: Callable[[str], None]
) -> None:
    """Between two sets of trainers, move the shards to suit the new one, and give the tables its learning rates."""
    homes = [node for nodes in _homes(launcher, spec, trainer_nodes) for node in shards.holders_first(nodes)]
    try:
        shards.arrange(_count(spec, trainer_nodes) if spec.sparse_tables else 0, homes)
    except (InputError, OutOfMemory) as error:  # the new shards cannot hold the tables, and the old ones still do
        warn(f"The shards stay where they are: {error}")
        shards.add_backups()
    shards.renew()
    router = Router(shards.published, shards)
    router.sparse_client().broadcast(lambda shard: shard.begin_anew(spec.sparse_tables))
    router.dense_client().broadcast(lambda shard: shard.begin_anew([spec.dense_table]))


def _count(spec: JobSpec, trainer_nodes: Sequence[str]) -> int:
    return spec.cluster.shards or len(set(trainer_nodes))


def _homes(launcher: Launcher, spec: JobSpec, trainer_nodes: Sequence[str]) -> list[list[str]]:
    """Return the nodes that are best for shards, and then any others that will do."""
    busy = list(dict.fromkeys(trainer_nodes))
    idle = [] if spec.mode.one_node else [node for node in launcher.cluster().homes if node not in busy]
    return [idle] if idle and spec.cluster.separate_shards else [busy, idle]
