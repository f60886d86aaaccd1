"""Deciding how each layer is divided among a group's workers, and inserting a `Reshard` where that changes."""

from __future__ import annotations

from collections.abc import Callable

from ...protos import net_pb2 as pb
from ..blob import Blob
from ..layer import Layer
from ..layers.reshard import Reshard
from ..sharding import Partition, ShardingType


def partition_dim(net: pb.NetProto, layer: pb.LayerProto) -> int:
    """Return the layer's `partition_dim`, or the net's where it has none."""
    return net.partition_dim if layer.partition_dim == -1 else layer.partition_dim


class ShardingPlanner:
    """Chooses the sharding of each layer of one worker's net, after that of its sources. Every worker decides alike.

    A layer that asks for dim 1 but cannot be cut by features is cut by rows, which gives the same numbers.
    """

    def __init__(self, net: pb.NetProto, partition: Partition, skipped: Callable[[Layer], bool]) -> None:
        self._net = net
        self._partition = partition
        self._skipped = skipped
        self._reshards: dict[tuple[Blob, ShardingType], Reshard] = {}
        self._names = {layer.name for layer in net.layer}

    def plan(self, layer: Layer, upstream: list[Layer]) -> list[Layer]:
        """Set the layer's `sharding`, and reshard its `sources` as it needs. Returns the `Reshard` layers it added."""
        if layer.changes_rows():
            raise layer.error("it changes the number of rows, so no layer of its net can have partition_dim 1")
        wanted = ShardingType.ROWS
        if layer.needs_all_rows:
            layer.sharding = wanted = ShardingType.RANK_ZERO
        elif partition_dim(self._net, layer.proto) == 1 and not layer.has_labels and not self._skipped(layer):
            wanted = layer.source_sharding() or ShardingType.ROWS
            if wanted is not ShardingType.ROWS:
                layer.sharding = ShardingType.FEATURES
                layer.partition = self._partition
            if wanted is ShardingType.FEATURES:
                layer.shard_features(layer.source_shape()[0])
        added: list[Layer] = []
        for index, (source, blob) in enumerate(zip(upstream, layer.sources, strict=True)):
            if source.sharding is not wanted:
                if (blob, wanted) not in self._reshards:
                    name = self._free_name(f"{source.name}@{wanted.value}")
                    self._reshards[blob, wanted] = Reshard(name, source, blob, wanted, self._partition)
                    added.append(self._reshards[blob, wanted])
                layer.sources[index] = self._reshards[blob, wanted].output
        return added

    def _free_name(self, name: str) -> str:
        while name in self._names:
            name += "+"
        self._names.add(name)
        return name
