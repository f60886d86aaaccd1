"""The layers that model parallelism inserts into a net."""

from __future__ import annotations

import numpy as np

from ...protos import net_pb2 as pb
from ..blob import NO_FLOATS, Blob, Floats
from ..layer import Layer, PassContext
from ..sharding import Partition, ShardingType

Block = tuple[slice, slice]


class Reshard(Layer):
    """Changes a blob's sharding: sends each worker the part of this one's block that it wants, and joins what arrives.

    Gradients go back the same way, and are summed. Every worker of the group runs both directions together.
    """

    skippable = False

    def __init__(self, name: str, source: Layer, blob: Blob, sharding: ShardingType, partition: Partition) -> None:
        super().__init__(pb.LayerProto(name=name, type=pb.kBridgeSrc, srclayers=[source.name]), source.context)
        assert source.shape is not None
        self.type_name = "kSlice+kBridge+kConcate"
        self.source_layers = [source]
        self.sources = [blob]
        self.shape = source.shape
        self.sharding = sharding
        self._partition = self.partition = partition
        self.total_features = source.shape[0]
        width = self.shard_features(self.total_features) if sharding is ShardingType.FEATURES else self.total_features
        self.output = Blob((width, *source.shape[1:]), needs_grad=blob.needs_grad)

    def forward(self, run: PassContext) -> None:
        rows, _ = self.sharding.block(self._partition.rank, run.row_offsets, self.total_features)
        out = self.output.allocate(rows.stop - rows.start)
        for where, received in self._exchange(run, self.sources[0].data, self.source_layers[0].sharding, self.sharding):
            out[where] = received

    def wants_backward(self, run: PassContext) -> bool:
        return self.output.needs_grad and not run.cd_k  # the same on every worker, whatever its readers gave

    def backward(self, run: PassContext) -> None:
        grad = np.zeros_like(self.output.data) if self.output.grad is NO_FLOATS else self.output.grad
        target, add = self.sources[0].grad_target()
        if not add:
            target.fill(0)
        for where, received in self._exchange(run, grad, self.sharding, self.source_layers[0].sharding):
            target[where] += received

    def _exchange(
        self, run: PassContext, values: Floats, held: ShardingType, wanted: ShardingType
    ) -> list[tuple[Block, Floats]]:
        """Run the all-to-all. Returns the arrays that arrive, each with its position in this worker's wanted block."""
        rank = self._partition.rank
        workers = range(self._partition.count)
        has = [held.block(j, run.row_offsets, self.total_features) for j in workers]
        wants = [wanted.block(j, run.row_offsets, self.total_features) for j in workers]
        arrived = self._partition.exchange([values[_overlap(has[rank], block)].copy() for block in wants])
        return [(_overlap(wants[rank], block), array) for block, array in zip(has, arrived, strict=True) if array.size]


def _overlap(block: Block, other: Block) -> Block:
    """Return the part of `block` that `other` covers, counted from the start of `block`."""
    rows, features = (
        slice(max(b.start - a.start, 0), max(min(a.stop, b.stop) - a.start, 0))
        for a, b in zip(block, other, strict=True)
    )
    return rows, features


class EmptyShard(Layer):
    """Stands in for a layer of which this worker has no features."""

    def forward(self, run: PassContext) -> None:
        self.output.allocate(run.row_offsets[-1])

    def wants_backward(self, run: PassContext) -> bool:
        return False
