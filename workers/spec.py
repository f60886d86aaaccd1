"""A job as its workers see it: complete, checked and frozen. `jobs/compiler` makes it from a `JobProto`.

Nothing below `jobs` reads the `JobProto` itself, so Paddle's and SINGA's fields end at that edge. A spec holds no data,
and is cheap to send. The protobuf messages in it are its own copies, which nobody changes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..feeds.batch import Schema
from ..nets.graph import Net, Partition
from ..nets.user_module import UserModule
from ..protos import net_pb2
from ..protos.counters import COUNTERS
from ..protos.input_pb2 import InputProto
from ..protos.table_pb2 import DenseTableProto, SparseTableProto
from .modes import ACROSS_NODES, Mode

DENSE = "dense"  # the table that holds all of a net's params
NEVER = 1 << 62  # a step that no job reaches

_WEIGHTS_WORTH_A_SHARD = 1 << 16


def reads_records(net: net_pb2.NetProto) -> bool:
    """Whether a net's input layers name their own files, as SINGA's do."""
    return bool(net.layer) and not any(layer.type == net_pb2.kSlotInput for layer in net.layer)


def is_stream(spec: InputProto) -> bool:
    """Whether a job trains on rows as they come, with no known end."""
    return spec.follow or spec.from_iterable


class Period(NamedTuple):
    """Every so many steps, from a first one on. With `every` at 0, never."""

    every: int
    first: int

    def includes(self, step: int) -> bool:
        return self.every > 0 and step >= self.first and (step - self.first) % self.every == 0

    def next_after(self, step: int) -> int:
        if self.every <= 0:
            return NEVER
        return self.first if step < self.first else step + self.every - (step - self.first) % self.every


@dataclass(frozen=True)
class ModelSpec:
    """The net, and how a step runs it."""

    neuralnet: net_pb2.NetProto
    schema: Schema | None  # of a click log's batches
    shapes: Mapping[str, Sequence[int]]  # of records, by input layer
    seed: int
    precision: str  # of matrix products in training
    pass_type: int
    cd_steps: int  # of contrastive divergence; 0 for back-propagation
    skipped_layers: tuple[str, ...]
    counted_tables: frozenset[str]  # whose rows begin with shows and clicks
    frozen_tables: frozenset[str]  # pulled but never pushed, so no row is created either
    unread_tables: frozenset[str]  # never pulled: the net sees zeros
    summed_tables: frozenset[str]  # pushed the gradient of a batch's summed loss, not of its mean
    module: UserModule | None = None  # the code of a kModule layer
    compiled: bool = True  # train by a program, if the net can be lowered to one

    @property
    def reads_records(self) -> bool:
        return reads_records(self.neuralnet)

    def net(self, phase: int = net_pb2.kTrain, partition: Partition | None = None) -> Net:
        """Build the net of one phase. Raises InputError if its description is wrong."""
        return Net(
            self.neuralnet,
            self.schema,
            phase=phase,
            seed=self.seed,
            skip=self.skipped_layers,
            shapes=self.shapes,
            partition=partition,
            precision=self.precision if phase == net_pb2.kTrain else "float32",
            module=self.module,
        )

    def vector_columns(self, slot: str) -> tuple[str, slice] | None:
        """Return the table that holds a slot's vectors, and which columns of its stored rows they are; or None."""
        if (place := self.net().vector_columns(slot)) is None:
            return None
        table, columns = place
        counters = COUNTERS if table in self.counted_tables else 0
        return table, slice(counters + columns.start, counters + columns.stop)


@dataclass(frozen=True)
class ClusterSpec:
    """How many trainers and shards there are, and where they may run."""

    trainers: int
    group_size: int  # trainers that share each batch
    per_node: int  # trainers that must share a node
    packed: bool  # put them on as few nodes as will hold them
    replica_groups: int  # sets of groups that never share a replica, even on one node
    shards: int  # 0: one on each node that trains
    separate_shards: bool  # put them on nodes without trainers, if there are any
    always_rpc: bool  # call even the shards on a trainer's own node
    torch_device: str  # "cuda" or "cpu" to run the net through PyTorch; else empty
    gpus: tuple[int, ...]  # the card of each of the first trainers
    binds_cpus: bool
    blas_threads: int
    most_trainers: int = 0  # that the job asks for, of which `trainers` run now
    replicas: int = 1  # nodes that hold each row and dense weight

    @property
    def groups(self) -> int:
        return self.trainers // self.group_size


@dataclass(frozen=True)
class SyncSpec:
    """How stale a trainer's rows and weights may be."""

    window_steps: int  # whose rows travel in one call
    overlaps: bool  # whether a window trains while the next one's rows are on their way
    hot_key_count: int  # the row of a key that a window has so often is extrapolated; 0 for none
    local_steps: int  # above 0: a trainer steps its own dense weights, and merges them after so many steps
    dense_pushes: int  # that may be unanswered, where the shards apply dense gradients
    staleness: int  # steps that a synchronous trainer may run ahead
    max_lag: int  # above 0: the shards drop a step if this many pushes have come since its group's last
    counts_discards: bool  # whether the result says how many were dropped
    pull_steps: int  # that the gating trainers make between two exchanges of dense weights
    pull_sleep_s: float
    pull_share: float  # of the way to the shards' values that a replica goes, between pauses
    gating_trainers: int  # the first so many of a node


@dataclass(frozen=True)
class LoggingSpec:
    """The lines that the first trainer prints."""

    means: Period  # of the running means
    fetched: tuple[tuple[str, str], ...]  # the name of each value to print, and its label
    fetch_every: int
    debug: bool  # add each layer's mean absolute output


@dataclass(frozen=True)
class ScheduleSpec:
    """How long a job trains, and when it pauses."""

    first_step: int
    last_step: int  # or NEVER
    validate: Period
    test: Period
    validate_batches: int  # of records
    test_batches: int
    ends_with_test: bool  # over records
    patience: int  # validations that may be no better, before early stopping
    refit: bool  # after early stopping, train afresh on all the rows
    progressive_rows: int  # a stream's last rows, over which it is measured


class EarlierModel(NamedTuple):
    """The model that `--warm-start` names, whose columns may differ from the job's."""

    model: ModelSpec
    empty_slots: frozenset[str]  # of the job: it has no rows for them


@dataclass(frozen=True)
class CheckpointSpec:
    """Where a job starts from, and what it saves."""

    out: str  # the run's folder
    resume: bool
    warm_start: tuple[str, ...]  # saves to take the first weights from
    earlier: EarlierModel | None  # that of the only such save, if its weights are matched by column
    steps: Period
    seconds: float  # between checkpoints; 0 for none by the clock
    kept: int
    full_every: int  # those between hold only the changes


@dataclass(frozen=True)
class PublishSpec:
    """Where and how often a job publishes its model."""

    folder: str  # empty if it does not
    seconds: float  # between versions
    kept_bases: int


@dataclass(frozen=True)
class JobSpec:
    """All that a job's workers need to know, apart from its data."""

    text: str  # the `JobProto` that this was made from, which every save holds
    local: bool
    mode: Mode
    model: ModelSpec
    input: InputProto
    pipe_command: str
    sparse_tables: tuple[SparseTableProto, ...]  # as the shards hold them
    trained_tables: tuple[SparseTableProto, ...]  # with the job's own rules, which in Geo mode the shards lack
    dense_table: DenseTableProto
    cluster: ClusterSpec
    sync: SyncSpec
    logging: LoggingSpec
    schedule: ScheduleSpec
    checkpoints: CheckpointSpec
    publishing: PublishSpec

    @property
    def is_stream(self) -> bool:
        return is_stream(self.input)

    @property
    def trainers_can_move(self) -> bool:
        """Whether a trainer can be replaced on another node, and the others go on."""
        return self.mode in ACROSS_NODES and not self.model.reads_records

    @property
    def tables(self) -> list[SparseTableProto | DenseTableProto]:
        return [*self.sparse_tables, self.dense_table]

    def dense_shards(self, shards: int) -> int:
        """How many of that many shards hold dense weights. A small net is not worth a call to every one."""
        if self.model.reads_records:
            return shards
        size = sum(math.prod(param.shape) for param in self.dense_table.param)
        return max(min(shards, size // _WEIGHTS_WORTH_A_SHARD), 1)

    def device_of(self, world_rank: int) -> str:
        """Where PyTorch runs a trainer's net, or nothing. Trainers past the last GPU use our own kernels."""
        if self.cluster.torch_device != "cuda":
            return self.cluster.torch_device
        if world_rank >= len(self.cluster.gpus):
            return ""
        return f"cuda:{self.cluster.gpus[world_rank]}" if self.local else "cuda"  # Ray shows an actor only its own


class Pretrained(NamedTuple):
    """The first vectors of one column's keys."""

    column: str
    sources: Sequence[Any]  # files or tables
    input: InputProto  # reads one as a slot of that column's keys, and the vectors as its numbers


class JobInputs(NamedTuple):
    """A job's files or tables, which only the coordinator holds, and what a look at them has shown."""

    train: Sequence[Any] = ()
    test: Sequence[Any] = ()
    rows: int = 0  # an estimate, for one pass
    shapes: Mapping[str, Sequence[int]] = {}  # of records, by input layer
    has_test_records: bool = False
    validation: Sequence[Any] = ()  # the user's own rows for early stopping
    earlier: EarlierModel | None = None
    module: UserModule | None = None
    pretrained: Sequence[Pretrained] = ()

    @property
    def parts(self) -> list[Any]:
        """All the files and tables of rows, whatever they are for, and the files of pretrained vectors."""
        vectors = [part for each in self.pretrained for part in each.sources if isinstance(part, str)]
        return [*self.train, *self.test, *self.validation, *vectors]

    def mapped(self, change: Callable[[Any], Any]) -> JobInputs:
        """Return the inputs with each of the `parts` replaced by what `change` makes of it."""
        pretrained = [
            each._replace(sources=[change(part) if isinstance(part, str) else part for part in each.sources])
            for each in self.pretrained
        ]
        train, test, validation = ([*map(change, parts)] for parts in (self.train, self.test, self.validation))
        return self._replace(train=train, test=test, validation=validation, pretrained=pretrained)
