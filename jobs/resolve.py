"""From a job file and settings to one complete, checked job. This needs no cluster."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..feeds import columns, sources, splits
from ..protos.errors import InputError
from ..protos.job_pb2 import JobProto
from ..protos.reading import check_required, read_job, set_field
from ..workers.plan import Data, Plan
from . import defaults
from .checks import check_fields, check_plan
from .flags import FLAGS, Settings
from .modes import settle_mode
from .preset_nets import preset_net
from .rules import fill_tables_and_rules

_SHAPING = {"model", "dim", "hidden", "no_bias"}


class Resolved(NamedTuple):
    plan: Plan
    data: Data
    notices: list[str]


def resolve(job_file: str | None, settings: Settings, saved: JobProto | None = None) -> Resolved:
    """`saved` is the job of the run that is being resumed. `defaults.fit` then adds what depends on the cluster."""
    job = read_job(job_file) if job_file else JobProto()
    if saved is not None:
        _inherit(job, saved, whole=not job_file)
    _apply_flags(job, settings)
    later = _assign(job, settings.get("set", ()), postpone=("neuralnet", "sparse_table", "updater"))
    notices: list[str] = []
    settle_mode(job, chosen="mode" in settings)
    check_fields(job)
    data = _find_data(job, settings)
    _build_net(job, settings, data)
    later = _assign(job, later, postpone=("sparse_table", "updater"))
    fill_tables_and_rules(job, settings, data.rows)
    _assign(job, later)
    defaults.fill_schedule(job, data.rows)
    check_required(job)
    plan = Plan(job, local=settings.get("local", False))
    check_plan(plan)
    return Resolved(plan, data, notices)


def _inherit(job: JobProto, saved: JobProto, *, whole: bool) -> None:
    """The columns keep their roles and scales, or the saved weights would mean something else."""
    if whole:
        job.CopyFrom(saved)
    elif saved.input.column and not job.input.column:
        job.input.column.extend(saved.input.column)
        job.input.format, job.input.bucket_numbers = saved.input.format, saved.input.bucket_numbers


def _apply_flags(job: JobProto, settings: Settings) -> None:
    for keyword, value in settings.items():
        if field := FLAGS[keyword].field:
            *parents, name = field.split(".")
            message = functools.reduce(getattr, parents, job)
            message.ClearField(name)
            message.MergeFrom(type(message)(**{name: value}))
    if "no_bias" in settings:
        job.bias = not settings["no_bias"]


def _assign(job: JobProto, assignments: Sequence[str], postpone: tuple[str, ...] = ()) -> list[str]:
    """Return the assignments to fields that defaults must fill first."""
    for assignment in assignments:
        if not assignment.lstrip().startswith(postpone):
            set_field(job, assignment)
    return [assignment for assignment in assignments if assignment.lstrip().startswith(postpone)]


def parts_of(given: Sequence[Any]) -> list[Any]:
    """Files and Arrow tables, from paths and frames."""
    return [
        found
        for part in given
        for found in (sources.expand([part]) if isinstance(part, str) else [sources.as_table(part)])
    ]


def _find_data(job: JobProto, settings: Settings) -> Data:
    spec, desc = job.input, job.trainer.data_desc
    if sources.is_piped(desc.pipe_command) and not settings.get("allow_pipe_command"):
        raise InputError(
            f"data_desc.pipe_command would run {desc.pipe_command!r} in a shell; if you trust it, add --allow-pipe-command"
        )
    train = parts_of(settings.get("train", [*spec.train] or [*job.trainer.filelist]))
    test = parts_of(settings.get("test", [*spec.test]))
    spec.train[:], spec.test[:] = ([part for part in parts if isinstance(part, str)] for parts in (train, test))
    if not (train or spec.column or spec.format or desc.multi_slot_desc.slots):
        raise InputError("there is no data to train on; name it with --train PATH")
    table = next((part for part in train if not isinstance(part, str)), None)
    rows = splits.estimate_rows(train, spec, pipe_command=desc.pipe_command)
    defaults.fill_reading(job)
    columns.describe(spec, desc, table=table, pipe_command=desc.pipe_command)
    return Data(train, test, rows)


def _build_net(job: JobProto, settings: Settings, data: Data) -> None:
    if job.neuralnet.layer and not job.model and (clash := sorted(_SHAPING & settings.keys())):
        raise InputError(f"{FLAGS[clash[0]].option} shapes a preset, but the job file has its own neuralnet")
    if job.neuralnet.layer and not _SHAPING & settings.keys():
        return
    defaults.fill_preset(job, data.rows)
    net = preset_net(
        job.model,
        columns.schema(job.input),
        dim=job.dim,
        hidden=job.hidden,
        bias=job.bias,
        regression=job.input.regression,
    )
    job.neuralnet.CopyFrom(net)
