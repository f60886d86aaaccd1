"""From a job file and settings to one complete, checked job. This needs no cluster."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ..feeds import columns, sources, splits
from ..feeds.summary import role_lines, warning_lines
from ..protos.errors import InputError
from ..protos.job_pb2 import JobProto
from ..protos.reading import check_required, set_field
from ..workers.plan import Data, Plan, reads_records
from . import defaults, paddle, singa
from .checks import check_fields, check_plan
from .flags import FLAGS, Settings
from .inputs import parts_of
from .modes import settle_mode
from .preset_nets import preset_net
from .rules import fill_tables_and_rules
from .topology import apply_topology

_SHAPING = {"model", "dim", "hidden", "no_bias"}
_FILLED_LAST = ("sparse_table", "updater")


class Resolved(NamedTuple):
    plan: Plan
    data: Data
    notices: list[str]


class Draft:
    """A job as it was given. `saved` is the job of the run that is being resumed."""

    def __init__(self, job_file: str | None, settings: Settings, saved: JobProto | None = None) -> None:
        self.notices: list[str] = []
        self._settings, self.job = settings, paddle.read_files(job_file, settings, self.notices)
        if saved is not None:
            self._inherit(saved)
        self._apply_flags()
        # A preset's net, tables and rules must exist before they can be changed.
        self._assignments = settings.get("set", [])
        self._assign(but=() if self.job.neuralnet.layer and not self.job.model else ("neuralnet", *_FILLED_LAST))

    def resolve(self, *, open_records: bool = True) -> Resolved:
        """`defaults.fit` then adds what depends on the cluster."""
        job = self.job
        apply_topology(job)
        settle_mode(job, chosen="mode" in self._settings)
        check_fields(job)
        plan, data = self._for_records(open_records) if reads_records(job) else self._for_click_log()
        check_required(job)
        check_plan(plan, tested=bool(data.test))
        return Resolved(plan, data, self.notices)

    def _for_records(self, open_records: bool) -> tuple[Plan, Data]:
        job, settings = self.job, self._settings
        singa.apply_flags(job, settings)
        singa.check(job, settings)
        fill_tables_and_rules(job, settings, 0)
        plan, rows = singa.open_data(job, settings) if open_records else (Plan(job), 0)
        return plan, Data(rows=rows)

    def _for_click_log(self) -> tuple[Plan, Data]:
        job, data = self.job, self._find_data()
        self.notices += [*role_lines(job.input), *warning_lines(job.input)]
        self._build_net(data.rows)
        self._assign(but=_FILLED_LAST)
        fill_tables_and_rules(job, self._settings, data.rows)
        self._assign()
        defaults.fill_schedule(job, data.rows)
        return Plan(job, self._settings.get("local", False)), data

    def _inherit(self, saved: JobProto) -> None:
        """The columns keep their roles and scales, or the saved weights would mean something else."""
        job = self.job
        if not job.ByteSize():
            job.CopyFrom(saved)
        elif saved.input.column and not job.input.column:
            job.input.column.extend(saved.input.column)
            job.input.format, job.input.bucket_numbers = saved.input.format, saved.input.bucket_numbers

    def _apply_flags(self) -> None:
        for keyword, value in self._settings.items():
            if field := FLAGS[keyword].field:
                *parents, name = field.split(".")
                message = functools.reduce(getattr, parents, self.job)
                message.ClearField(name)
                message.MergeFrom(type(message)(**{name: value}))
        if "no_bias" in self._settings:
            self.job.bias = not self._settings["no_bias"]

    def _assign(self, but: tuple[str, ...] = ()) -> None:
        later: list[str] = []
        for assignment in self._assignments:
            later.append(assignment) if assignment.lstrip().startswith(but) else set_field(self.job, assignment)
        self._assignments = later

    def _find_data(self) -> Data:
        job, settings = self.job, self._settings
        spec, desc = job.input, job.trainer.data_desc
        if sources.is_piped(desc.pipe_command) and not settings.get("allow_pipe_command"):
            raise InputError(
                f"data_desc.pipe_command would run {desc.pipe_command!r} in a shell; "
                "if you trust it, add --allow-pipe-command"
            )
        train = parts_of(settings.get("train", [*spec.train] or [*job.trainer.filelist]))
        test = parts_of(settings.get("test", [*spec.test]))
        spec.train[:], spec.test[:] = _paths(train), _paths(test)
        if not (train or spec.column or spec.format or desc.multi_slot_desc.slots):
            raise InputError("there is no data to train on; name it with --train PATH")
        rows = splits.estimate_rows(train, spec, pipe_command=desc.pipe_command)
        defaults.fill_reading(job, rows)
        table = next((part for part in train if not isinstance(part, str)), None)
        columns.describe(spec, desc, table=table, pipe_command=desc.pipe_command)
        return Data(train, test, rows)

    def _build_net(self, rows: int) -> None:
        job, shaping = self.job, sorted(_SHAPING & self._settings.keys())
        if job.neuralnet.layer and not job.model and shaping:
            raise InputError(f"{FLAGS[shaping[0]].option} shapes a preset, but the job file has its own neuralnet")
        if shaping or not job.neuralnet.layer:
            defaults.fill_preset(job, rows)
            shape = {"dim": job.dim, "hidden": job.hidden, "bias": job.bias, "regression": job.input.regression}
            job.neuralnet.CopyFrom(preset_net(job.model, columns.schema(job.input), **shape))  # type: ignore[arg-type]


def _paths(parts: Sequence[object]) -> list[str]:
    return [part for part in parts if isinstance(part, str)]
