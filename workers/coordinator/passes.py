"""Passes over a click log: dealing out leases, so that each row is trained once a pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

from ...feeds.splitting.splits import Subset
from ...nets.metrics import Metrics
from ...protos.errors import InputError
from ..messages import Lease, TrainRequest
from ..spec import JobInputs, Plan
from .dataset import Dataset
from .stats import JobStats
from .sync_group import SyncGroup
from .worker_group import ORDERS_IN_FLIGHT, WorkerGroup


class Passes:
    """A position is the pass, how many of its leases have been dealt, and what is left of the unfinished ones."""

    def __init__(self, plan: Plan, data: JobInputs, tally: JobStats, position: Mapping[str, Any]) -> None:
        self._plan = plan
        self._tally = tally
        self._train = Dataset(plan, data.train)
        self._test = Dataset(plan, data.test)
        self._fingerprint = self._train.fingerprint()
        if position and position["data"] != self._fingerprint:
            tally.start_over("The saved run had other data, seed or held-out rows (--passes holds none out)")
            position = {}
        self._pass = position.get("pass", 0)
        self._dealt = position.get("dealt", 0)
        self._returned: dict[int, int] = dict(position.get("unfinished", ()))  # rows to skip, by lease
        self._seen = set(self._returned)  # their bad rows have been counted
        self._skipped = position.get("skipped_rows", 0)
        self._skipped_in_test = 0
        self._leases = self._remaining()

    @property
    def finished(self) -> bool:
        return bool(self._pass >= self._plan.job.input.passes)

    def begin(self, crew: WorkerGroup) -> None:
        self._crew = crew
        self._train.meet(crew)
        self._test.meet(crew)

    def advance(self, until: int, must_pause: Callable[[], bool]) -> bool:
        groups = self._crew.groups
        active = list(groups)
        paused = False
        while active or any(group.open_orders for group in groups):
            paused = paused or (bool(active) and must_pause())
            for depth in range(ORDERS_IN_FLIGHT):  # everyone's first lease before anyone's second
                for group in [group for group in active if group.open_orders <= depth]:
                    order = TrainRequest(until=until, settle=True) if paused else self._next_order(group, until)
                    group.send(order)
                    if order.settle:
                        active.remove(group)
            self._crew.wait()
            for group in groups:
                self._collect(group)
        if not any(group.unfinished() for group in groups) and self._is_dry():
            if self._skipped and not self._crew.step:
                raise InputError(f"all {self._skipped:,} rows are bad; leave --skip-bad-rows out to see why")
            self._tally.progress(force=True, step=self._crew.step, passes=self._pass + 1)
            self._pass = self._pass + 1
            self._dealt = 0
            self._seen = set()
            self._leases = self._remaining()
        steps = [group.done.step for group in groups]
        return (min(steps) if paused else max(steps)) >= until

    def position(self) -> dict[str, Any]:
        held = {lease.number: lease.skip for group in self._crew.groups for lease in group.unfinished()}
        return {
            "data": self._fingerprint,
            "pass": self._pass,
            "dealt": self._dealt,
            "unfinished": sorted((self._returned | held).items()),
            "skipped_rows": self._skipped,
        }

    def measure(self, purpose: str) -> Metrics | None:
        if purpose == "validate" or not self._test.parts:
            return None
        metrics, self._skipped_in_test = self._test.measure(self._crew)
        return metrics

    def findings(self) -> dict[str, Any]:
        return {"skipped_rows": self._skipped + self._skipped_in_test, "passes": self._pass}

    def _part(self) -> Subset:
        """The rows that this pass trains on."""
        return Subset.ALL

    def _remaining(self) -> Iterator[Lease]:
        for lease in self._train.leases(self._pass, shuffled=self._plan.job.input.shuffle, part=self._part()):
            if lease.number >= self._dealt or lease.number in self._returned:
                yield lease._replace(skip=self._returned.get(lease.number, 0))

    def _is_dry(self) -> bool:
        lease = next(self._leases, None)
        if lease:
            self._leases = chain([lease], self._leases)
        return lease is None

    def _next_order(self, group: SyncGroup, until: int) -> TrainRequest:
        step_rows = self._plan.job.input.batch * len(group.members)
        if group.backlog_rows >= (until - group.started.step) * step_rows:
            return TrainRequest(until=until, settle=True)
        lease = next(self._leases, None)
        if lease is None:
            return TrainRequest(until=until, flush=True, settle=True)
        self._dealt = max(self._dealt, lease.number + 1)
        self._returned.pop(lease.number, None)
        return TrainRequest(lease, until)

    def _collect(self, group: SyncGroup) -> None:
        for order, reports in self._tally.collect(group):
            if order.lease and self._pass == 0 and order.lease.number not in self._seen:
                self._skipped += reports[0].skipped_rows
        self._tally.progress(step=self._crew.step)
