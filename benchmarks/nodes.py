"""Many nodes in one process: the real coordinator, trainers, pull-dense and shards, taking turns on a simulated clock.

Only time is simulated. A step takes its time between reading the weights and updating them, and a call to another node
takes a round trip, so rows and weights are as stale as on a cluster. One thread runs at a time, and so a run repeats.
"""

from __future__ import annotations

import heapq
import itertools
import random
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from rayps.jobs.compiler.spec import compile_job
from rayps.jobs.config.builder import JobBuilder, finish_job
from rayps.jobs.options import parse_options
from rayps.protos.job_pb2 import JobProto
from rayps.tables.service.remote import Channel
from rayps.tables.service.shards import DenseShard, SparseShard
from rayps.workers.runtime.launcher import ClusterNodes, ResourceRequest
from rayps.workers.runtime.local import LocalLauncher
from rayps.workers.service import Coordinator
from rayps.workers.sync.pull_dense import PullDense
from rayps.workers.trainer.service import Trainer

_COORDINATOR_S = 0.001  # between its looks at the answers


@dataclass(frozen=True)
class Machines:
    """The simulated cluster."""

    nodes: int = 1
    cpus: int = 1  # of each node
    step_s: float = 0.002  # for 512 rows
    sparse_call_s: float = 0.003  # a round trip
    dense_call_s: float = 0.002
    step_spread: float = 0.3  # a step takes up to this share more or less
    speed_spread: float = 0.05  # and a trainer is up to this share slower or faster than the others


class Clock:
    """Simulated time. Its threads run one at a time, each until it sleeps, and the one that is due first goes next."""

    def __init__(self) -> None:
        self.now = 0.0
        self._sleepers: list[tuple[float, int, threading.Lock]] = []
        self._order = itertools.count()
        self._running = threading.current_thread()

    @property
    def is_callers_turn(self) -> bool:
        """Whether the calling thread is the clock's. Those that a save starts are not."""
        return threading.current_thread() is self._running

    def spawn(self, work: Callable[[], None]) -> None:
        """Start a thread, which gets its turn now or soon."""
        turn = self._turn_at(self.now)

        def run() -> None:
            self._await(turn)
            try:
                work()
            finally:
                self._pass_on()

        threading.Thread(target=run, daemon=True).start()

    def sleep(self, seconds: float) -> None:
        """Let the others run until that much time has passed. For a thread that is not the clock's, none does."""
        if seconds > 0 and self.is_callers_turn:
            turn = self._turn_at(self.now + seconds)
            self._pass_on()
            self._await(turn)

    def _turn_at(self, time: float) -> threading.Lock:
        turn = threading.Lock()
        turn.acquire()
        heapq.heappush(self._sleepers, (time, next(self._order), turn))
        return turn

    def _pass_on(self) -> None:
        self.now, _, turn = heapq.heappop(self._sleepers)
        turn.release()

    def _await(self, turn: threading.Lock) -> None:
        turn.acquire()
        self._running = threading.current_thread()


class _Reply(Future):
    """A future that is waited for in simulated time, and does not arrive before `due`."""

    def __init__(self, clock: Clock, due: float = 0) -> None:
        super().__init__()
        self._clock = clock
        self._due = due

    def result(self, timeout: float | None = None) -> Any:
        while not self.done():
            self._clock.sleep(_COORDINATOR_S)
        self._clock.sleep(self._due - self._clock.now)
        return super().result()

    def run(self, target: Any, method: str, arguments: Sequence[Any]) -> None:
        try:
            self.set_result(getattr(target, method)(*arguments))
        except Exception as error:
            self.set_exception(error)


class _DistantShard:
    """A channel whose calls take effect at once, and are answered a round trip later."""

    def __init__(self, clock: Clock, shard: Any, round_trip_s: float) -> None:
        self._clock = clock
        self._shard = shard
        self._round_trip_s = round_trip_s

    def call(self, method: str, *arguments: Any) -> Future:
        reply = _Reply(self._clock, self._clock.now + self._round_trip_s)
        reply.run(self._shard, method, arguments)
        return reply


class _Process:
    """A channel whose calls run in order, on a thread of the clock."""

    def __init__(self, launcher: SimulatedLauncher, target: Any) -> None:
        self._launcher = launcher
        self._target = target
        self._calls: deque[tuple[_Reply, str, Sequence[Any]]] = deque()

    def call(self, method: str, *arguments: Any) -> Future:
        reply = _Reply(self._launcher.clock)
        if not self._launcher.clock.is_callers_turn:  # time stands still, and the job is at a pause
            reply.run(self._target, method, arguments)
            return reply
        self._calls.append((reply, method, arguments))
        if len(self._calls) == 1:
            self._launcher.clock.spawn(self._serve)
        return reply

    def _serve(self) -> None:
        while self._calls:
            reply, method, arguments = self._calls[0]
            reply.run(self._target, method, arguments)
            self._calls.popleft()
            self._launcher.answers += method != "poll"


class _PullDenseProcess(_Process):
    """Polls between the coordinator's calls, since a real lock must not be waited for while its holder sleeps."""

    def call(self, method: str, *arguments: Any) -> Future:
        if method != "start":
            return super().call(method, *arguments)
        if self._target.is_periodic:
            self._launcher.clock.spawn(self._watch)
        return super().call("check")

    def _watch(self) -> None:
        while not self._launcher.is_closed:
            self._calls.append((_Reply(self._launcher.clock), "poll", ()))
            if len(self._calls) == 1:
                self._serve()
            self._launcher.clock.sleep(self._launcher.pull_sleep_s)


class _TimedTrainer(Trainer):
    """A trainer whose steps take simulated time."""

    take_step: Callable[[], None]

    def start(self, *arguments: Any) -> None:
        super().start(*arguments)
        if self._assembly:
            self._assembly.model.after_step = self.take_step


class SimulatedLauncher(LocalLauncher):
    """A `Launcher` of these machines. The coordinator's thread must make it."""

    def __init__(self, machines: Machines, job: JobProto) -> None:
        super().__init__()
        self.clock = Clock()
        self.answers = 0
        self.is_closed = False
        self.pull_sleep_s = job.trainer.pull_dense_param.sleep_time_ms / 1000
        self._machines = machines
        self._step_s = machines.step_s * job.input.batch / 512
        self._random = random.Random(job.seed)

    def cluster(self) -> ClusterNodes:
        nodes = [f"node {number}" for number in range(self._machines.nodes)]
        return ClusterNodes(frozenset(nodes), frozenset(nodes), nodes)

    def reserve(self, needs: ResourceRequest, meanwhile: object = None) -> list[str]:
        super().reserve(needs)
        return [self.cluster().homes[rank % self._machines.nodes] for rank in range(needs.trainers)]

    def start(self, kind: type, name: str, node: str, arguments: Sequence[Any], *, rank: int | None = None) -> Channel:
        if kind is SparseShard:
            return _DistantShard(self.clock, kind(*arguments), self._machines.sparse_call_s)
        if kind is DenseShard:
            return _DistantShard(self.clock, kind(*arguments), self._machines.dense_call_s)
        if kind is PullDense:
            return _PullDenseProcess(self, kind(*arguments))
        if kind is Trainer:
            return _Process(self, self._timed(_TimedTrainer(*arguments)))
        return super().start(kind, name, node, arguments)

    def check(self) -> None:
        """Let time pass until some call has been answered. The coordinator calls this whenever it waits."""
        answers = self.answers
        while self.answers == answers:
            self.clock.sleep(_COORDINATOR_S)

    def close(self) -> None:
        self.is_closed = True
        self.clock.sleep(1)
        super().close()

    def _timed(self, trainer: _TimedTrainer) -> _TimedTrainer:
        own_s = self._around(self._step_s, self._machines.speed_spread)
        trainer.take_step = lambda: self.clock.sleep(self._around(own_s, self._machines.step_spread))
        return trainer

    def _around(self, seconds: float, spread: float) -> float:
        return seconds * self._random.uniform(1 - spread, 1 + spread)


def simulate(machines: Machines, **options: Any) -> tuple[JobProto, dict[str, Any]]:
    """Run `rayps.train(**options)` with a trainer on each CPU. Returns the resolved job and the result's figures."""
    trainers = machines.nodes * machines.cpus
    job, inputs, _ = JobBuilder(None, parse_options({**options, "trainers": trainers})).resolve()
    finish_job(job, inputs, free_cpus=[machines.cpus] * machines.nodes, nodes=machines.nodes)
    with tempfile.TemporaryDirectory() as out:
        return job, Coordinator(lambda: SimulatedLauncher(machines, job)).run(compile_job(job, inputs, out=out), inputs)
