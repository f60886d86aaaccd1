"""Starting the shards of a job or of a Cluster."""

from collections.abc import Sequence

from ...tables.service.remote import ShardLocation
from ...tables.service.shards import DenseShard, SparseShard
from ...tables.service.stubs import DenseShardStub, ShardStub
from .launcher import Launcher


def start_shards(
    launcher: Launcher, kind: type[SparseShard | DenseShard], count: int, nodes: Sequence[str]
) -> list[ShardLocation]:
    """Start `count` shards, on the nodes in turn. It does not wait for them."""
    locations = []
    for number in range(count):
        node = nodes[number % len(nodes)]
        channel = launcher.start(kind, f"{kind.kind} shard {number}", node, (launcher.job_id, number, count))
        locations.append(ShardLocation(channel, node, launcher.job_id))
    return locations


def start_cluster_shards(launcher: Launcher, shards: int | None) -> list[list[ShardLocation]]:
    """Start a Cluster's sparse and dense shards, by default one of each on every node, and wait until they answer."""
    nodes = launcher.nodes()
    sparse = start_shards(launcher, SparseShard, shards or len(nodes), nodes)
    dense = start_shards(launcher, DenseShard, shards or len(nodes), nodes)
    for answer in [ShardStub(shard.channel).describe("") for shard in (*sparse, *dense)]:
        answer.result()
    DenseShardStub(dense[0].channel).start_catalog().result()
    return [sparse, dense]
