"""Starting the shards of a Cluster."""

from ..runtime.launcher import Launcher
from .manager import ShardManager
from .router import Router


def start_cluster_shards(launcher: Launcher, shards: int | None, replicas: int = 1) -> ShardManager:
    """Start sparse and dense shards, by default one of each on every node, and wait until they answer."""
    nodes = launcher.cluster().homes
    manager = ShardManager(launcher, shards or len(nodes), shards or len(nodes), nodes, replicas)
    manager.wait_until_up()
    Router(manager.published, manager).dense_client().shards[0].start_catalog().result()
    return manager
