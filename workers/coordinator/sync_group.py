"""The coordinator's record of the trainers that share batches: their open orders, and the rows that they hold."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from ...protos.errors import JobError
from ..messages import Lease, Progress, TrainReply, TrainRequest
from ..runtime.launcher import ActorLostError

_MOST_DEATHS_IN_A_ROW = 8


class TrainerHandle:
    """One seat, whose trainer can be replaced. `hire` starts a trainer, and gives the means to call it."""

    def __init__(self, who: str, hire: Callable[[], Callable[..., Future[Any]]]) -> None:
        self.who = who
        self._hire = hire
        self.call = hire()
        self.rows = self.deaths_in_a_row = 0

    def has_died(self, future: Future[Any]) -> bool:
        error = future.exception() if future.done() else None
        return isinstance(error, ActorLostError) and error.who == self.who

    def replace(self) -> None:
        self.deaths_in_a_row += 1
        if self.deaths_in_a_row > _MOST_DEATHS_IN_A_ROW:
            raise JobError(f"{self.who} keeps dying before it can finish an order; its node may be short of memory")
        self.call = self._hire()


class _Held(NamedTuple):
    lease: Lease
    rows: int


class SyncGroup:
    """Every member is given the same orders, and takes its own share of each batch."""

    def __init__(self, members: Sequence[TrainerHandle], mark: Progress, tell: Callable[[str], None]) -> None:
        self.members = members
        self.done = mark
        self.started = mark
        self._first_step = mark.step
        self._tell = tell
        self._held: deque[_Held] = deque()  # the rows from `done` on
        self._open: deque[tuple[TrainRequest, list[Future[TrainReply]]]] = deque()

    @property
    def open_orders(self) -> int:
        return len(self._open)

    @property
    def backlog_rows(self) -> int:
        """Leased and not yet begun, not counting open orders."""
        return sum(held.rows for held in self._held) - (self.started.rows - self.done.rows)

    def unfinished(self) -> list[Lease]:
        """Each lease with rows that are not known to be trained, and how many at its start are."""
        return [*(held.lease for held in self._held), *(order.lease for order, _ in self._open if order.lease)]

    def start(self, member: TrainerHandle) -> Future[Any]:
        return member.call("start", self.done, self._first_step, [held.lease for held in self._held])

    def send(self, order: TrainRequest) -> None:
        self._open.append((order, [member.call("train", order) for member in self.members]))

    def collect(self) -> Iterator[tuple[TrainRequest, list[TrainReply]]]:
        """The orders that all have answered. A dead member is replaced, and any other failure raised."""
        for rank, member in enumerate(self.members):
            if any(member.has_died(futures[rank]) for _, futures in self._open):
                self.revive(member)
        while self._open:
            order, futures = self._open[0]
            for member, future in zip(self.members, futures, strict=True):
                if not future.done():
                    continue
                if member.has_died(future):
                    return
                future.result()
            if not all(future.done() and not future.exception() for future in futures):
                return
            self._open.popleft()
            reports = [future.result() for future in futures]
            self._acknowledge(order, reports)
            yield order, reports

    def revive(self, member: TrainerHandle) -> None:
        """Give a new trainer the seat, the unfinished leases and the open orders."""
        self._tell(f"{member.who.capitalize()} died. Another takes over after step {self.done.step:,}.")
        member.replace()
        self.start(member)
        for order, futures in self._open:
            futures[self.members.index(member)] = member.call("train", order)

    def _acknowledge(self, order: TrainRequest, reports: list[TrainReply]) -> None:
        for member, report in zip(self.members, reports, strict=True):
            member.rows = report.rows
            member.deaths_in_a_row = 0
        if order.lease and reports[0].lease_rows:
            self._held.append(_Held(order.lease, reports[0].lease_rows))
        done = min(report.done for report in reports)
        rows = done.rows - self.done.rows
        self.done = done
        self.started = reports[0].started
        while self._held and self._held[0].rows <= rows:
            rows -= self._held.popleft().rows
        if self._held:
            lease, held = self._held[0]
            self._held[0] = _Held(lease._replace(skip=lease.skip + rows), held - rows)
