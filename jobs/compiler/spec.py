"""Compiling a job into its `JobSpec`. The functions for its parts also serve a job that is still being resolved."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...feeds.schema.columns import schema
from ...nets.user_module import UserModule
from ...protos import job_pb2 as pb
from ...protos.reading import job_text
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ...tables.optim.config import updater_for
from ...tables.storage.dedup import MAX_IN_FLIGHT
from ...workers import modes
from ...workers.spec import (
    DENSE,
    NEVER,
    CheckpointSpec,
    ClusterSpec,
    JobInputs,
    JobSpec,
    LoggingSpec,
    ModelSpec,
    Period,
    PublishSpec,
    ScheduleSpec,
    SyncSpec,
)
from .paddle import pipe_command_of, program_of, threads_of

_USUAL_DENSE_PUSHES = 4  # that may be unanswered


def compile_job(job: pb.JobProto, inputs: JobInputs, *, local: bool = False, out: str = "") -> JobSpec:
    """Freeze a job that `finish_job` has completed and checked. Later changes to `job` do not reach the spec."""
    job = copy.deepcopy(job)
    model = model_of(job, inputs.shapes, inputs.module)
    return JobSpec(
        text=job_text(job),
        local=local,
        mode=mode_of(job),
        model=model,
        input=job.input,
        pipe_command=pipe_command_of(job),
        sparse_tables=tuple(shard_tables_of(job)),
        trained_tables=tuple(job.sparse_table),
        dense_table=dense_table_of(job, model),
        cluster=cluster_of(job),
        sync=_sync_of(job, local),
        logging=_logging_of(job),
        schedule=_schedule_of(job, inputs),
        checkpoints=_checkpoints_of(job, inputs, out),
        publishing=PublishSpec(job.publish, job.publish_seconds, job.keep_bases),
    )


def recompiled(spec: JobSpec, job: pb.JobProto) -> JobSpec:
    """Return a running job's spec with all that follows its size taken from `job`, which has been fitted anew."""
    return replace(
        spec,
        text=job_text(job),
        sparse_tables=tuple(shard_tables_of(job)),
        trained_tables=tuple(job.sparse_table),
        dense_table=DenseTableProto(name=DENSE, updater=job.updater, param=spec.dense_table.param),
        cluster=cluster_of(job),
        sync=_sync_of(job, spec.local),
    )


def trainers_of(job: pb.JobProto) -> int:
    """Return how many trainers run now."""
    return job.chosen.trainers or job.trainers


def mode_of(job: pb.JobProto) -> modes.Mode:
    """Find the job's row in the table of modes."""
    in_groups = cluster_of(job).group_size > 1
    match job.mode:
        case pb.owlqn:
            return modes.OWLQN
        case pb.geo:
            return modes.GEO_IN_GROUPS if in_groups else modes.GEO
        case pb.hogwild:
            return modes.HOGWILD_IN_GROUPS if in_groups else modes.HOGWILD
        case pb.downpour if not in_groups and job.cluster.share_memory and not _discards_lagged_steps(job):
            return modes.DOWNPOUR_ON_SHARD if job.dense_on_shard else modes.DOWNPOUR
        case pb.sync | pb.downpour:  # in groups, and wherever else every step is a call
            return modes.SYNC
    raise NotImplementedError(f"mode {pb.Mode.Name(job.mode)} has no row in workers/modes.py")


def model_of(job: pb.JobProto, shapes: Mapping[str, Sequence[int]] = {}, module: UserModule | None = None) -> ModelSpec:
    """Describe the job's net. `shapes` are those of its records, which only the data can tell."""
    program = program_of(job)
    algorithm = job.train_one_batch
    return ModelSpec(
        neuralnet=job.neuralnet,
        schema=schema(job.input) if job.input.column else None,
        shapes=shapes,
        seed=job.seed,
        precision=job.precision,
        pass_type=job.trainer.pass_type,
        cd_steps=algorithm.cd_conf.cd_k if algorithm.alg == pb.kCD else 0,
        skipped_layers=program.skip,
        counted_tables=frozenset(table.name for table in job.sparse_table if table.counters),
        frozen_tables=program.frozen_tables,
        unread_tables=program.unread_tables,
        summed_tables=program.summed_tables,
        module=module,
        compiled=job.compiled,
    )


def dense_table_of(job: pb.JobProto, model: ModelSpec) -> DenseTableProto:
    """Describe the one table that holds all the net's params."""
    frozen = program_of(job).frozen_params
    table = DenseTableProto(name=DENSE, updater=job.updater)
    for param in model.net().params:
        rate = 0 if param.name in frozen else param.lr_scale
        described = table.param.add(name=param.name, shape=param.shape, lr_scale=rate, wd_scale=param.wd_scale)
        if param.proto.assigned:
            described.assigned = True
    return table


def shard_tables_of(job: pb.JobProto) -> list[SparseTableProto]:
    """Describe the sparse tables as the shards hold them. In Geo mode those only add deltas."""
    tables = [copy.deepcopy(table) for table in job.sparse_table]
    if job.mode != pb.geo:
        return tables
    for table in tables:
        averaging = {field.name: value for field, value in table.updater.ListFields() if "average" in field.name}
        table.updater.CopyFrom(updater_for("sum", **averaging))
        table.geo_trainers = job.trainers
    return tables


def cluster_of(job: pb.JobProto) -> ClusterSpec:
    """Describe the job's trainers and shards, and how they are grouped and placed."""
    per_node = threads_of(job) or job.cluster.nworkers_per_procs
    return ClusterSpec(
        trainers=trainers_of(job),
        group_size=trainers_of(job) if job.mode == pb.sync else job.cluster.nworkers_per_group,
        per_node=job.trainers if job.mode == pb.hogwild else min(per_node, job.trainers),
        packed=job.default_trainers and not threads_of(job),
        replica_groups=job.cluster.nserver_groups,
        shards=job.shards,
        separate_shards=job.cluster.server_worker_separate,
        always_rpc=job.transport == pb.rpc or job.replicas > 1,
        torch_device=job.torch_device,
        gpus=tuple(job.gpu),
        binds_cpus=job.trainer.binding_cpu,
        blas_threads=job.num_openblas_threads,
        most_trainers=job.trainers,
        replicas=job.replicas,
    )


def _discards_lagged_steps(job: pb.JobProto) -> bool:
    return job.HasField("async_lagged_grad_discard_ratio")


def _sync_of(job: pb.JobProto, local: bool) -> SyncSpec:
    """Describe how trainers exchange weights with the shards.

    One process has no latency to hide, and without overlap a pause changes nothing that a local run computes.
    """
    program = program_of(job)
    pulls = job.trainer.pull_dense_param
    groups = cluster_of(job).groups
    ratio = job.async_lagged_grad_discard_ratio
    return SyncSpec(
        window_steps=job.geo_steps if job.mode == pb.geo else job.window,
        overlaps=(program.sparse_wait or (1 if local else 2)) > 1,
        hot_key_count=job.hot_key_count if trainers_of(job) > 1 else 0,
        local_steps=job.local_steps,
        dense_pushes=min(program.dense_wait or (1 if local else _USUAL_DENSE_PUSHES), MAX_IN_FLIGHT),
        staleness=job.staleness,
        # Trainers that take strict turns lag by their number, and must not be dropped.
        max_lag=max(math.floor(groups * ratio), groups + 1) if ratio else 0,
        counts_discards=_discards_lagged_steps(job),
        pull_steps=pulls.threshold,
        pull_sleep_s=pulls.sleep_time_ms / 1000,
        pull_share=job.pull_share,
        gating_trainers=pulls.device_num,
    )


def _logging_of(job: pb.JobProto) -> LoggingSpec:
    names = job.trainer.fetch_var_names
    labels = [*job.trainer.fetch_labels, *names[len(job.trainer.fetch_labels) :]]
    fetched = tuple(zip(names, labels, strict=False))
    return LoggingSpec(Period(job.disp_freq, job.disp_after), fetched, job.trainer.batch_per_print, job.debug)


def _schedule_of(job: pb.JobProto, inputs: JobInputs) -> ScheduleSpec:
    return ScheduleSpec(
        first_step=job.step,
        last_step=job.train_steps if job.HasField("train_steps") else NEVER,
        validate=Period(job.validate_freq, job.validate_after),
        test=Period(job.test_freq, job.test_after),
        validate_batches=job.validate_steps,
        test_batches=job.test_steps,
        ends_with_test=inputs.has_test_records,
        patience=job.patience,
        refit=job.refit,
        progressive_rows=job.progressive_rows,
    )


def _checkpoints_of(job: pb.JobProto, inputs: JobInputs, out: str) -> CheckpointSpec:
    return CheckpointSpec(
        out=out,
        resume=job.resume,
        warm_start=(job.warm_start,) if job.warm_start else tuple(job.checkpoint_path),
        earlier=inputs.earlier,
        steps=Period(job.checkpoint_freq, job.checkpoint_after),
        seconds=job.checkpoint_seconds,
        kept=job.keep_checkpoints,
        full_every=job.full_checkpoint_every,
    )
