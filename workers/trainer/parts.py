"""Building a trainer's loop from the parts that its mode names."""

from __future__ import annotations

from functools import partial

from ...tables.storage.compiled_rows import can_compile
from ..messages import NodeContext, Progress, TrainerContext
from ..model.all_to_all import AllToAll
from ..model.train_step import TrainStep
from ..modes import DenseKind, SparseKind
from ..spec import JobSpec
from ..sync.compiled import compile_access
from ..sync.dense import GroupReduceSync, OnShardSync, ReplicaSync
from ..sync.geo import GeoAccess
from ..sync.hot_rows import ExtrapolatedAccess
from ..sync.interfaces import DenseSync, SparseAccess
from ..sync.local_steps import LocalStepsSync
from ..sync.mapped import MappedAccess
from ..sync.pull_dense import PullDense
from ..sync.synchronous import StepNumbering, SyncAccess, SyncDense
from ..sync.windowed import WindowedAccess
from .compiled_loop import CompiledLoop, CompiledParts
from .loop import DataSource, Parts, TrainingLoop


class LoopAssembly:
    """A trainer's loop, with the clients and the model that it is made of.

    `start` is where its group stands, and `first_step` where that began at these shards.
    """

    def __init__(
        self,
        spec: JobSpec,
        node: NodeContext,
        context: TrainerContext,
        data: DataSource,
        start: Progress,
        first_step: int,
    ) -> None:
        self._spec = spec
        self._node = node
        self._context = context
        self._start = start
        self._numbering = StepNumbering(spec, context, first_step)
        self.sparse_client = node.sparse_client(spec)
        self.dense_client = node.dense_client(spec)
        self._all_to_all = AllToAll(self.dense_client, context)
        self.model = TrainStep(spec, context, self._all_to_all)
        self.pull_dense = PullDense(spec, node)
        loop_class, sparse = self._sparse_access()
        poll = self.pull_dense.poll if spec.local and self.pull_dense.is_periodic else None
        parts = Parts(data, sparse, self.model, self._dense_sync())
        arguments = parts, self.pull_dense.state, context.local_rank, start, poll
        compiled = self._compiled_parts(parts, polls=poll is not None)
        self.loop = CompiledLoop(compiled, *arguments) if compiled else loop_class(*arguments)

    def _compiled_parts(self, parts: Parts, *, polls: bool) -> CompiledParts | None:
        """Return the parts in the forms that a program needs, or None if one has no such form."""
        net = self.model.compiled
        dense = parts.dense
        if not net or self._spec.cluster.group_size > 1 or type(dense) not in (ReplicaSync, LocalStepsSync):
            return None
        assert isinstance(dense, ReplicaSync | LocalStepsSync)
        sparse = compile_access(parts.sparse, self.model, list(self.model.net.tables))
        if not (sparse and can_compile(dense.partition.rows)):
            return None
        compiled = CompiledParts(self.model, net, sparse, dense)
        steps_until_poll = partial(self.pull_dense.steps_until_poll, self._context.local_rank)
        return compiled._replace(steps_until_poll=steps_until_poll) if polls else compiled

    def _sparse_access(self) -> tuple[type[TrainingLoop], SparseAccess]:
        spec = self._spec
        model = self.model
        client = self.sparse_client
        start = self._start
        if not spec.sparse_tables:
            return TrainingLoop, MappedAccess(model, {}, client.buckets, spec.input.batch, start)
        if spec.mode.sparse is SparseKind.SYNCHRONOUS:
            return TrainingLoop, SyncAccess(model, client, self._numbering, start)
        if spec.mode.sparse is SparseKind.GEO:
            return TrainingLoop, GeoAccess(spec, model, client, self._context.world_rank, start)
        if spec.device_of(self._context.world_rank) and not model.net.module_layer:
            from .device_pipeline import DeviceAccess, DevicePipeline

            return DevicePipeline, DeviceAccess(spec, model, client, start)
        mapped = {table.name: client.mapped_partitions(table.name) or [] for table in spec.sparse_tables}
        if all(mapped.values()):
            return TrainingLoop, MappedAccess(model, mapped, client.buckets, spec.input.batch, start)
        if spec.sync.hot_key_count:
            return TrainingLoop, ExtrapolatedAccess(spec, model, client, start)
        return TrainingLoop, WindowedAccess(model, client, spec.sync.window_steps, start, overlaps=spec.sync.overlaps)

    def _dense_sync(self) -> DenseSync:
        spec = self._spec
        on_replica = self.model, self.pull_dense.state.replica, self._start
        match spec.mode.dense:
            case DenseKind.SYNCHRONOUS:
                return SyncDense(self.model, self.dense_client, self._numbering, self._start)
            case DenseKind.ON_SHARD:
                return OnShardSync(*on_replica, self.dense_client, spec.sync.dense_pushes)
            case DenseKind.GROUP_REDUCE:
                return GroupReduceSync(*on_replica, self._all_to_all, self._context.group_rank, spec.cluster.group_size)
        if spec.sync.local_steps:
            return LocalStepsSync(*on_replica, spec, self._node, self._context)
        return ReplicaSync(*on_replica)
