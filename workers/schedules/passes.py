"""Passes over a click log: dealing out leases, so that each row is trained once a pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

from ...feeds.splitting.splits import Subset
from ...nets.metrics import Metrics
from ...protos.errors import InputError
from ..coordinator.schedule import Purpose
from ..coordinator.stats import JobStats
from ..coordinator.sync_group import SyncGroup
from ..coordinator.worker_group import REQUESTS_IN_FLIGHT, WorkerGroup
from ..messages import Lease, TrainRequest
from ..spec import JobInputs, JobSpec
from .dataset import Dataset


class PassSchedule:
    """A `TrainingSchedule` of passes.

    Its position is the pass, how many of its leases have been dealt, and what is left of the unfinished ones.
    """

    def __init__(self, spec: JobSpec, inputs: JobInputs, stats: JobStats, position: Mapping[str, Any]) -> None:
        self._spec = spec
        self._stats = stats
        self._train = Dataset(spec, inputs.train)
        self._test = Dataset(spec, inputs.test)
        self._fingerprint = self._train.fingerprint()
        if position and position["data"] != self._fingerprint:
            stats.start_over("The saved run had other data, seed or held-out rows (--passes holds none out)")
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
        return bool(self._pass >= self._spec.input.passes)

    def begin(self, workers: WorkerGroup) -> None:
        self._workers = workers
        self._train.check_visibility(workers)
        self._test.check_visibility(workers)

    def advance(self, until: int, must_pause: Callable[[], bool]) -> bool:
        groups = self._workers.groups
        paused = self._deal(until, must_pause)
        if not any(group.unfinished() for group in groups) and self._is_dry():
            if self._skipped and not self._workers.step:
                raise InputError(f"all {self._skipped:,} rows are bad; leave --skip-bad-rows out to see why")
            self._stats.emit_progress(step=self._workers.step, passes=self._pass + 1)
            self._pass = self._pass + 1
            self._dealt = 0
            self._seen = set()
            self._leases = self._remaining()
        steps = [group.committed.step for group in groups]
        return (min(steps) if paused else max(steps)) >= until

    def position(self) -> dict[str, Any]:
        held = {lease.number: lease.skip for group in self._workers.groups for lease in group.unfinished()}
        return {
            "data": self._fingerprint,
            "pass": self._pass,
            "dealt": self._dealt,
            "unfinished": sorted((self._returned | held).items()),
            "skipped_rows": self._skipped,
        }

    def evaluate(self, purpose: Purpose) -> Metrics | None:
        if purpose == "validate" or not self._test.parts:
            return None
        metrics, self._skipped_in_test = self._test.evaluate(self._workers)
        return metrics

    def result(self) -> dict[str, Any]:
        return {"skipped_rows": self._skipped + self._skipped_in_test, "passes": self._pass}

    def _deal(self, until: int, must_pause: Callable[[], bool]) -> bool:
        """Keep every group supplied until all have drained. Returns whether they did so for `must_pause`.

        It looks only at the groups that have answered, so a lease costs the same however many there are.
        """
        answered = self._workers.groups
        active = set(answered)  # not yet told to drain
        busy = set(answered)
        paused = False
        while busy:
            paused = paused or (bool(active) and must_pause())
            for depth in range(REQUESTS_IN_FLIGHT):  # everyone's first lease before anyone's second
                for group in [group for group in answered if group in active and group.open_requests <= depth]:
                    request = TrainRequest(until=until, drain=True) if paused else self._next_request(group, until)
                    group.send(request)
                    if request.drain:
                        active.remove(group)
            answered = self._workers.answered_groups()
            for group in answered:
                self._collect(group)
                if group not in active and not group.open_requests:
                    busy.discard(group)
        return paused

    def _subset(self) -> Subset:
        """The rows that this pass trains on."""
        return Subset.ALL

    def _remaining(self) -> Iterator[Lease]:
        for lease in self._train.leases(self._pass, shuffled=self._spec.input.shuffle, subset=self._subset()):
            if lease.number >= self._dealt or lease.number in self._returned:
                yield lease._replace(skip=self._returned.get(lease.number, 0))

    def _is_dry(self) -> bool:
        lease = next(self._leases, None)
        if lease:
            self._leases = chain([lease], self._leases)
        return lease is None

    def _next_request(self, group: SyncGroup, until: int) -> TrainRequest:
        step_rows = self._spec.input.batch * len(group.trainers)
        if group.waiting_rows >= (until - group.dispatched.step) * step_rows:
            return TrainRequest(until=until, drain=True)
        lease = next(self._leases, None)
        if lease is None:
            return TrainRequest(until=until, end_of_pass=True, drain=True)
        self._dealt = max(self._dealt, lease.number + 1)
        self._returned.pop(lease.number, None)
        return TrainRequest(lease, until)

    def _collect(self, group: SyncGroup) -> None:
        for request, replies in self._stats.collect(group):
            if request.lease and self._pass == 0 and request.lease.number not in self._seen:
                self._skipped += replies[0].skipped_rows
        if self._stats.is_progress_due:
            self._stats.emit_progress(step=self._workers.step)
