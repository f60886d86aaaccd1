"""Starting a Cluster's shards, with any launcher. It does not import Ray, since a local Cluster comes this way too."""

from ...tables.catalog import start_catalog
from ...tables.service.remote import ShardLocation
from ...tables.service.shards import DenseShard, SparseShard
from .launcher import Launcher
from .servers import start_shards


def start_cluster_shards(launcher: Launcher, shards: int | None) -> list[list[ShardLocation]]:
    """The sparse shards and the dense ones, once they answer. By default each node gets one of each."""
    nodes = launcher.nodes()
    kinds = [start_shards(launcher, kind, shards or len(nodes), nodes) for kind in (SparseShard, DenseShard)]
    for started in [shard.handle.call("describe", "") for kind in kinds for shard in kind]:
        started.result()
    start_catalog(kinds[1][0].handle)
    return kinds
