"""Passes over a click log: dealing out leases, so that each row is trained once a pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ...feeds.splitting.plan import Cut
from ...feeds.splitting.splits import Subset
from ...nets.metrics import Metrics
from ...protos.errors import InputError
from ..coordinator.schedule import Purpose
from ..coordinator.stats import JobStats
from ..coordinator.sync_group import SyncGroup
from ..coordinator.worker_group import REQUESTS_IN_FLIGHT, WorkerGroup
from ..messages import TrainRequest
from ..spec import JobInputs, JobSpec
from .dataset import Dataset
from .dealers import Dealer

_IN_A_PASS = ("dealt", "unfinished", "dealt_by_stream", "ended_streams")


class PassSchedule:
    """A `TrainingSchedule` of passes.

    Its position is the pass, how that is cut, how many of its leases have been dealt, and what is left of the
    unfinished ones. A position that names no cut counts the leases of one stream of all the input.
    """

    def __init__(self, spec: JobSpec, inputs: JobInputs, stats: JobStats, position: Mapping[str, Any]) -> None:
        self._spec = spec
        self._stats = stats
        self._train = Dataset(spec, inputs.train)
        self._test = Dataset(spec, inputs.test, "the test data", self._train)
        self._fingerprint = self._train.fingerprint()
        if position and position["data"] != self._fingerprint:
            stats.start_over("The saved run had other data, seed or held-out rows (--passes holds none out)")
            position = {}
        self._pass = position.get("pass", 0)
        self._is_resumed = bool(position)
        self._cut = Cut(**position["cut"]) if position.get("cut") else None
        self._saved_place = {name: position[name] for name in _IN_A_PASS if name in position}
        self._dealer: Dealer | None = None  # made with a pass's first request, when its subset is known
        unfinished = {number for number, _ in position.get("unfinished", ())}
        self._seen = unfinished - set(position.get("unread", ()))  # their bad rows have been counted
        self._skipped = position.get("skipped_rows", 0)
        self._skipped_in_test = 0

    @property
    def finished(self) -> bool:
        return bool(self._pass >= self._spec.input.passes)

    def begin(self, workers: WorkerGroup) -> None:
        self._workers = workers
        self._numbers = {group: number for number, group in enumerate(workers.groups)}
        self._train.begin(workers)
        self._test.begin(workers)
        if not self._is_resumed or not (self._place()["dealt"] or self._spec.input.holdout):
            self._choose_cut()
        self._train.start_reader(self._cut)

    def advance(self, until: int, must_pause: Callable[[], bool]) -> bool:
        groups = self._workers.groups
        self._dealer = self._dealer or self._train.dealer(self._cut, self._pass, self._subset(), self._saved_place)
        paused = self._deal(self._dealer, until, must_pause)
        if not any(group.unfinished() for group in groups) and self._dealer.is_dry():
            if self._skipped and not self._workers.step:
                raise InputError(f"all {self._skipped:,} rows are bad; leave --skip-bad-rows out to see why")
            self._report_pass()
            self._pass += 1
            self._saved_place = {}
            self._dealer = None
            self._seen = set()
            if not self._spec.input.holdout:  # another cut would hold other rows out
                self._choose_cut()
        steps = [group.committed.step for group in groups]
        return (min(steps) if paused else max(steps)) >= until

    def position(self) -> dict[str, Any]:
        held = {lease.number: lease.skip for group in self._workers.groups for lease in group.unfinished()}
        place = self._place()
        returned = dict(place["unfinished"])
        return {
            "data": self._fingerprint,
            "pass": self._pass,
            "cut": self._cut and self._cut._asdict(),
            **place,
            "unfinished": sorted((returned | held).items()),
            "unread": sorted(returned.keys() - self._seen),
            "skipped_rows": self._skipped,
        }

    def evaluate(self, purpose: Purpose) -> Metrics | None:
        if purpose == "validate" or not self._test.parts:
            return None
        metrics, self._skipped_in_test = self._test.evaluate(self._stats.events.warn)
        return metrics

    def result(self) -> dict[str, Any]:
        return {"skipped_rows": self._skipped + self._skipped_in_test, "passes": self._pass}

    def _deal(self, dealer: Dealer, until: int, must_pause: Callable[[], bool]) -> bool:
        """Keep every group supplied until all have drained. Returns whether they did so for `must_pause`.

        It looks only at the groups that have answered, so a lease costs the same however many there are.
        """
        answered = self._workers.groups
        active = set(answered)  # not yet told to drain
        busy = set(answered)
        drain = TrainRequest(until=until, drain=True)
        paused = False
        while busy:
            paused = paused or (bool(active) and must_pause())
            for depth in range(REQUESTS_IN_FLIGHT):  # everyone's first lease before anyone's second
                for group in [group for group in answered if group in active and group.open_requests <= depth]:
                    request = drain if paused else self._next_request(dealer, group, until)
                    group.send(request)
                    if request.drain:
                        active.remove(group)
            answered = self._workers.answered_groups()
            for group in answered:
                self._collect(dealer, group)
                if group not in active and not group.open_requests:
                    busy.discard(group)
        return paused

    def _report_pass(self) -> None:
        self._stats.emit_progress(step=self._workers.step, passes=self._pass + 1)

    def _subset(self) -> Subset:
        """The rows that this pass trains on."""
        return Subset.ALL

    def _choose_cut(self) -> None:
        """Cut a pass that has not begun to suit these trainers. A place in the earlier cut means nothing in it."""
        self._saved_place = {}
        self._cut = self._train.choose_cut(self._spec.cluster.groups, in_order=not self._spec.input.shuffle)

    def _place(self) -> dict[str, Any]:
        """How far the pass has been dealt."""
        return self._dealer.position() if self._dealer else {"dealt": 0, "unfinished": [], **self._saved_place}

    def _next_request(self, dealer: Dealer, group: SyncGroup, until: int) -> TrainRequest:
        step_rows = self._spec.input.batch * len(group.trainers)
        if group.waiting_rows >= (until - group.dispatched.step) * step_rows:
            return TrainRequest(until=until, drain=True)
        lease = dealer.take(self._numbers[group])
        if lease is None:
            return TrainRequest(until=until, end_of_pass=True, drain=True)
        return TrainRequest(lease, until)

    def _collect(self, dealer: Dealer, group: SyncGroup) -> None:
        for request, replies in self._stats.collect(group):
            if request.lease is None:
                continue
            dealer.note(request.lease, replies[0].absent)
            if self._pass == 0 and request.lease.number not in self._seen:
                self._skipped += replies[0].skipped_rows
        if self._stats.is_progress_due:
            self._stats.emit_progress(step=self._workers.step)
