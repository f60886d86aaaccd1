"""Refusing a job that could not run as it is written, before any process starts."""

from ..protos import job_pb2 as pb
from ..protos import net_pb2
from ..protos.errors import InputError
from ..protos.trainer_checks import check_trainer
from ..tables.dense import dense_optimizer
from ..tables.sparse import sparse_optimizer
from ..workers.plan import Plan

_LEAST = {
    **dict.fromkeys(("trainers", "window", "geo_steps", "keep_checkpoints", "full_checkpoint_every", "dim"), 1),
    **dict.fromkeys(("batch", "passes"), 1),
    **dict.fromkeys(("shards", "staleness", "checkpoint_seconds", "train_steps", "step"), 0),
    **{f"{action}_{what}": 0 for action in ("disp", "test", "validate", "checkpoint") for what in ("freq", "after")},
}
_MOST = {"trainers": 4096, "shards": 256, "window": 4096, "geo_steps": 1 << 16, "batch": 1 << 20}
_ONLY_IN = {
    "staleness": pb.sync,
    "dense_on_shard": pb.downpour,
    "async_lagged_grad_discard_ratio": pb.downpour,
}


def check_fields(job: pb.JobProto) -> None:
    for prefix, message in (("", job), ("input.", job.input)):
        for field, value in message.ListFields():
            least, most = _LEAST.get(field.name), _MOST.get(field.name)
            if least is not None and not value >= least:
                raise InputError(f"{prefix}{field.name} is {value}; it must be at least {least}")
            if most is not None and value > most:
                raise InputError(f"{prefix}{field.name} is {value}; the limit is {most:,}")
    for name, mode in _ONLY_IN.items():
        if getattr(job, name) and job.mode != mode:
            raise InputError(f"{name} has no meaning in mode {pb.Mode.Name(job.mode)}; use --mode {pb.Mode.Name(mode)}")
    if job.mode == pb.hogwild and job.transport == pb.rpc:
        raise InputError("hogwild updates shared memory, so it has no transport rpc; use --mode downpour")
    check_trainer(job.trainer)


def check_plan(plan: Plan) -> None:
    """Build what the workers will build."""
    check_fields(plan.job)
    dense_optimizer(plan.dense_table)
    for table in plan.job.sparse_table:
        sparse_optimizer(table)
    if plan.job.input.test:
        plan.net(net_pb2.kTest)
