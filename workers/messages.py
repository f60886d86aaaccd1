"""What the coordinator tells a worker about its place in the job, and what it and a trainer say to each other."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..feeds.batch import Batch
from ..feeds.references import Reference
from ..feeds.splitting.cursors import Absent, StreamSplit
from ..feeds.splitting.splits import Split
from ..feeds.unknown_keys.tally import UnknownKeys
from ..nets.metrics import Metrics
from ..protos.errors import InputError
from ..tables.service.clients import DenseClient, SparseClient
from ..tables.service.remote import ShardLocation
from .shards.router import Router
from .shards.shard_map import Directory, ShardMap
from .spec import NEVER, JobSpec


class NodeContext(NamedTuple):
    """The trainers of a node, who share a replica, and the shards that they reach from there."""

    node: str
    number: int
    trainers: int
    shards: ShardMap
    merge_weight: float = 1.0  # of its changes to the dense weights: its share of the job's trainers
    state_id: str = "0"  # names the mapped files that they share, apart from those of earlier trainers
    directory: Directory | None = None  # if the shard map may change while they train

    @property
    def job_id(self) -> str:
        return self.dense[0].job_id

    @property
    def sparse(self) -> list[ShardLocation]:
        return [copies.primary for copies in self.shards.sparse]

    @property
    def dense(self) -> list[ShardLocation]:
        return [copies.primary for copies in self.shards.dense]

    def sparse_client(self, spec: JobSpec) -> SparseClient:
        return self._router().sparse_client(maps=not spec.cluster.always_rpc)

    def dense_client(self, spec: JobSpec) -> DenseClient:
        return self._router().dense_client([spec.dense_table], maps=not spec.cluster.always_rpc)

    def _router(self) -> Router:
        return Router(self.shards, self.directory, self.node)


class TrainerContext(NamedTuple):
    """A trainer's place: in the job, in its group and on its node."""

    world_rank: int
    local_rank: int  # among those that share its replica
    group: int
    group_rank: int


class Progress(NamedTuple):
    """How far a group of trainers has come."""

    step: int = 0
    rows: int = 0


class Chunk(NamedTuple):
    """The parsed rows of a lease."""

    batch: Batch
    skipped_rows: int  # bad ones
    absent: Absent | None  # why it has none, if its stream gave no split


class Lease(NamedTuple):
    """Says where a chunk of one pass lies, and holds none of its bytes.

    Its rows are shuffled by the job's seed and its two numbers, whoever holds it.
    """

    pass_number: int
    number: int
    split: Split | StreamSplit
    skip: int = 0  # rows at its start that have been trained already
    following: Split | None = None  # the split that its trainer will most likely get next, to fetch meanwhile
    # What a `LeaseReader` has been asked to do for it, ahead of need.
    fetched: Reference[Split | Absent | InputError] | None = None
    parsed: Reference[Chunk | InputError] | None = None


class TrainRequest(NamedTuple):
    """Add a lease's rows to those in hand, and train as many whole windows as there are, up to step `until`."""

    lease: Lease | None = None
    until: int = NEVER
    end_of_pass: bool = False  # no more rows will come in this pass, so train a short last batch too
    drain: bool = False  # before replying, let every push arrive


@dataclass
class TestReply:
    """What a trainer has found in a lease of a test."""

    metrics: Metrics = field(default_factory=Metrics)
    skipped_rows: int = 0  # bad ones
    unknown_keys: UnknownKeys = field(default_factory=UnknownKeys)

    def merge(self, other: "TestReply") -> None:
        self.metrics.merge(other.metrics)
        self.skipped_rows += other.skipped_rows
        self.unknown_keys.merge(other.unknown_keys)


class TrainReply(NamedTuple):
    """What a trainer has done for one `TrainRequest`."""

    committed: Progress  # trained, and acknowledged by the shards
    dispatched: Progress  # handed to the loop
    lease_rows: int  # that the request's lease added
    skipped_rows: int  # bad ones in that lease
    rows: int  # that this rank has ever trained, also before any restart
    # The rest is since the last reply.
    loss: float  # summed over `loss_rows`
    loss_rows: int
    lines: list[str]  # to show the user
    calls: int  # to shards
    wire_bytes: int
    dense_wire_bytes: int  # of those
    shard_wait_s: float = 0.0
    lease_wait_s: float = 0.0  # for a request and its lease's rows, apart from this trainer's own parsing
    absent: Absent | None = None  # why the lease added nothing, if its stream gave no split
    progressive: Metrics | None = None  # in a stream: of the rows as they were scored before each step
