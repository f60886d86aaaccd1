"""Starting the shards of a job or of a Cluster."""

from collections.abc import Sequence

from ...tables.service.remote import ShardLocation
from ...tables.service.shards import DenseShard, SparseShard
from .launcher import Launcher


def start_shards(
    launcher: Launcher, kind: type[SparseShard | DenseShard], count: int, nodes: Sequence[str]
) -> list[ShardLocation]:
    """Deal them over the nodes, in turn."""
    addresses = []
    for number in range(count):
        node = nodes[number % len(nodes)]
        handle = launcher.start(kind, f"{kind.kind} shard {number}", node, (launcher.job_id, number, count))
        addresses.append(ShardLocation(handle, node, launcher.job_id))
    return addresses
