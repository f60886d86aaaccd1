"""All the processes of one attempt at a job, as the coordinator sees them."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from ...protos import job_pb2
from ...tables.memory.array_files import abort
from ...tables.service.clients import DenseClient, SparseClient
from ...tables.service.shards import DenseShard, SparseShard
from ...tables.storage.warmup import warm_dense, warm_sparse
from ..messages import Progress
from ..runtime.launcher import Launcher
from ..runtime.servers import start_shards
from ..spec import DENSE, NodeContext, Plan, TrainerContext
from ..sync.pull_dense import PullDense
from ..trainer.service import Trainer
from .sync_group import SyncGroup, TrainerHandle

ORDERS_IN_FLIGHT = 2  # so that a trainer never waits for its next

_LONGEST_WAIT_S = 0.25
_CHECK_PULLERS_EVERY_S = 1


class WorkerGroup:
    """Building it starts the processes and creates the tables. Fill those, then `start`."""

    def __init__(self, launcher: Launcher, plan: Plan, tell: Callable[[str], None]) -> None:
        self.plan = plan
        self._launcher = launcher
        self._tell = tell
        self.node = launcher.node
        self._answered = threading.Event()
        job = plan.job
        nodes = launcher.reserve(plan.needs)
        busy = list(dict.fromkeys(nodes))
        idle = [] if job.mode == job_pb2.hogwild else [node for node in launcher.nodes() if node not in busy]
        homes = idle if idle and job.cluster.server_worker_separate else busy + idle
        shards = job.shards or len(busy)
        sparse = start_shards(launcher, SparseShard, shards if job.sparse_table else 0, homes)
        dense = start_shards(launcher, DenseShard, plan.dense_shards(shards), homes)
        places = [(node, plan.server_group(number // plan.group_size)) for number, node in enumerate(nodes)]
        sites = {
            place: NodeContext(place[0], number, places.count(place), sparse, dense, nodes.count(place[0]) / len(nodes))
            for number, place in enumerate(dict.fromkeys(places))
        }
        self.sites = list(sites.values())
        self.members = []
        for number, place in enumerate(places):
            seat = TrainerContext(number, places[:number].count(place), *divmod(number, plan.group_size))
            who = f"trainer {number}"
            self.members.append(TrainerHandle(who, partial(self._hire, who, sites[place], seat)))
        self.pullers = [launcher.start(PullDense, f"pull-dense {s.number}", s.node, (plan, s)) for s in self.sites]
        self._puller_checks: list[Future[Any]] = []
        self._pullers_checked_at = time.monotonic()
        self.groups: list[SyncGroup] = []
        self.sparse = SparseClient(sparse, None)
        self.dense = DenseClient(dense, None)
        self.dense.create(plan.dense_table)
        for table in plan.sparse_tables:
            self.sparse.create(table)

    @property
    def step(self) -> int:
        """Of the group that is furthest."""
        return max(group.done.step for group in self.groups)

    def start(self, marks: Sequence[Progress]) -> None:
        """Bring the replicas and the trainers to the state of the shards, and each group to its mark."""
        size = self.plan.group_size
        self.groups = [
            SyncGroup(self.members[g * size : (g + 1) * size], marks[g], self._tell) for g in range(len(marks))
        ]
        in_place = len({shard.node for shard in self.sites[0].sparse} | {site.node for site in self.sites}) == 1
        called = self.plan.job.transport == job_pb2.rpc or not in_place
        work = [(self.sparse, warm_sparse, table.name) for table in self.plan.sparse_tables]
        warming = [
            client.send("run", [(warm, name, ())] * len(client.links))
            for client, warm, name in ([*work, (self.dense, warm_dense, DENSE)] if called else ())
        ]
        self.ask_pullers("load")
        for pending in warming:
            pending.replies()
        self.ask_pullers("start")
        for group in self.groups:
            for member in group.members:
                group.start(member)
        self.ask_trainers("check")

    def reconcile(self) -> None:
        """Once the trainers have settled: make the shards hold everything, and every replica equal to them."""
        self.ask_pullers("check")
        if self.plan.steps_replica:
            for _ in range(min(len(self.pullers), 2)):  # the second round brings each node the last ones' changes
                self.ask_pullers("exchange")
            self._result(self.pullers[0].call("publish"))

    def abandon_orders(self) -> None:
        """After a failure: wait until nobody trains. The groups' marks stay at what was last acknowledged."""
        for client in (self.sparse, self.dense):
            client.send("visit", [(abort, ())] * len(client.links)).replies()
        self.ask_trainers("visit", id)

    def ask_pullers(self, method: str) -> list[Any]:
        return [self._result(future) for future in [puller.call(method) for puller in self.pullers]]

    def ask_trainers(self, method: str, *arguments: Any) -> list[Any]:
        """One call to every trainer, at a pause."""
        futures = [member.call(method, *arguments) for member in self.members]
        return [self._answer(m, future, method, arguments) for m, future in zip(self.members, futures, strict=True)]

    def spread(self, method: str, items: Iterable[Any]) -> Iterator[Any]:
        """At a pause, deal out calls that change nothing. The answers come in the order of the items."""
        waiting: deque[tuple[TrainerHandle, Future[Any], str, tuple[Any]]] = deque()
        for number, item in enumerate(items):
            if len(waiting) == ORDERS_IN_FLIGHT * len(self.members):
                yield self._answer(*waiting.popleft())
            member = self.members[number % len(self.members)]
            waiting.append((member, member.call(method, item), method, (item,)))
        while waiting:
            yield self._answer(*waiting.popleft())

    def wait(self) -> None:
        """Return once a trainer has answered, or after a short while. Raises if a node or a pull-dense has failed."""
        self._answered.wait(_LONGEST_WAIT_S)
        self._answered.clear()
        self._launcher.check()
        self._check_pullers()

    def _check_pullers(self) -> None:
        """Raise what has ended a pull-dense's thread, without which its node would drift from the others."""
        if time.monotonic() - self._pullers_checked_at < _CHECK_PULLERS_EVERY_S:
            return
        self._pullers_checked_at = time.monotonic()
        if not self._puller_checks:
            self._puller_checks = [puller.call("check") for puller in self.pullers]
        for number, check in enumerate(self._puller_checks):
            if check.done():
                check.result()
                self._puller_checks[number] = self.pullers[number].call("check")

    def _hire(self, who: str, site: NodeContext, seat: TrainerContext) -> Callable[..., Future[Any]]:
        handle = self._launcher.start(Trainer, who, site.node, (self.plan, site, seat), seat=seat.number)
        handle.call("prepare")

        def call(method: str, *arguments: Any) -> Future[Any]:
            future = handle.call(method, *arguments)
            future.add_done_callback(lambda _: self._answered.set())
            return future

        return call

    def _answer(self, member: TrainerHandle, future: Future[Any], method: str, arguments: Sequence[Any]) -> Any:
        while member.has_died(self._finished(future)):
            if member.has_died(self._finished(member.call("check"))):  # not yet replaced for an earlier call
                next(group for group in self.groups if member in group.members).revive(member)
            future = member.call(method, *arguments)
        member.deaths_in_a_row = 0
        return future.result()

    def _finished(self, future: Future[Any]) -> Future[Any]:
        future.add_done_callback(lambda _: self._answered.set())
        while not future.done():
            self.wait()
        return future

    def _result(self, future: Future[Any]) -> Any:
        return self._finished(future).result()
