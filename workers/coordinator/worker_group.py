"""The workers of one attempt at a job, as the coordinator sees them."""

from __future__ import annotations

import contextlib
import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property, partial
from itertools import count, cycle
from typing import TypeVar

from ...feeds.references import Reference
from ...protos.errors import JobError
from ..messages import NodeContext, Progress, TrainerContext
from ..reading import LeaseReader, LeaseReaderStub, reader_of_trainer
from ..runtime.launcher import ActorLostError, Launcher, ResourceRequest
from ..runtime.queues import take_all
from ..shards.manager import ShardManager
from ..shards.router import Router
from ..spec import DENSE, ClusterSpec, JobSpec
from ..sync.pull_dense import PullDense, PullDenseStub
from ..trainer.service import Trainer, TrainerStub
from .job_shards import CoordinatorDirectory
from .sync_group import SyncGroup, TrainerHandle

T = TypeVar("T")
R = TypeVar("R")
TrainerCall = Callable[[TrainerStub], Future[R]]

REQUESTS_IN_FLIGHT = 2  # at each trainer, so that it never waits for its next

_LONGEST_WAIT_S = 0.25
_CHECK_PULL_DENSE_EVERY_S = 1
_REMOVING_S = 2
_STREAMER = "the streamer"


def resources_for(cluster: ClusterSpec) -> ResourceRequest:
    gpus = len(cluster.gpus) if cluster.torch_device == "cuda" else 0
    return ResourceRequest(
        cluster.trainers, cluster.per_node, gpus, cluster.always_rpc, cluster.packed, cluster.most_trainers
    )


class WorkerGroup:
    """The trainers and pull-dense workers of one attempt, and its clients for the shards.

    Building one starts the processes. Create and fill the tables, if they are new, and then `start`.

    Whatever waits here restarts a dead trainer. If a node dies and no rows with it, its workers start again on a node
    that is left. Any other loss raises ActorLostError.
    """

    def __init__(
        self,
        launcher: Launcher,
        spec: JobSpec,
        shards: ShardManager,
        trainer_nodes: Sequence[str],
        log: Callable[[str], None],
    ) -> None:
        self.spec = spec
        self.node = launcher.node
        self.shards = shards
        self.groups: list[SyncGroup] = []
        self._launcher = launcher
        self._log = log
        self._answered = threading.Event()
        self._answered_groups: deque[SyncGroup] = deque()
        self._readers: dict[int, LeaseReaderStub] = {}  # by rank
        self._pull_dense_checks: list[Future[None]] = []
        self._checked_at = time.monotonic()
        self._first_map = shards.published
        self._moved: set[int] = set()  # the numbers of the nodes whose workers run elsewhere now

        has_backups = shards.published.replicas > 1
        directory = CoordinatorDirectory(launcher.owner) if has_backups and launcher.owner else None
        common = NodeContext("", 0, 0, shards.published, state_id=secrets.token_hex(4), directory=directory)
        self.nodes, self._contexts = _contexts(spec.cluster, trainer_nodes, common)
        self.trainers = [
            TrainerHandle(_trainer_name(rank), partial(self._launch_trainer, rank))
            for rank in range(len(trainer_nodes))
        ]
        self._pull_dense = [self._launch_pull_dense(node) for node in self.nodes]
        router = Router(shards.published, shards if has_backups else None)
        self.sparse = router.sparse_client()
        self.dense = router.dense_client()

    @property
    def has_lost_a_node(self) -> bool:
        return bool(self._moved) or self.shards.published.processes().keys() != self._first_map.processes().keys()

    @property
    def step(self) -> int:
        """The committed step of the group that is furthest."""
        return max(group.committed.step for group in self.groups)

    @property
    def steps(self) -> int:
        """The committed steps of all the groups together, which grow whenever anything is trained."""
        return sum(group.committed.step for group in self.groups)

    @cached_property
    def streamer(self) -> LeaseReaderStub:
        """The reader that has a process of its own, on this node. The first use starts it."""
        return LeaseReaderStub(self._launcher.start_reader(LeaseReader, _STREAMER, [self.spec]))

    def reader(self, rank: int) -> LeaseReaderStub:
        """Return a trainer's reader, which works while it trains."""
        if rank not in self._readers:
            find = partial(reader_of_trainer, self.spec, self._launcher.job_id, rank)
            self._readers[rank] = LeaseReaderStub(self._launcher.trainer_reader(self.trainers[rank].name, find))
        return self._readers[rank]

    def share(self, value: T) -> Reference[T]:
        """Put a value where all the workers can take it."""
        return self._launcher.share(value)

    def create_tables(self) -> None:
        self.dense.create(self.spec.dense_table)
        for table in self.spec.sparse_tables:
            self.sparse.create(table)

    def start(self, progress: Sequence[Progress]) -> None:
        """Bring the replicas and the trainers to the state of the shards, and each group to its progress."""
        size = self.spec.cluster.group_size
        self.groups = [
            SyncGroup(self.trainers[number * size : (number + 1) * size], start, self._log, self._on_answer)
            for number, start in enumerate(progress)
        ]
        warming = self._warm_up_shards()
        self.call_pull_dense(lambda worker: worker.load())
        for call in warming:
            call.result()
        self.call_pull_dense(lambda worker: worker.start())
        self._start_loops()

    def stop(self) -> None:
        """At a pause, end the workers and free what they shared. The shards stay."""
        live = self._launcher.cluster().live
        for node, worker in zip(self.nodes, self._pull_dense, strict=True):
            with contextlib.suppress(JobError, TimeoutError):  # then the files go with the job's
                if node.node in live:
                    worker.remove_files().result(_REMOVING_S)
            self._launcher.stop(_pull_dense_name(node))
        for trainer in self.trainers:
            self._launcher.stop(trainer.name)
        self._launcher.stop(_STREAMER)

    def reload(self) -> None:
        """After the tables have been replaced, renew all that the workers had copied from them."""
        self.call_pull_dense(lambda worker: worker.load())
        self.call_trainers(lambda trainer: trainer.drop_evaluators())
        self._start_loops()

    def sync_replicas(self) -> None:
        """Once the trainers have drained, make the shards hold everything, and every replica equal to them."""
        self.call_pull_dense(lambda worker: worker.check())
        if self.spec.mode.trains_replica:
            for _ in range(min(len(self.nodes), 2)):  # the second round brings each node the last ones' changes
                self.call_pull_dense(lambda worker: worker.exchange())
            self.call_pull_dense(lambda worker: worker.publish(), only=slice(1))

    def abort_requests(self) -> None:
        """After a failure, wait until nobody trains. The groups' progress stays at what was last acknowledged."""
        self.sparse.broadcast(lambda shard: shard.abort())
        self.dense.broadcast(lambda shard: shard.abort())
        self.call_trainers(lambda trainer: trainer.wait_until_idle())

    def call_pull_dense(self, call: Callable[[PullDenseStub], Future[R]], only: slice = slice(None)) -> list[R]:
        """Make one call that may be repeated to every node's pull-dense, or `only` to some, and wait."""
        while True:
            workers = list(self._pull_dense)
            try:
                return [self._finished(reply).result() for reply in [call(worker) for worker in workers[only]]]
            except ActorLostError as lost:
                if self._pull_dense == workers:
                    self._outlive(lost)

    def call_trainers(self, call: TrainerCall[R]) -> list[R]:
        """At a pause, make one call to every trainer, and wait for the replies."""
        replies = [call(trainer.stub) for trainer in self.trainers]
        return [self._result(trainer, call, reply) for trainer, reply in zip(self.trainers, replies, strict=True)]

    def map(self, call: Callable[[T, TrainerStub], Future[R]], items: Iterable[T]) -> Iterator[R]:
        """At a pause, give the items to the trainers in turn, for calls that may be repeated. Replies are in order."""
        waiting: deque[tuple[TrainerHandle, TrainerCall[R], Future[R]]] = deque()
        for number, item in enumerate(items):
            if len(waiting) == REQUESTS_IN_FLIGHT * len(self.trainers):
                yield self._result(*waiting.popleft())
            trainer = self.trainers[number % len(self.trainers)]
            waiting.append((trainer, partial(call, item), call(item, trainer.stub)))
        while waiting:
            yield self._result(*waiting.popleft())

    def answered_groups(self) -> list[SyncGroup]:
        """Wait a short while for trainers to answer, and return the groups that may have something to collect."""
        self._wait()
        return list(dict.fromkeys(take_all(self._answered_groups)))

    def _on_answer(self, group: SyncGroup) -> None:
        self._answered_groups.append(group)
        self._answered.set()

    def _wait(self) -> None:
        """Return once a call has been answered, or after a short while. Raises if a node or a pull-dense has failed."""
        self._answered.wait(_LONGEST_WAIT_S)
        self._answered.clear()
        self.check()

    def check(self) -> None:
        """Raise if a pull-dense has failed, or if a node has and the job cannot go on without it."""
        try:
            self._launcher.check()
            self._check_pull_dense()
        except ActorLostError as lost:
            self._outlive(lost)

    def _outlive(self, lost: ActorLostError) -> None:
        """Go on without the nodes that have died. Raises if none has, or if their rows have gone with them."""
        cluster = self._launcher.cluster()
        dead = [node for node in self.nodes if node.node not in cluster.live]
        if not (self.spec.trainers_can_move and (dead or self.shards.nodes() - cluster.live)):
            raise self._naming_a_shard(lost, cluster.live)
        for trainer, (number, _) in zip(self.trainers, self._contexts, strict=True):
            if self.nodes[number].node not in cluster.live:
                self._launcher.stop(trainer.name)  # one that was restarted too soon may be waiting for that node
                trainer.has_lost_its_node = True
        try:
            self.shards.mend()
        except ActorLostError:
            raise self._naming_a_shard(lost, cluster.live) from None
        self._log(f"{str(lost).rstrip('.')}. The job goes on from where it is.")
        hosts = [node.node for node in self.nodes if node.node in cluster.usable] or [self.node]
        for node, host in zip(dead, cycle(hosts), strict=False):
            moved = node._replace(node=host, shards=self.shards.published, state_id=secrets.token_hex(4))
            self.nodes[node.number] = moved
            self._pull_dense[node.number] = self._launch_pull_dense(moved)
            self._moved.add(node.number)
        self._pull_dense_checks = []
        for node in dead:  # before any trainer starts there
            worker = self._pull_dense[node.number]
            worker.load().result()
            worker.start().result()

    def _naming_a_shard(self, lost: ActorLostError, live: frozenset[str]) -> ActorLostError:
        """Return an error that names a shard if one has died with its node, whichever actor was missed first."""
        gone = [(name, each.node) for name, each in self.shards.published.processes().items() if each.node not in live]
        if not gone or any(name in str(lost) for name, _ in gone):
            return lost
        name, node = gone[0]
        return ActorLostError(name, f"its node, {node[:12]}, has died")

    def _warm_up_shards(self) -> list[Future[None]]:
        """Have the shards load their kernels, unless every trainer will map them and so call none."""
        nodes = {shard.node for shard in self.nodes[0].sparse} | {node.node for node in self.nodes}
        if len(nodes) == 1 and not self.spec.cluster.always_rpc:
            return []
        calls = [shard.warm_up(table.name) for table in self.spec.sparse_tables for shard in self.sparse.shards]
        return calls + [shard.warm_up(DENSE) for shard in self.dense.shards]

    def _start_loops(self) -> None:
        for group in self.groups:
            for trainer in group.trainers:
                group.start(trainer)
        self.call_trainers(lambda trainer: trainer.check())

    def _launch_trainer(self, rank: int) -> TrainerStub:
        number, context = self._contexts[rank]
        node = self.nodes[number]
        spec = self.spec
        if number in self._moved:  # it has no GPU there
            spec = replace(spec, cluster=replace(spec.cluster, gpus=()))
        trainer = TrainerStub(
            self._launcher.start(Trainer, _trainer_name(rank), node.node, (spec, node, context), rank=rank)
        )
        trainer.prepare()
        return trainer

    def _launch_pull_dense(self, node: NodeContext) -> PullDenseStub:
        return PullDenseStub(self._launcher.start(PullDense, _pull_dense_name(node), node.node, (self.spec, node)))

    def _check_pull_dense(self) -> None:
        """Raise what has ended a pull-dense's thread, without which its node would drift from the others."""
        if time.monotonic() - self._checked_at < _CHECK_PULL_DENSE_EVERY_S:
            return
        self._checked_at = time.monotonic()
        if not self._pull_dense_checks:
            self._pull_dense_checks = [worker.check() for worker in self._pull_dense]
        for number, check in enumerate(self._pull_dense_checks):
            if check.done():
                check.result()
                self._pull_dense_checks[number] = self._pull_dense[number].check()

    def _result(self, trainer: TrainerHandle, call: TrainerCall[R], reply: Future[R]) -> R:
        """Wait for a reply. If the trainer dies, make the call again to its successor."""
        while trainer.died_in(self._finished(reply)):
            if trainer.died_in(self._finished(trainer.stub.check())):  # not yet restarted for an earlier call
                next(group for group in self.groups if trainer in group.trainers).restart(trainer)
            reply = call(trainer.stub)
        trainer.deaths_in_a_row = 0
        return reply.result()

    def _finished(self, reply: Future[R]) -> Future[R]:
        reply.add_done_callback(lambda _: self._answered.set())
        while not reply.done():
            self._wait()
        return reply


def _trainer_name(rank: int) -> str:
    return f"trainer {rank}"


def _pull_dense_name(node: NodeContext) -> str:
    return f"pull-dense {node.number}"


def _contexts(
    cluster: ClusterSpec, trainer_nodes: Sequence[str], common: NodeContext
) -> tuple[list[NodeContext], list[tuple[int, TrainerContext]]]:
    """Give each replica its place, and each trainer its replica's number and its own place.

    Trainers share a replica within a node and a replica group.
    """
    replicas = [
        (node, rank // cluster.group_size * cluster.replica_groups // cluster.groups)
        for rank, node in enumerate(trainer_nodes)
    ]
    on_node = Counter(trainer_nodes)
    nodes = {}
    for number, (replica, sharers) in enumerate(Counter(replicas).items()):
        weight = on_node[replica[0]] / len(trainer_nodes)
        nodes[replica] = common._replace(node=replica[0], number=number, trainers=sharers, merge_weight=weight)
    local_ranks = {replica: count() for replica in nodes}
    trainers = [
        (nodes[replica].number, TrainerContext(rank, next(local_ranks[replica]), *divmod(rank, cluster.group_size)))
        for rank, replica in enumerate(replicas)
    ]
    return list(nodes.values()), trainers
