"""The coordinator's record of the trainers that share batches: their open requests, and the rows that they hold."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from itertools import count
from typing import Any, NamedTuple

from ...protos.errors import JobError
from ..messages import Lease, Progress, TrainReply, TrainRequest
from ..runtime.launcher import ActorLostError
from ..trainer.service import TrainerStub

_MOST_DEATHS_IN_A_ROW = 8


class TrainerHandle:
    """The trainer of one rank, which can be restarted. `launch` starts a process for it."""

    def __init__(self, name: str, launch: Callable[[], TrainerStub]) -> None:
        self.name = name
        self.stub = launch()
        self.rows = 0  # that this rank has trained
        self.deaths_in_a_row = 0
        self.has_lost_its_node = False  # and with it the count of its rows
        self._launch = launch
        self._rows_on_lost_nodes = 0

    def take_reply(self, reply: TrainReply) -> None:
        self.rows = self._rows_on_lost_nodes + reply.rows
        self.deaths_in_a_row = 0

    def died_in(self, call: Future[Any]) -> bool:
        error = call.exception() if call.done() else None
        return isinstance(error, ActorLostError) and error.name == self.name

    def restart(self) -> None:
        """Start a new process. Raises JobError if too many have died without a reply between them."""
        self.deaths_in_a_row += 1
        if self.deaths_in_a_row > _MOST_DEATHS_IN_A_ROW:
            raise JobError(f"{self.name} keeps dying before it can finish a request; its node may be short of memory")
        if self.has_lost_its_node:
            self._rows_on_lost_nodes = self.rows
            self.has_lost_its_node = False
        self.stub = self._launch()


class _Held(NamedTuple):
    """A lease that the group has parsed, and how many of its rows are not yet committed."""

    lease: Lease
    rows: int


class SyncGroup:
    """Sends requests to one group of trainers, and tracks what they have committed.

    Every trainer in it is sent the same requests, and takes its own share of each batch. `on_answer` is called, on any
    thread, whenever there may be something to `collect`.
    """

    def __init__(
        self,
        trainers: Sequence[TrainerHandle],
        start: Progress,
        log: Callable[[str], None],
        on_answer: Callable[[SyncGroup], None],
    ) -> None:
        self.trainers = trainers
        self.committed = start
        self.dispatched = start
        self._first_step = start.step
        self._log = log
        self._on_answer = on_answer
        self._held: deque[_Held] = deque()  # the rows from `committed` on
        self._open: deque[tuple[TrainRequest, list[Future[TrainReply]]]] = deque()

    @property
    def open_requests(self) -> int:
        return len(self._open)

    @property
    def waiting_rows(self) -> int:
        """Rows that have been leased and not yet begun, not counting those of open requests."""
        return sum(held.rows for held in self._held) - (self.dispatched.rows - self.committed.rows)

    def unfinished(self) -> list[Lease]:
        """The leases that a resumed run must repeat. `lease.skip` is the number of leading rows already trained."""
        return [*(held.lease for held in self._held), *(request.lease for request, _ in self._open if request.lease)]

    def start(self, trainer: TrainerHandle) -> None:
        """Have a trainer build its loop where the group stands. It does not wait."""
        trainer.stub.start(self.committed, self._first_step, [held.lease for held in self._held])

    def send(self, request: TrainRequest) -> None:
        calls = [trainer.stub.train(request) for trainer in self.trainers]
        self._open.append((request, calls))
        self._watch(calls)

    def collect(self) -> Iterator[tuple[TrainRequest, list[TrainReply]]]:
        """Yield the requests that all have answered. A dead trainer is restarted, and any other failure raised."""
        for rank, trainer in enumerate(self.trainers):
            if any(trainer.died_in(calls[rank]) for _, calls in self._open):
                self.restart(trainer)
        while self._open:
            request, calls = self._open[0]
            for trainer, call in zip(self.trainers, calls, strict=True):
                if not call.done():
                    continue
                if trainer.died_in(call):
                    return
                call.result()
            if not all(call.done() and not call.exception() for call in calls):
                return
            self._open.popleft()
            replies = [call.result() for call in calls]
            self._acknowledge(request, replies)
            yield request, replies

    def restart(self, trainer: TrainerHandle) -> None:
        """Replace a dead trainer, and give the new one the unfinished leases and the open requests."""
        self._log(f"{trainer.name.capitalize()} died. Another takes over after step {self.committed.step:,}.")
        trainer.restart()
        self.start(trainer)
        for request, calls in self._open:
            calls[self.trainers.index(trainer)] = trainer.stub.train(request)
            self._watch(calls)

    def _watch(self, calls: Sequence[Future[TrainReply]]) -> None:
        """Have `on_answer` called when one of a request's calls fails, and when the last one ends."""
        ended = count(1)

        def on_end(call: Future[TrainReply]) -> None:
            if next(ended) == len(calls) or call.cancelled() or call.exception():
                self._on_answer(self)

        for call in calls:
            call.add_done_callback(on_end)

    def _acknowledge(self, request: TrainRequest, replies: list[TrainReply]) -> None:
        """Move the group's progress on, and let go of the rows that are now committed."""
        for trainer, reply in zip(self.trainers, replies, strict=True):
            trainer.take_reply(reply)
        if request.lease and replies[0].lease_rows:
            self._held.append(_Held(request.lease, replies[0].lease_rows))
        committed = min(reply.committed for reply in replies)
        rows = committed.rows - self.committed.rows
        self.committed = committed
        self.dispatched = replies[0].dispatched
        while self._held and self._held[0].rows <= rows:
            rows -= self._held.popleft().rows
        if self._held:
            lease, held = self._held[0]
            self._held[0] = _Held(lease._replace(skip=lease.skip + rows), held - rows)
