"""Deciding how each layer is divided among a group's workers, and bridging the edges where that changes."""

from __future__ import annotations

from collections.abc import Callable

from ...protos import net_pb2 as pb
from ..blob import Blob
from ..layer import Layer
from ..layers.reshard import Bridge
from ..sharding import Partition, Spread


def partition_dim(net: pb.NetProto, layer: pb.LayerProto) -> int:
    return net.partition_dim if layer.partition_dim == -1 else layer.partition_dim


class Placer:
    """Places the layers of one worker's net, each after its sources. Every worker decides alike.

    A layer that asks for dim 1 but cannot be cut by features is cut by rows, which gives the same numbers.
    """

    def __init__(self, net: pb.NetProto, partition: Partition, skipped: Callable[[Layer], bool]) -> None:
        self._net = net
        self._partition = partition
        self._skipped = skipped
        self._bridges: dict[tuple[Blob, Spread], Bridge] = {}
        self._names = {layer.name for layer in net.layer}

    def place(self, layer: Layer, feeding: list[Layer]) -> list[Layer]:
        """Set the layer's spread and turn its `sources` into what it needs. Returns the bridges that this added."""
        if layer.changes_rows():
            raise layer.error("it changes the number of rows, so no layer of its net can have partition_dim 1")
        wanted = Spread.ROWS
        if layer.needs_all_rows:
            layer.spread = wanted = Spread.FIRST
        elif partition_dim(self._net, layer.proto) == 1 and not layer.has_labels and not self._skipped(layer):
            wanted = layer.sources_for_share() or Spread.ROWS
            if wanted is not Spread.ROWS:
                layer.spread = Spread.FEATURES
                layer.partition = self._partition
            if wanted is Spread.FEATURES:
                layer.take_share(layer.source_shape()[0])
        added: list[Layer] = []
        for index, (source, blob) in enumerate(zip(feeding, layer.sources, strict=True)):
            if source.spread is not wanted:
                if (blob, wanted) not in self._bridges:
                    name = self._free_name(f"{source.name}@{wanted.value}")
                    added.append(bridge := Bridge(name, source, blob, wanted, self._partition))
                    self._bridges[blob, wanted] = bridge
                layer.sources[index] = self._bridges[blob, wanted].output
        return added

    def _free_name(self, name: str) -> str:
        while name in self._names:
            name += "+"
        self._names.add(name)
        return name
