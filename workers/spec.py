"""A resolved job as the workers need it, and each worker's place in it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ..feeds.batch import Schema
from ..feeds.schema.columns import schema
from ..nets.graph import Net, Partition
from ..protos import job_pb2, net_pb2
from ..protos.table_pb2 import DenseTableProto, SparseTableProto
from ..tables.optim.config import updater_for
from ..tables.service.clients import DenseClient, SparseClient
from ..tables.service.remote import ShardLocation
from .program import Program, program_of
from .runtime.launcher import ResourceRequest

DENSE = "dense"  # the table that holds all of a net's params

RECORD_INPUTS = (net_pb2.kRecordInput, net_pb2.kCSVInput, net_pb2.kShardData, net_pb2.kLMDBData)

_WEIGHTS_WORTH_A_SHARD = 1 << 16


def reads_records(job: job_pb2.JobProto) -> bool:
    """Whether its input layers name their own files, as SINGA's do."""
    layers = job.neuralnet.layer
    return bool(layers) and not any(layer.type == net_pb2.kSlotInput for layer in layers)


@dataclass(frozen=True)
class Plan:
    """It holds no data, so it is cheap to send."""

    job: job_pb2.JobProto
    local: bool = False
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # of records, where only the data can tell
    ends_with_test: bool = False  # of a job that reads records
    out: str = ""  # the run's folder

    @property
    def schema(self) -> Schema | None:
        return schema(self.job.input) if self.job.input.column else None

    @cached_property
    def program(self) -> Program:
        return program_of(self.job)

    @property
    def reads_records(self) -> bool:
        return reads_records(self.job)

    @property
    def group_size(self) -> int:
        """How many trainers share each batch."""
        return self.job.trainers if self.job.mode == job_pb2.sync else self.job.cluster.nworkers_per_group

    @property
    def groups(self) -> int:
        return self.job.trainers // self.group_size

    @property
    def gathered(self) -> bool:
        """Whether every step is a turn at the shards, which then apply all the gradients."""
        job = self.job
        apart = self.group_size > 1 or not job.cluster.share_memory or job.HasField("async_lagged_grad_discard_ratio")
        return job.mode == job_pb2.sync or (job.mode == job_pb2.downpour and apart)

    @property
    def steps_replica(self) -> bool:
        """Whether trainers apply dense gradients to their node's replica, which then holds the optimizer's state."""
        return not (self.gathered or self.job.dense_on_shard or self.job.mode == job_pb2.owlqn)

    @property
    def per_node(self) -> int:
        """Trainers that must share a node."""
        job = self.job
        wanted = job.trainer.thread_num or job.trainer.data_desc.thread_num or job.cluster.nworkers_per_procs
        return job.trainers if job.mode == job_pb2.hogwild else min(wanted, job.trainers)

    @property
    def needs(self) -> ResourceRequest:
        job = self.job
        gpus = len(job.gpu) if job.torch_device == "cuda" else 0
        return ResourceRequest(job.trainers, self.per_node, gpus, job.transport == job_pb2.rpc)

    def dense_shards(self, shards: int) -> int:
        """A small net is not worth a call to every shard."""
        if self.reads_records:
            return shards
        size = sum(math.prod(param.shape) for param in self.dense_table.param)
        return max(min(shards, size // _WEIGHTS_WORTH_A_SHARD), 1)

    def server_group(self, group: int) -> int:
        """Groups under different SINGA server groups never share a replica."""
        return group * self.job.cluster.nserver_groups // self.groups

    def device(self, seat: TrainerContext) -> str:
        """Where PyTorch runs a trainer's net, or nothing. As in SINGA, those past the last GPU use our own kernels."""
        job = self.job
        if job.torch_device != "cuda":
            return job.torch_device
        if seat.number >= len(job.gpu):
            return ""
        return f"cuda:{job.gpu[seat.number]}" if self.local else "cuda"  # Ray shows an actor only its own

    def net(self, phase: int = net_pb2.kTrain, partition: Partition | None = None) -> Net:
        return Net(
            self.job.neuralnet,
            self.schema,
            phase=phase,
            seed=self.job.seed,
            skip=self.program.skip,
            shapes=self.shapes,
            partition=partition,
            precision=self.job.precision if phase == net_pb2.kTrain else "float32",
        )

    @cached_property
    def dense_table(self) -> DenseTableProto:
        table = DenseTableProto(name=DENSE, updater=self.job.updater)
        for param in self.net().params:
            rate = 0 if param.name in self.program.frozen_params else param.lr_scale
            table.param.add(name=param.name, shape=param.shape, lr_scale=rate, wd_scale=param.wd_scale)
        return table

    @cached_property
    def sparse_tables(self) -> list[SparseTableProto]:
        """As the shards hold them. In Geo mode they only add deltas: the job's rules are the trainers' own."""
        if self.job.mode != job_pb2.geo:
            return list(self.job.sparse_table)
        tables = [SparseTableProto.FromString(table.SerializeToString()) for table in self.job.sparse_table]
        for table in tables:
            averaging = {field.name: value for field, value in table.updater.ListFields() if "average" in field.name}
            table.updater.CopyFrom(updater_for("sum", **averaging))
            table.geo_trainers = self.job.trainers
        return tables


class JobInputs(NamedTuple):
    """Files or tables, which only the coordinator holds."""

    train: Sequence[Any] = ()
    test: Sequence[Any] = ()
    rows: int = 0  # an estimate, for one pass


class NodeContext(NamedTuple):
    """The trainers of a node, who share a replica, and what they reach from there."""

    node: str
    number: int
    trainers: int
    sparse: Sequence[ShardLocation]
    dense: Sequence[ShardLocation]
    share: float = 1.0  # its node's, of the job's trainers

    @property
    def job_id(self) -> str:
        return self.dense[0].job_id

    def sparse_client(self, plan: Plan) -> SparseClient:
        return SparseClient(self.sparse, self._mapped_on(plan))

    def dense_client(self, plan: Plan) -> DenseClient:
        return DenseClient(self.dense, self._mapped_on(plan), [plan.dense_table])

    def _mapped_on(self, plan: Plan) -> str | None:
        return None if plan.job.transport == job_pb2.rpc else self.node


class TrainerContext(NamedTuple):
    number: int  # in the job
    on_node: int
    group: int
    rank: int  # in the group
