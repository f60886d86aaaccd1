"""What a click job gets where it is silent. Most of it goes by the number of rows; docs/defaults.md says why."""

import math
from collections.abc import Sequence

from ...feeds.detection.file_format import GENERAL_FORMATS
from ...feeds.schema.columns import schema
from ...protos import job_pb2 as pb
from ...protos.net_pb2 import NetProto
from ...protos.param_pb2 import ParamGenProto, kConstant, kUniform
from ...protos.updater_pb2 import UpdaterProto, kFixed, kUserChange
from ...tables.optim.config import updater_for
from ...workers.runtime.launcher import MOST_TRAINERS_A_CPU
from ..compat import paddle
from ..compiler.paddle import threads_of
from ..options import MOST_TRAINERS
from ..presets import preset_net
from .mode_traits import stops_early, traits_of

_TINY_ROWS = 2_000
_LARGE_BATCH_ROWS = 200_000
_FIRST_SQUARES = 0.25  # of the gradient of one row's loss
_SMALL_ROWS = 500_000  # below this, one pass leaves much unlearned, and several are cheap
_HELD_OUT_ROWS = 20_000
_MOST_HELD_OUT = 0.2
_MOST_PASSES = 50
_PATIENCE_STEPS = 200
_LEAST_PATIENCE = 3
_MOST_PATIENCE = 15
_AVERAGED_SHARE = 0.3
_ROWS_WORTH_A_TRAINER = 100_000
_ROWS_WORTH_A_DISTANT_TRAINER = 200_000  # where they are on several nodes, and so see staler weights

_SHALLOW = ("lr", "fm")
WITHOUT_FIRST_ORDER = ("dnn", "dcn")
_SPARSE_RULE = "rowwise_adagrad"
_DENSE_RULE = "adam"


def fill_reading(job: pb.JobProto, rows: int) -> None:
    """Fill in the model, buckets and held-out share where unset, in place. Call it before describing columns."""
    spec = job.input
    traits = traits_of(job)
    if not job.neuralnet.layer and not job.model:
        job.model = traits.model
    if not job.model:
        return
    if not spec.column and not spec.HasField("bucket_numbers"):
        spec.bucket_numbers = job.model != "dnn" and traits.by_batches
    # In Paddle, a job is one pass.
    has_length = spec.HasField("passes") or job.HasField("train_steps") or paddle.fields.is_described(job)
    if (
        traits.by_batches
        and not has_length
        and not (spec.HasField("holdout") or spec.validation)
        and 0 < rows < _SMALL_ROWS
    ):
        spec.holdout = round(min(_HELD_OUT_ROWS / rows, _MOST_HELD_OUT), 2)


def fill_preset(job: pb.JobProto) -> None:
    """Fill in the widths of a preset's embeddings and hidden layers where unset, in place."""
    job.dim = job.dim or 8
    job.hidden[:] = list(job.hidden) or [64, 32]


def net_of_preset(job: pb.JobProto) -> NetProto:
    """Build the net of the job's preset, over its described columns. Call `fill_preset` first."""
    shape = {"dim": job.dim, "hidden": job.hidden, "bias": job.bias, "regression": job.input.regression}
    return preset_net(job.model, schema(job.input), **shape)  # type: ignore[arg-type]


def row_initialiser(job: pb.JobProto) -> ParamGenProto:
    """Choose how the new rows of a sparse table start."""
    if job.model == "lr":
        return ParamGenProto(type=kConstant, value=0)
    return ParamGenProto(type=kUniform, low=-0.01, high=0.01)


def dense_rule(job: pb.JobProto, rows: int) -> UpdaterProto:
    """Choose the dense weights' update rule, for data of so many rows."""
    if not traits_of(job).by_batches:
        return updater_for("sgd")
    if job.model in _SHALLOW:
        rate = 0.01
    elif stops_early(job) and rows >= _TINY_ROWS:
        rate = 0.0003  # over many passes, fast hidden layers learn to read rows' own labels from their rare keys
    else:
        rate = 0.001
    return updater_for(_DENSE_RULE, rate, **_averaging(job))


def sparse_rule(job: pb.JobProto, rows: int) -> UpdaterProto:
    """Choose a sparse table's update rule, for data of so many rows."""
    if not traits_of(job).by_batches:
        return updater_for("sgd")
    if job.model == "lr":
        return updater_for(_SPARSE_RULE, _searching_rate(job) if stops_early(job) else 0.03, **_averaging(job))
    if not stops_early(job) and job.model in WITHOUT_FIRST_ORDER and rows >= _LARGE_BATCH_ROWS:
        # Most keys come once or twice. With a floor under the sum of squares, their first steps are not full ones.
        return updater_for(_SPARSE_RULE, 0.05, delta=_FIRST_SQUARES / (job.input.batch or _batch(rows)) ** 2)
    if not stops_early(job):
        # A first-order weight has most of its row's gradient, so row-wise Adagrad gives it about three times the rate.
        return updater_for(_SPARSE_RULE, 0.02 if job.model in WITHOUT_FIRST_ORDER else 0.01)
    # Penalties are on the summed loss. Hidden layers can scale small embeddings up again, so they bear much more.
    if job.model == "fm":
        penalty = 3.0
    elif rows < _TINY_ROWS:
        penalty = 20
    else:
        penalty = min(max(rows / 1250, 5), 100)
    return updater_for(_SPARSE_RULE, _searching_rate(job), l2=penalty / max(rows, 1), **_averaging(job))


def fill_schedule(job: pb.JobProto, rows: int) -> None:
    """Fill in batch size, passes and patience where unset, in place.

    Call it after the update rules are chosen: `refit` depends on their schedules.
    """
    spec = job.input
    if not spec.HasField("batch"):
        spec.batch = paddle.fields.batch_size(job) or _batch(rows)
    steps = rows // spec.batch
    rules = [job.updater, *(table.updater for table in job.sparse_table)]
    if stops_early(job) and not spec.HasField("passes"):
        spec.passes = _MOST_PASSES
        if not job.HasField("refit"):  # a schedule would go on from where the search left it
            job.refit = not spec.validation and all(_is_constant(rule) for rule in rules)
    if stops_early(job) and not job.HasField("patience"):
        job.patience = min(max(_PATIENCE_STEPS // (job.validate_freq or steps or 1), _LEAST_PATIENCE), _MOST_PATIENCE)
    if not spec.HasField("passes"):
        spec.passes = traits_of(job).passes
    if job.model and not spec.HasField("full_divisor") and _has_usual_rules(job):
        spec.full_divisor = True
        if stops_early(job) and rows < _TINY_ROWS:
            _hasten_numbers(job)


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
        on_several = min(sum(usable), rows // _ROWS_WORTH_A_DISTANT_TRAINER, MOST_TRAINERS)
        job.trainers = max(min(on_one_node, MOST_TRAINERS), on_several, 1)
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


def _batch(rows: int) -> int:
    if rows < _TINY_ROWS:
        return 32
    return 128 if rows < _LARGE_BATCH_ROWS else 512


def _searching_rate(job: pb.JobProto) -> float:
    """Choose the sparse rate of a job that stops early.

    The steps of a row's keys add up in its score, so where it has few, each may be longer.
    """
    lists = job.input.format not in GENERAL_FORMATS or any(column.separator for column in job.input.column)
    rate = 0.03 if lists else min(max(0.14 / math.sqrt(len(schema(job.input).slots) or 1), 0.03), 0.1)
    return rate * 2 / 3 if job.model == "fm" else rate


def _hasten_numbers(job: pb.JobProto) -> None:
    """Raise the rate of the numbers' slopes, which must be learned before their buckets have fitted the noise."""
    for param in (param for layer in job.neuralnet.layer if layer.name == "linear_numbers" for param in layer.param):
        if not param.HasField("lr_scale"):
            param.lr_scale = 3 if job.model in _SHALLOW else 30


def _averaging(job: pb.JobProto) -> dict[str, float]:
    """Average the weights where rows are held out, so that validation does not judge the last steps' noise."""
    return {"average_window": _AVERAGED_SHARE, "min_average_window": 1} if stops_early(job) else {}


def _has_usual_rules(job: pb.JobProto) -> bool:
    return job.updater.rule == _DENSE_RULE and all(table.updater.rule == _SPARSE_RULE for table in job.sparse_table)


def _is_constant(rule: UpdaterProto) -> bool:
    rate = rule.learning_rate
    return rate.type in (kFixed, kUserChange) and not rate.user_type and rate.schedule in ("", "constant")
