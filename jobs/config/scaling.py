"""Fitting rates, windows and thresholds to the numbers of nodes and trainers. docs/sizing.md has the measurements.

Only what rayps has chosen is fitted. `job.chosen` records that, so a resumed run, or a resolved job that is run again,
is fitted to its own cluster.
"""

import math
from typing import Any, NamedTuple

from google.protobuf.message import Message

from ...protos import job_pb2 as pb
from ...protos.updater_pb2 import LRGenProto
from ...workers.spec import is_stream, reads_records
from ..compiler.spec import mode_of, trainers_of
from ..options import Options
from . import defaults
from .mode_traits import stops_early

_FEWEST_WINDOWS = 64  # of each trainer: a short job cannot afford stale rows
_FEWEST_ON_ONE_NODE = {"window": _FEWEST_WINDOWS, "geo_steps": 24}  # in a pass
_MOST_STEPS_BETWEEN_PULLS = 8
_LONE_PULLS = 512, 100  # threshold and sleep_time_ms
_PULL_SHARE = 0.5
_MERGES_A_WINDOW = 4

_FEW_TRAINERS = 2  # on one node, so many learn as one does
_DENSE_RATE_POWER = 2 / 3  # of the number of copies that are averaged
_HIGHEST_DENSE_RATE = 0.01
_SPARSE_RATE_POWER = 0.3  # of the number of trainers
_MOST_SPARSE_FACTOR = 2.3
_DENSE_WARMUP = 4, 0.05  # windows of each trainer, but at most this share of the job
_SPARSE_WARMUP = 32, 0.4
_DEEP_ONLY_WARMUP = 16, 0.25  # first-order weights overshoot most, so a net without them needs less
_COOLDOWN_SHARE = 0.3


def unfit(job: pb.JobProto) -> None:
    """Undo, in place, what a resolved job was given for its cluster. A value that has been changed since stays."""
    if not job.HasField("chosen"):
        return
    chosen: Message = job.chosen
    chosen.ClearField("trainers")
    chose_pulls = chosen.HasField("threshold")
    for name, message in _holders(job).items():
        if chosen.HasField(name) and getattr(message, name) == getattr(chosen, name):
            message.ClearField(name)
        chosen.ClearField(name)
    if chose_pulls and not job.trainer.pull_dense_param.ListFields():  # an empty one asks for Paddle's defaults
        job.trainer.ClearField("pull_dense_param")
    for record, rates in _chosen_rates(job):
        if record.HasField("fitted"):
            for rate in rates:
                rate.CopyFrom(record.plain)
            record.ClearField("fitted")


def forget_given_rates(job: pb.JobProto, options: Options) -> None:
    """Record, in place, that the rates which the options name are the user's, even if they equal the defaults."""
    paths = [assignment.partition("=")[0].strip() for assignment in options.get("set", ())]
    of_rates = [path for path in paths if "learning_rate" in path or path.endswith(("updater.rule", "type"))]
    for name, prefix in (("dense_rate", "updater"), ("sparse_rate", "sparse_table")):
        is_given = {"lr", "optimizer"} & options.keys() or any(path.startswith(prefix) for path in of_rates)
        if is_given and job.HasField("chosen"):
            job.chosen.ClearField(name)  # type: ignore[arg-type]


def fill_windows(job: pb.JobProto, rows: int) -> None:
    """Fill in `window` and `geo_steps` where unset, in place, as they suit one node."""
    for name, windows in _FEWEST_ON_ONE_NODE.items():
        if not job.HasField(name):  # type: ignore[arg-type]
            _choose(job, name, _window(name, rows // job.input.batch // windows))


def fit_to_cluster(job: pb.JobProto, rows: int, nodes: int) -> None:
    """Fit a resolved job of about so many rows, in place, to its trainers on so many nodes."""
    mode = mode_of(job)
    if not reads_records(job.neuralnet) and (nodes > 1 or trainers_of(job) > _FEW_TRAINERS):
        samples = _samples(job, rows)
        for name in _FEWEST_ON_ONE_NODE:
            if job.chosen.HasField(name):  # type: ignore[arg-type]
                _choose(job, name, _window(name, samples // (job.input.batch * trainers_of(job) * _FEWEST_WINDOWS)))
        if mode.trains_replica:
            _fill_local_steps(job, nodes)
            _fit_rates(job, samples, trainers_of(job) if job.local_steps else nodes)
        if mode.trains_replica and nodes > 1 and not job.HasField("pull_share"):
            _choose(job, "pull_share", _PULL_SHARE)
    _fill_pull_dense(job, nodes)


def _fill_pull_dense(job: pb.JobProto, nodes: int) -> None:
    """Choose how often dense weights are exchanged, where the job is silent."""
    if job.trainer.pull_dense_param.HasField("threshold") or job.dense_on_shard:
        return
    if job.mode == pb.geo and (nodes == 1 or reads_records(job.neuralnet)):
        _choose(job, "threshold", job.geo_steps)
    elif nodes > 1 or job.replicas > 1:
        window = job.geo_steps if job.mode == pb.geo else job.window
        _choose(job, "threshold", min(_MOST_STEPS_BETWEEN_PULLS, math.ceil(window / 2)))
    elif not job.trainer.HasField("pull_dense_param"):  # a lone replica has nothing to learn from the shards
        for name, value in zip(("threshold", "sleep_time_ms"), _LONE_PULLS, strict=True):
            _choose(job, name, value)


def _fill_local_steps(job: pb.JobProto, nodes: int) -> None:
    """Give trainers their own dense weights where a node has many. Their mean needs a rate that rayps may raise."""
    dense, _ = _chosen_rates(job)
    is_crowded = trainers_of(job) > _FEW_TRAINERS * nodes
    if is_crowded and dense.rates and not (job.HasField("local_steps") or job.updater.average_window):
        _choose(job, "local_steps", math.ceil(job.window / _MERGES_A_WINDOW))


def _fit_rates(job: pb.JobProto, samples: int, copies: int) -> None:
    """Raise the chosen rates for so many copies of the dense weights, and let them warm up and cool down.

    The mean of the copies' changes is one step on a larger batch, which needs a higher rate. Rows bear a higher one
    once their sums of squares have grown, and need it to make up for their slow start.
    """
    dense, sparse = _chosen_rates(job)
    plain_lr = dense.record.plain.base_lr
    raised_lr = min(plain_lr * copies**_DENSE_RATE_POWER, _HIGHEST_DENSE_RATE)
    if stops_early(job) or is_stream(job.input):  # nobody knows when it ends
        dense.fit(base_lr=max(raised_lr, plain_lr))
        return

    def ramps(windows: int, share: float) -> dict[str, int]:
        warmup = min(windows * job.window * job.input.batch * trainers_of(job), int(share * samples))
        return {"warmup_samples": warmup, "cooldown_samples": int(_COOLDOWN_SHARE * samples), "total_samples": samples}

    dense.fit(base_lr=max(raised_lr, plain_lr), **ramps(*_DENSE_WARMUP))
    factor = min(trainers_of(job) ** _SPARSE_RATE_POWER, _MOST_SPARSE_FACTOR)
    warmup = _SPARSE_WARMUP if defaults.preset_of(job).has_first_order else _DEEP_ONLY_WARMUP
    sparse.fit(base_lr=sparse.record.plain.base_lr * factor, **ramps(*warmup))


class _ChosenRates(NamedTuple):
    """The record of a rate that rayps has chosen, and those of the job's rates that still equal it."""

    record: pb.ChosenProto.Rate
    rates: list[LRGenProto]

    def fit(self, base_lr: float, **ramps: Any) -> None:
        if self.rates:
            self.record.fitted.CopyFrom(LRGenProto(base_lr=float(f"{base_lr:.3g}"), **ramps))
        for rate in self.rates:
            rate.CopyFrom(self.record.fitted)


def _chosen_rates(job: pb.JobProto) -> tuple[_ChosenRates, _ChosenRates]:
    """Find the dense rate and the sparse ones that are still as rayps has chosen them."""

    def among(record: pb.ChosenProto.Rate, rates: list[LRGenProto]) -> _ChosenRates:
        current = record.fitted if record.HasField("fitted") else record.plain
        return _ChosenRates(record, [rate for rate in rates if record.HasField("plain") and rate == current])

    sparse_rates = [table.updater.learning_rate for table in job.sparse_table]
    return among(job.chosen.dense_rate, [job.updater.learning_rate]), among(job.chosen.sparse_rate, sparse_rates)


def _samples(job: pb.JobProto, rows: int) -> int:
    """Estimate how many samples the job trains. With early stopping, that is one pass."""
    samples = rows if stops_early(job) else rows * job.input.passes
    return (
        min(samples, job.train_steps * job.input.batch * trainers_of(job)) if job.HasField("train_steps") else samples
    )


def _window(name: str, steps: int) -> int:
    """Bring a window's length between one step and its field's default."""
    longest = pb.JobProto.DESCRIPTOR.fields_by_name[name].default_value
    return int(max(min(longest, steps), 1))


def _choose(job: pb.JobProto, name: str, value: float) -> None:
    setattr(_holders(job)[name], name, value)
    setattr(job.chosen, name, value)


def _holders(job: pb.JobProto) -> dict[str, Message]:
    """Return, for each plain field of `job.chosen`, the message that has the job's field of that name."""
    pulls = job.trainer.pull_dense_param
    of_job = dict.fromkeys(("window", "geo_steps", "pull_share", "local_steps"), job)
    return {**of_job, "threshold": pulls, "sleep_time_ms": pulls}
