"""One trainer: it carries out the coordinator's orders with the loop that its mode and its place call for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..nets.metrics import Metrics
from ..protos import job_pb2
from ..tables.clients import SparseClient
from ..tables.lookup import Lookup
from ..tables.schedules import Position
from .backlog import Backlog
from .learner import Step
from .loops.base import Loop
from .loops.gathered import GatheredLoop
from .loops.geo import GeoLoop
from .loops.in_place import InPlaceLoop
from .loops.windowed import WindowedLoop
from .orders import Lease, Mark, Order, Report
from .plan import DENSE, Plan, Seat, Site
from .scorer import Scorer, split_by_param
from .warming import warm_trainer


class Trainer:
    """One thread makes all its calls, in order."""

    def __init__(self, plan: Plan, site: Site, seat: Seat) -> None:
        self.plan, self.site, self.seat = plan, site, seat
        self._scorer: Scorer | None = None
        self._failure: Exception | None = None
        self._pass_number = self._calls = self._wire_bytes = 0

    def prepare(self) -> None:
        """Do what needs no shard, while those start. Nobody waits for it, so `check` raises its failure."""
        with self._keeping_failure():
            self._prepare()

    def start(self, mark: Mark, first_step: int, leases: Sequence[Lease]) -> None:
        """Go on from the group's mark, with the leases that hold its next rows."""
        with self._keeping_failure():
            self._start(mark, first_step)
            for lease in leases:
                self._add(lease)

    def check(self) -> None:
        if self._failure:
            raise self._failure

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failure = self._failure or error

    def _add(self, lease: Lease) -> tuple[int, int]:
        self._pass_number = lease.pass_number
        return self.backlog.add(lease)

    def _prepare(self) -> None:
        job = self.plan.job
        if job.trainer.binding_cpu:
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, {cores[self.seat.on_node % len(cores)]})
        self.backlog = Backlog(job)
        self.backlog.reader.warm()
        maps_a_shard = job.transport != job_pb2.rpc and any(shard.node == self.site.node for shard in self.site.sparse)
        warm_trainer(self.plan, updates_rows=maps_a_shard or job.mode == job_pb2.geo)

    def _start(self, mark: Mark, first_step: int) -> None:
        self._started, how = mark, (self.plan, self.site, self.seat, mark)
        everything_is_here = all(shard.node == self.site.node for shard in self.site.sparse)
        if self.plan.gathered:
            self.loop: Loop = GatheredLoop(*how, first_step)
        elif self.plan.job.mode == job_pb2.geo:
            self.loop = GeoLoop(*how)
        elif (everything_is_here and self.plan.job.transport != job_pb2.rpc) or not self.plan.job.sparse_table:
            self.loop = InPlaceLoop(*how)
        else:
            self.loop = WindowedLoop(*how)
        self.loop.replica.working[self.seat.on_node] = False
        self._inherited = int(self.loop.replica.done[self.seat.on_node])

    def train(self, order: Order) -> Report:
        self.check()
        with self._keeping_failure():  # the orders that follow must not train past the gap
            return self._train(order)
        raise self._failure  # type: ignore[misc]

    def _train(self, order: Order) -> Report:
        lease_rows, skipped_rows = self._add(order.lease) if order.lease else (0, 0)
        working = self.loop.replica.working
        while window := self._next_window(order):
            while window and window[0].end.step <= self._inherited:  # the seat's last holder got that far
                self.loop.done = window.pop(0).end
            if window:
                working[self.seat.on_node] = True
                self.loop.feed(window)
        if order.settle:
            self.loop.settle()
        if order.settle or self._started.step >= order.until:
            working[self.seat.on_node] = False
        self._scorer = None
        return self._report(lease_rows, skipped_rows)

    def measure(self, lease: Lease) -> tuple[Metrics, int]:
        """Test a chunk at a pause. Also return how many of its rows were bad."""
        self.check()
        if self._scorer is None:
            dense = self.loop.dense.exchange(pulls=[DENSE], served=True).values()[DENSE]
            self._scorer = Scorer(self.plan, split_by_param(self.plan, dense), self._pull_served)
        reader = self.backlog.reader
        skipped = reader.skipped_rows
        return self._scorer.measure(reader.read(lease.split)), reader.skipped_rows - skipped

    def visit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function with this trainer, in its process."""
        return function(self, *arguments)

    def _next_window(self, order: Order) -> list[Step]:
        size = self.plan.group_size
        step_rows = self.plan.job.input.batch * size
        steps = min(self.loop.window_steps, order.until - self._started.step)
        if self.backlog.rows < steps * step_rows:
            steps = -(-self.backlog.rows // step_rows) if order.flush else 0
        window = []
        for _ in range(steps):
            batch, (step, rows) = self.backlog.take(step_rows), self._started
            self._started = Mark(step + 1, rows + len(batch))
            share = batch
            if size > 1:
                share = batch.slice(len(batch) * self.seat.rank // size, len(batch) * (self.seat.rank + 1) // size)
            at = Position(step, rows * self.plan.groups, self._pass_number)
            window.append(Step(share, len(batch), at, self._started))
        return window

    def _report(self, lease_rows: int, skipped_rows: int) -> Report:
        loop, learner = self.loop, self.loop.learner
        calls, wire_bytes = loop.sparse.calls + loop.dense.calls, loop.sparse.wire_bytes + loop.dense.wire_bytes
        _, dense_calls, dense_bytes = loop.puller.totals()
        report = Report(
            done=loop.done,
            started=self._started,
            lease_rows=lease_rows,
            skipped_rows=skipped_rows,
            rows=int(loop.replica.rows[self.seat.on_node]),
            loss=learner.loss,
            loss_rows=learner.loss_rows,
            lines=learner.display.lines,
            calls=calls + dense_calls - self._calls,
            wire_bytes=wire_bytes + dense_bytes - self._wire_bytes,
        )
        self._calls, self._wire_bytes = calls + dense_calls, wire_bytes + dense_bytes
        learner.loss, learner.loss_rows, learner.display.lines = 0.0, 0, []
        return report

    @cached_property
    def _test_client(self) -> SparseClient:
        """Apart from the loop's, whose counts are of training alone."""
        return self.site.sparse_client(self.plan)

    def _pull_served(self, keys: Mapping[str, NDArray[np.uint64]]) -> dict[str, Lookup]:
        client = self._test_client
        sets = {name: client.key_set(own) for name, own in keys.items()}
        values = client.exchange({}, sets, served=True).values() if sets else {}
        return {name: Lookup(values[name], own.inverse) for name, own in sets.items()}
