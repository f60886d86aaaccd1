"""One trainer: it carries out the coordinator's orders with the loop that its mode and its place call for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ...nets.metrics import Metrics
from ...protos import job_pb2, net_pb2
from ...tables.kernels.lookup import Lookup
from ...tables.service.clients import SparseClient
from ..messages import Lease, Progress, TrainReply, TrainRequest
from ..model.evaluator import Evaluator, split_by_param
from ..singa.records import Outputs, RecordBatcher
from ..spec import DENSE, NodeContext, Plan, TrainerContext
from ..sync.geo import GeoLoop
from ..sync.group_reduce import LedLoop
from ..sync.mapped import InPlaceLoop
from ..sync.synchronous import GatheredLoop
from ..sync.windowed import WindowedLoop
from .batcher import Batcher
from .loop import Loop
from .warmup import warm_trainer


class Trainer:
    """One thread makes all its calls, in order. After a failure it trains no more, so it never passes a gap."""

    def __init__(self, plan: Plan, site: NodeContext, seat: TrainerContext) -> None:
        self.plan = plan
        self.site = site
        self.seat = seat
        self.outputs: Outputs | None = None
        self._scorers: dict[int, Evaluator] = {}
        self._failure: Exception | None = None

    def prepare(self) -> None:
        """Do what needs no shard, while those start. Nobody waits for this or for `start`: `check` tells."""
        job = self.plan.job
        with self._keeping_failure():
            if job.trainer.binding_cpu:
                cores = sorted(os.sched_getaffinity(0))
                os.sched_setaffinity(0, {cores[self.seat.on_node % len(cores)]})
            if job.num_openblas_threads > 1:
                threadpool_limits(job.num_openblas_threads, "blas")
            self._feed = RecordBatcher(self.plan, self.seat) if self.plan.reads_records else self.backlog
            if not self.plan.reads_records:
                self.backlog.reader.warm()
            maps_a_shard = job.transport != job_pb2.rpc and any(s.node == self.site.node for s in self.site.sparse)
            warm_trainer(self.plan, updates_rows=maps_a_shard or job.mode == job_pb2.geo)

    def start(self, mark: Progress, first_step: int, leases: Sequence[Lease]) -> None:
        """Go on from the group's mark, with the leases that hold its next rows."""
        with self._keeping_failure():
            self._reported = (0, 0, 0)
            self._started, self.loop = mark, self._new_loop(mark, first_step)
            self.loop.replica.working[self.seat.on_node] = False
            self._inherited = int(self.loop.replica.done[self.seat.on_node])
            if self.plan.reads_records and self.seat.number == 0:
                self.outputs = Outputs(self.loop.learner.net, tested=self.plan.ends_with_test)
                self.loop.learner.after_step = self.outputs.write
            for lease in leases:
                self.backlog.add(lease)

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def train(self, order: TrainRequest) -> TrainReply:
        self.check()
        with self._keeping_failure():
            lease_rows, skipped_rows = self.backlog.add(order.lease) if order.lease else (0, 0)
            self._train(order)
        self.check()
        return self._report(lease_rows, skipped_rows)

    def measure(self, lease: Lease) -> tuple[Metrics, int]:
        """Test a chunk at a pause. Also return how many of its rows were bad."""
        reader = self.backlog.reader
        skipped = reader.skipped_rows
        return self.scorer().measure(reader.read(lease.split)), reader.skipped_rows - skipped

    def visit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function with this trainer, in its process."""
        return function(self, *arguments)

    @cached_property
    def backlog(self) -> Batcher:
        return Batcher(self.plan, self.seat)

    def scorer(self, phase: int = net_pb2.kTest) -> Evaluator:
        """Over the tables as they are at this pause."""
        self.check()
        if phase not in self._scorers:
            dense = self.loop.dense.exchange(pulls=[DENSE], served=True).values()[DENSE]
            self._scorers[phase] = Evaluator(self.plan, split_by_param(self.plan, dense), self._pull_served, phase)
        return self._scorers[phase]

    def forget_scorers(self) -> None:
        """The dense weights have changed."""
        self._scorers.clear()

    def _new_loop(self, mark: Progress, first_step: int) -> Loop:
        plan = self.plan
        job = self.plan.job
        how = (self.plan, self.site, self.seat, mark)
        if plan.gathered:
            return GatheredLoop(*how, first_step)
        if plan.group_size > 1:
            return LedLoop(*how)
        if not job.sparse_table:
            return InPlaceLoop(*how)
        if job.mode == job_pb2.geo:
            return GeoLoop(*how)
        if plan.device(self.seat):
            from .device_pipeline import DeviceLoop

            return DeviceLoop(*how)
        here = job.transport != job_pb2.rpc and all(shard.node == self.site.node for shard in self.site.sparse)
        rows_stay = not any(table.eviction.automatic for table in job.sparse_table)
        return InPlaceLoop(*how) if here and rows_stay else WindowedLoop(*how)

    def _train(self, order: TrainRequest) -> None:
        loop = self.loop
        working = self.loop.replica.working
        self.forget_scorers()
        while window := self._feed.window(
            self._started, min(loop.window_steps, order.until - self._started.step), flush=order.flush
        ):
            self._started = window[-1].end
            while window and window[0].end.step <= self._inherited:  # the seat's last holder got that far
                loop.done = window.pop(0).end
            if window:
                working[self.seat.on_node] = True
                loop.feed(window)
        if order.settle:
            loop.settle()
        if order.settle or self._started.step >= order.until:
            working[self.seat.on_node] = False

    def _report(self, lease_rows: int, skipped_rows: int) -> TrainReply:
        loop = self.loop
        learner = self.loop.learner
        _, pull_calls, pull_bytes = loop.puller.totals()
        dense_bytes = loop.dense.wire_bytes + pull_bytes
        totals = loop.sparse.calls + loop.dense.calls + pull_calls, loop.sparse.wire_bytes + dense_bytes, dense_bytes
        calls, wire_bytes, dense_bytes = (now - before for now, before in zip(totals, self._reported, strict=True))
        report = TrainReply(
            done=loop.done,
            started=self._started,
            lease_rows=lease_rows,
            skipped_rows=skipped_rows,
            rows=int(loop.replica.rows[self.seat.on_node]),
            loss=learner.loss,
            loss_rows=learner.loss_rows,
            lines=learner.display.lines,
            calls=calls,
            wire_bytes=wire_bytes,
            dense_wire_bytes=dense_bytes,
        )
        self._reported = totals
        learner.loss = 0.0
        learner.loss_rows = 0
        learner.display.lines = []
        return report

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failure = self._failure or error

    @cached_property
    def _test_client(self) -> SparseClient:
        """Apart from the loop's, whose counts are of training alone."""
        return self.site.sparse_client(self.plan)

    def _pull_served(self, keys: Mapping[str, NDArray[np.uint64]]) -> dict[str, Lookup]:
        client = self._test_client
        sets = {name: client.unique_keys(own) for name, own in keys.items()}
        values = client.exchange({}, sets, served=True).values() if sets else {}
        return {name: Lookup(values[name], own.inverse) for name, own in sets.items()}
