"""What a job over columns gets where it is silent. Most goes by its preset and its rows; docs/defaults.md says why."""

from collections.abc import Sequence

from ...feeds.schema.columns import schema
from ...protos import job_pb2 as pb
from ...protos.errors import InputError
from ...protos.net_pb2 import NetProto
from ...protos.param_pb2 import ParamGenProto
from ...protos.updater_pb2 import UpdaterProto, kFixed, kUserChange
from ...tables.optim.config import updater_for
from ...workers.runtime.launcher import MOST_TRAINERS_A_CPU
from ..compat import paddle
from ..compiler.paddle import threads_of
from ..options import MOST_TRAINERS
from ..presets import Preset, Workload, preset_named, preset_net
from ..presets.preset import TINY_ROWS
from .mode_traits import stops_early, traits_of

_PATIENCE_STEPS = 200
_MOST_PATIENCE = 15
_AVERAGED_SHARE = 0.3
_ROWS_WORTH_A_TRAINER = 100_000
_ROWS_WORTH_A_DISTANT_TRAINER = 200_000  # where they are on several nodes, and so see staler weights

_MODEL_OF_SEVERAL_LABELS = "mmoe"
_SPARSE_RULE = "rowwise_adagrad"
_DENSE_RULE = "adam"
COUNTING_RULE = "sum"  # of a table of frequencies
_TINY_NUMBERS_RATE = 0.03


def preset_of(job: pb.JobProto) -> Preset:
    """Return the job's preset or, if it has its own net, the defaults that suit any."""
    return preset_named(job.model)


def fill_reading(job: pb.JobProto, rows: int, table_columns: int = 0, labels: int = 1) -> None:
    """Fill in the model, buckets and held-out share where unset, in place. Call it before describing columns.

    `table_columns` counts those of the training data, if that is a table.
    """
    spec = job.input
    traits = traits_of(job)
    if not job.neuralnet.layer and not job.model:
        job.model = _MODEL_OF_SEVERAL_LABELS if labels > 1 else traits.model
    if not job.model:
        return
    preset = preset_of(job)
    preset.before_columns(spec)
    if not spec.column and not spec.HasField("bucket_numbers"):
        spec.bucket_numbers = preset.bucket_numbers and traits.by_batches
    # In Paddle, a job is one pass.
    has_length = spec.HasField("passes") or job.HasField("train_steps") or paddle.fields.is_described(job)
    is_small = 0 < rows < preset.small_rows or 0 < rows * table_columns < preset.small_cells
    if traits.by_batches and is_small and not (has_length or spec.HasField("holdout") or spec.validates):
        spec.holdout = max(round(min(preset.held_out_rows / rows, preset.most_held_out), 2), 0.01)


def fill_preset(job: pb.JobProto, rows: int = 0, keys: float = 0) -> None:
    """Fill in the widths of a preset's embeddings and hidden layers where unset, in place."""
    preset = preset_of(job)
    job.dim = job.dim or max(
        preset.dim, preset.searching_dim if _workload(job, rows, keys).can_learn_interactions else 0
    )
    job.hidden[:] = list(job.hidden) or preset.hidden


def net_of_preset(job: pb.JobProto) -> NetProto:
    """Build the net of the job's preset, over its described columns. Call `fill_preset` first."""
    spec = job.input
    if paddle.fields.slots_by_table(job) and not preset_of(job).takes_paddle_tables:
        raise InputError(f"{job.model} keeps all its rows in one table; remove the trainer description's sparse_table")
    return preset_net(
        job.model,
        schema(spec),
        dim=job.dim,
        hidden=job.hidden,
        bias=job.bias,
        regression=spec.regression,
        item=spec.item,
    )


def row_initialiser(job: pb.JobProto) -> ParamGenProto:
    """Choose how the new rows of a sparse table start."""
    return preset_of(job).row_initialiser()


def dense_rule(job: pb.JobProto, rows: int, keys: float = 0) -> UpdaterProto:
    """Choose the dense weights' update rule, for data of so many rows, with so many keys in a mean row."""
    if not traits_of(job).by_batches:
        return updater_for("sgd")
    return updater_for(_DENSE_RULE, preset_of(job).dense_rate(_workload(job, rows, keys)), **_averaging(job))


def sparse_rule(job: pb.JobProto, rows: int, keys: float = 0) -> UpdaterProto:
    """Choose a sparse table's update rule, for data of so many rows, with so many keys in a mean row."""
    if not traits_of(job).by_batches:
        return updater_for("sgd")
    preset = preset_of(job)
    work = _workload(job, rows, keys)
    return updater_for(_SPARSE_RULE, preset.sparse_rate(work), **preset.sparse_settings(work), **_averaging(job))


def fill_schedule(job: pb.JobProto, rows: int) -> None:
    """Fill in batch size, passes and patience where unset, in place.

    Call it after the update rules are chosen: `refit` depends on their schedules.
    """
    spec = job.input
    preset = preset_of(job)
    if not spec.HasField("batch"):
        spec.batch = paddle.fields.batch_size(job) or preset.batch(rows)
    steps = rows // spec.batch
    rules = [job.updater, *(table.updater for table in job.sparse_table)]
    if stops_early(job) and not spec.HasField("passes"):
        spec.passes = preset.most_passes
        if not job.HasField("refit"):  # a schedule would go on from where the search left it
            job.refit = preset.refits and not spec.validates and all(_is_constant(rule) for rule in rules)
    if stops_early(job) and not job.HasField("patience"):
        validations = _PATIENCE_STEPS // (job.validate_freq or steps or 1)
        job.patience = min(max(validations, preset.least_patience), _MOST_PATIENCE)
    if not spec.HasField("passes"):
        spec.passes = traits_of(job).passes
    if job.model and not spec.HasField("full_divisor") and _has_usual_rules(job):
        spec.full_divisor = True
        if stops_early(job) and rows < TINY_ROWS:
            _hasten_numbers(job, rows)


def fill_trainers(job: pb.JobProto, rows: int, free_cpus: Sequence[int] | None) -> list[str]:
    """Choose the number of trainers where the job is silent, in place. Returns any notices.

    `free_cpus` has an entry for each node with a free CPU. It is None for a local run, which has room for any number.
    """
    if job.HasField("trainers"):
        return []
    job.default_trainers = True
    usable = [1] if free_cpus is None else free_cpus
    if traits_of(job).one_node:
        usable = sorted(usable)[-1:]
    threads = threads_of(job)
    if not threads:
        on_one_node = min(max(usable, default=0), rows // _ROWS_WORTH_A_TRAINER)
        on_several = min(sum(usable), rows // _ROWS_WORTH_A_DISTANT_TRAINER)
        job.trainers = min(max(on_one_node, on_several, 1), MOST_TRAINERS)
        return []
    notices = []
    if free_cpus and threads > MOST_TRAINERS_A_CPU * sum(usable) // len(usable):
        threads = sum(usable) // len(usable)
        notices.append(paddle.fields.lower_threads(job, threads))
    roomy = [cpus for cpus in usable if cpus >= threads]
    job.trainers = threads * max(len(roomy or usable), 1)
    return notices


def unused_nodes(job: pb.JobProto, rows: int, free_cpus: Sequence[int], nodes: int) -> list[str]:
    """Return a notice if the default trainers, which are on so many nodes, leave some free ones out."""
    if not job.default_trainers or traits_of(job).one_node or threads_of(job) or nodes >= len(free_cpus):
        return []
    return [
        f"About {rows:,} rows are too few to keep {len(free_cpus)} nodes learning well, so the job uses {nodes}. "
        "--trainers overrules that."
    ]


def _workload(job: pb.JobProto, rows: int, keys: float = 0) -> Workload:
    return Workload(rows, stops_early(job), job.input, keys)


def _hasten_numbers(job: pb.JobProto, rows: int) -> None:
    """Raise the rate of the numbers' slopes, which must be learned before their buckets have fitted the noise."""
    layers = [layer for layer in job.neuralnet.layer if layer.name.endswith("linear_numbers")]
    for param in (param for layer in layers for param in layer.param):
        if not param.HasField("lr_scale"):
            param.lr_scale = _TINY_NUMBERS_RATE / preset_of(job).dense_rate(_workload(job, rows))


def _averaging(job: pb.JobProto) -> dict[str, float]:
    """Average the weights where rows are held out, so that validation does not judge the last steps' noise."""
    return {"average_window": _AVERAGED_SHARE, "min_average_window": 1} if stops_early(job) else {}


def _has_usual_rules(job: pb.JobProto) -> bool:
    sparse_rules = {table.updater.rule for table in job.sparse_table}
    return job.updater.rule == _DENSE_RULE and sparse_rules <= {_SPARSE_RULE, COUNTING_RULE}


def _is_constant(rule: UpdaterProto) -> bool:
    rate = rule.learning_rate
    return rate.type in (kFixed, kUserChange) and not rate.user_type and rate.schedule in ("", "constant")
