"""Notices for options that are allowed, so that one command suits many jobs, but have no effect in this one."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from ...nets.layers.losses import Loss
from ...protos import job_pb2 as pb
from ...protos.errors import InputError
from ...protos.reading import set_field
from ...tables.optim.config import WITH_MOMENTUM, rule_of
from ...workers import modes
from ...workers.spec import reads_records
from ..compat import singa
from ..compiler.spec import mode_of, model_of
from ..options import Options, flag_of
from .defaults import preset_of
from .mode_traits import stops_early, traits_of

_USUAL_DOWNPOUR = "mode downpour, unless every step is a call"
_OF_PULL_DENSE = [f"trainer.pull_dense_param.{name}" for name in ("threshold", "sleep_time_ms", "device_num")]
_OF_BATCHES = ["input.batch", "input.shuffle", "input.full_divisor", "disp_freq"]


def explicit_fields(job: pb.JobProto, options: Options) -> pb.JobProto:
    """Collect what the user wrote: `--set`, and the job file unless it is a resolved one, with defaults in it."""
    written = pb.JobProto()
    if not (job.input.column or (reads_records(job.neuralnet) and job.HasField("trainers"))):
        written.CopyFrom(job)
    for assignment in options.get("set", ()):
        with suppress(InputError):  # it may need a preset's layers; a wrong one is refused when it is applied
            set_field(written, assignment)
    return written


def unused_options(
    job: pb.JobProto, options: Options, written: pb.JobProto, shapes: Mapping[str, Sequence[int]]
) -> list[str]:
    """Return a notice for each option, and each `written` field, that has no effect in this job."""
    notices = []
    for keyword in preset_of(job).unused_options:
        if keyword in options:
            notices.append(
                f"{flag_of(keyword)} has no effect on {f'the model {job.model}' if job.model else 'this net'}."
            )
    for rule in (job.updater, *(table.updater for table in job.sparse_table)):
        if rule.momentum and not rule.user_type and (name := rule_of(rule).name) not in WITH_MOMENTUM:
            notices.append(f"momentum has no effect on the rule {name}.")
    if (job.patience or job.refit) and not stops_early(job):
        notices.append("patience and refit have no effect without input.holdout or --validation.")
    has_loss = any(
        isinstance(layer, Loss) or layer.proto.user_type for layer in model_of(job, shapes).net().layers.values()
    )
    if not (has_loss or job.train_one_batch.alg == pb.kCD):
        notices.append("The training net has no loss layer, so it will learn nothing.")
    for path, use in _unused_fields(job, options):
        *parents, name = path.split(".")
        if functools.reduce(getattr, parents, written).HasField(name):  # type: ignore[arg-type]
            notices.append(f"{path} has no effect in this job; it is for {use}.")
    if any(table.wire_precision for table in job.sparse_table) and not _is_usual_downpour(job):
        notices.append(f"wire_precision has no effect in this job; it is for {_USUAL_DOWNPOUR}.")
    return list(dict.fromkeys(notices))


def _is_usual_downpour(job: pb.JobProto) -> bool:
    return mode_of(job) in (modes.DOWNPOUR, modes.DOWNPOUR_ON_SHARD)


def _unused_fields(job: pb.JobProto, options: Options) -> Iterator[tuple[str, str]]:
    """Yield the fields that this job's mode never reads, wherever it is placed, each with what it is for."""
    downpour = _is_usual_downpour(job)
    geo = job.mode == pb.geo
    on_device = options.get("gpu", job.gpu) or job.torch_device
    by_calls = on_device or any(table.eviction.automatic for table in job.sparse_table)
    if not (downpour or (job.mode == pb.hogwild and by_calls)):
        yield "window", f"hogwild on a GPU, and for {_USUAL_DOWNPOUR}"
    if not (downpour or geo):
        yield "hot_key_count", f"mode geo, and for {_USUAL_DOWNPOUR}"
    if mode_of(job).dense is not modes.DenseKind.REPLICA:
        yield "local_steps", "the modes in which each trainer steps its node's dense weights"
    if not (mode_of(job).trains_replica and mode_of(job).pulls_dense):
        yield "pull_share", "the modes in which nodes exchange their changes to the dense weights"
    if not geo:
        yield "geo_steps", "mode geo"
    if not (geo and singa.uses_sync_freq(job)):
        yield "cluster.sync_freq", "several server groups, where geo_steps is not set"
    if not (downpour or geo):
        yield from ((path, f"mode geo, and for {_USUAL_DOWNPOUR}") for path in _OF_PULL_DENSE)
    if not traits_of(job).by_batches:
        yield from ((path, "the modes that train by batches") for path in _OF_BATCHES)
