"""One trainer, as the coordinator calls it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ...feeds.batch import Batch
from ...feeds.detection.file_format import FileFormat
from ...feeds.splitting.cursors import Absent
from ...feeds.splitting.splits import Subset
from ...feeds.unknown_keys.check import KeyCheck
from ...nets.metrics import Metrics
from ...protos import net_pb2
from ...tables.filesystem.files import file_size
from ...tables.filesystem.retries import best_effort
from ...tables.kernels.lookup import Lookup
from ...tables.service.clients import DenseClient, SparseClient
from ...tables.service.remote import Call, Stub, remote
from ..messages import Chunk, Lease, NodeContext, Progress, TestReply, TrainerContext, TrainReply, TrainRequest
from ..model.evaluator import Evaluator, split_by_param
from ..model.retrieval import Catalog, Ranker, items_in
from ..modes import SparseKind
from ..reading import reader_of_trainer
from ..runtime.queues import take_all
from ..singa import records
from ..spec import DENSE, JobSpec
from ..sync.geo import GeoAccess
from .batcher import Batcher
from .loop import DataSource
from .parts import LoopAssembly
from .warmup import warm_up

if TYPE_CHECKING:
    from ..owlqn.trainer_data import TrainerData


class Trainer:
    """Runs the coordinator's requests one at a time, in order. It is not thread-safe.

    After an exception every later request raises it again, because training on would skip the failed request's rows.
    """

    def __init__(self, spec: JobSpec, node: NodeContext, context: TrainerContext) -> None:
        self._spec = spec
        self._node = node
        self._context = context
        self._reader = reader_of_trainer(spec, node.job_id, context.world_rank)
        self._assembly: LoopAssembly | None = None
        self._outputs: records.Outputs | None = None
        self._evaluators: dict[int, Evaluator] = {}  # by phase
        self._ranker: Ranker | None = None
        self._reported: dict[str, Any] = {}
        self._failure: Exception | None = None
        self._trained_at: float | None = None  # by `_waiting_clock`; None at a pause
        self._lease_wait_s = 0.0

    def prepare(self) -> None:
        """Do what needs no shard, while those start. Nobody waits for this or for `start`: `check` tells."""
        cluster = self._spec.cluster
        with self._keeping_failure():
            if cluster.binds_cpus:
                cores = sorted(os.sched_getaffinity(0))
                os.sched_setaffinity(0, {cores[self._context.local_rank % len(cores)]})
            if cluster.blas_threads > 1:
                threadpool_limits(cluster.blas_threads, "blas")
            if isinstance(self._data, Batcher):
                self._reader.warm()
            maps_a_shard = not cluster.always_rpc and any(shard.node == self._node.node for shard in self._node.sparse)
            warm_up(self._spec, updates_rows=maps_a_shard or self._spec.mode.sparse is SparseKind.GEO)

    def start(self, committed: Progress, first_step: int, leases: Sequence[Lease]) -> None:
        """Build the loop where the group stands, with the leases that hold its next rows."""
        with self._keeping_failure():
            self._reported.clear()
            self._lease_wait_s = 0.0
            if self._spec.mode.dense is None:
                return
            self._assembly = LoopAssembly(self._spec, self._node, self._context, self._data, committed, first_step)
            if self._spec.model.reads_records and self._context.world_rank == 0:
                self._outputs = records.Outputs(self._assembly.model.net, tested=self._spec.schedule.ends_with_test)
                self._assembly.model.after_step = self._outputs.write
            for lease in leases:
                self._batcher.add(lease)

    def check(self) -> None:
        """Raise what an earlier call has raised, if any has."""
        if self._failure:
            raise self._failure

    def wait_until_idle(self) -> None:
        """Do nothing, even after a failure. Its reply shows that all earlier requests have ended."""

    def train(self, request: TrainRequest) -> TrainReply:
        """Take a request's lease, and train as far as the request allows. Raises InputError for a bad row."""
        self.check()
        assert self._assembly is not None
        with self._keeping_failure():
            self.drop_evaluators()
            began = self._trained_at or _waiting_clock()
            added = self._batcher.add(request.lease) if request.lease else None
            self._lease_wait_s += max(_waiting_clock() - began, 0)
            self._assembly.loop.train(request.until, end_of_pass=request.end_of_pass, drain=request.drain)
            self._trained_at = None if request.drain else _waiting_clock()
        self.check()
        return self._reply(self._assembly, added)

    def evaluate(self, lease: Lease) -> tuple[TestReply, Absent | None]:
        """Test on a lease, at a pause. Also returns why any split is absent."""
        return self._test(lease, lambda rows: self._evaluator(net_pb2.kTest).measure(rows))

    def list_items(self, lease: Lease) -> tuple[Batch, Absent | None]:
        """Return the distinct items in a lease of a retrieval model's rows, and why any split is absent."""
        chunk = self._reader.read(lease)
        return items_in(self._spec.model, chunk.batch), chunk.absent

    def rank_items(self, lease: Lease, catalog: Catalog) -> tuple[TestReply, Absent | None]:
        """Do as `evaluate` does, for a retrieval model."""
        if self._ranker is None or self._ranker.catalog_id != catalog.id:
            self._ranker = Ranker(self._spec.model, self._evaluator(net_pb2.kTest).net, self._pull_for_test, catalog)
        return self._test(lease, self._ranker.measure)

    def evaluate_records(self, phase: int, first: int, count: int) -> Metrics:
        """Test on `count` batches of a phase's records, from number `first` on; with a count of 0, on all."""
        return records.measure(self._evaluator(phase).net, first=first, count=count)

    def drop_evaluators(self) -> None:
        """Forget the dense weights that tests use, because they have changed."""
        self._evaluators.clear()
        self._ranker = None

    def close_outputs(self) -> None:
        """Finish the files of the net's output layers."""
        if self._outputs:
            self._outputs.close()

    def precision(self) -> str:
        """The precision that matrix products really have here. It is float32 on a processor that lacks the job's."""
        return self._assembly.model.net.precision if self._assembly else self._spec.model.precision

    def sees(self, sizes: Mapping[str, int]) -> bool:
        """Whether these files can be reached from here too, and have these sizes. An error counts as no."""
        with best_effort():
            return all(file_size(path) == size for path, size in sizes.items())
        return False

    def can_pipe(self, path: str) -> bool:
        """Whether the job's `pipe_command` works here too, on this file."""
        with best_effort():
            return bool(self.inspect([path]))
        return False

    def inspect(self, paths: Sequence[str]) -> list[FileFormat]:
        """Return how each file is written. Raises InputError if one cannot be read."""
        return self._reader.inspect(paths)

    def in_local_shard(self, call: Call) -> Any:
        """Pass a call on to a Geo trainer's local tables, which answer as a sparse shard."""
        assert self._assembly is not None and isinstance(self._assembly.loop.sparse, GeoAccess)
        return call.on(self._assembly.loop.sparse.local_shard)

    def in_trainer_data(self, call: Call) -> Any:
        """Pass a call on to an OWL-QN trainer's `TrainerData`."""
        self.check()
        return call.on(self._trainer_data)

    @cached_property
    def _data(self) -> DataSource:
        return records.RecordBatcher(self._spec, self._context) if self._spec.model.reads_records else self._batcher

    @cached_property
    def _batcher(self) -> Batcher:
        return Batcher(self._spec, self._context, self._reader)

    @cached_property
    def _trainer_data(self) -> TrainerData:
        from ..owlqn.trainer_data import TrainerData

        return TrainerData(self._spec, self._node, self._context.world_rank, self._reader)

    @cached_property
    def _test_client(self) -> SparseClient:
        """A client for tests, apart from the loop's, whose traffic is that of training alone."""
        return self._node.sparse_client(self._spec)

    @cached_property
    def _dense_test_client(self) -> DenseClient:
        return self._node.dense_client(self._spec)

    @cached_property
    def _key_check(self) -> KeyCheck:
        return KeyCheck(self._spec.input)

    def _test(self, lease: Lease, measure: Callable[[Batch], Metrics]) -> tuple[TestReply, Absent | None]:
        chunk, split = self._reader.read_with_split(lease)
        if chunk.absent:
            return TestReply(), chunk.absent
        reply = TestReply(measure(chunk.batch), chunk.skipped_rows)
        if split.subset is Subset.ALL:  # held-out rows are written as the training rows are
            reply.unknown_keys = self._key_check.count(split, chunk.batch, self._evaluator(net_pb2.kTest).knows)
        return reply, None

    def _evaluator(self, phase: int) -> Evaluator:
        self.check()
        if phase not in self._evaluators:
            weights = self._dense_test_client.pull(DENSE, served=True)
            params = split_by_param(self._spec.dense_table, weights)
            self._evaluators[phase] = Evaluator(self._spec.model, params, self._pull_for_test, phase)
        return self._evaluators[phase]

    def _pull_for_test(self, keys: Mapping[str, NDArray[np.uint64]]) -> dict[str, Lookup]:
        distinct = {name: self._test_client.unique_keys(repeated) for name, repeated in keys.items()}
        values = self._test_client.push_pull({}, distinct, served=True).values() if distinct else {}
        return {name: Lookup(values[name], unique.inverse) for name, unique in distinct.items()}

    def _reply(self, assembly: LoopAssembly, added: Chunk | None) -> TrainReply:
        sparse = assembly.sparse_client.traffic
        dense = [assembly.dense_client.traffic, assembly.pull_dense.totals()[1]]
        totals: dict[str, Any] = {"calls": sparse.calls + sum(traffic.calls for traffic in dense)}
        totals["dense_wire_bytes"] = sum(traffic.bytes for traffic in dense)
        totals["wire_bytes"] = sparse.bytes + totals["dense_wire_bytes"]
        totals["shard_wait_s"] = sparse.wait_s + assembly.dense_client.traffic.wait_s
        totals["lease_wait_s"] = self._lease_wait_s
        since_last = {name: total - self._reported.get(name, 0) for name, total in totals.items()}
        self._reported = totals
        losses = take_all(assembly.model.losses)
        return TrainReply(
            committed=assembly.loop.committed,
            dispatched=assembly.loop.dispatched,
            lease_rows=len(added.batch) if added else 0,
            skipped_rows=added.skipped_rows if added else 0,
            absent=added.absent if added else None,
            rows=int(assembly.pull_dense.state.rows[self._context.local_rank]),
            lines=take_all(assembly.model.log.lines),
            loss=sum(loss for loss, _ in losses),
            loss_rows=sum(rows for _, rows in losses),
            progressive=assembly.model.take_progressive(),
            **since_last,
        )

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failure = self._failure or error


def _waiting_clock() -> float:
    """Return a time in seconds that stands still while this thread computes."""
    return time.monotonic() - time.thread_time()


class TrainerStub(Stub):
    """The calls that a `Trainer` takes."""

    prepare = remote(Trainer.prepare)
    start = remote(Trainer.start)
    check = remote(Trainer.check)
    wait_until_idle = remote(Trainer.wait_until_idle)
    train = remote(Trainer.train)
    evaluate = remote(Trainer.evaluate)
    list_items = remote(Trainer.list_items)
    rank_items = remote(Trainer.rank_items)
    evaluate_records = remote(Trainer.evaluate_records)
    drop_evaluators = remote(Trainer.drop_evaluators)
    close_outputs = remote(Trainer.close_outputs)
    precision = remote(Trainer.precision)
    sees = remote(Trainer.sees)
    can_pipe = remote(Trainer.can_pipe)
    inspect = remote(Trainer.inspect)
    in_local_shard = remote(Trainer.in_local_shard)
    in_trainer_data = remote(Trainer.in_trainer_data)
