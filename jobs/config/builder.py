"""From a job file and options to one complete, checked job.

A job is resolved, filled in and checked in that order, twice over. `JobBuilder.resolve` does all that needs no cluster,
so that most mistakes are refused before Ray starts. `finish_job` fills in what depends on the machines, and makes the
last checks. Nothing changes the job after that: it is saved, and compiled into its `JobSpec`.
"""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...feeds.detection.file_format import GENERAL_FORMATS
from ...feeds.reader import Reader
from ...feeds.schema import columns
from ...feeds.schema.summary import role_lines, warning_lines
from ...feeds.splitting.splits import Part
from ...feeds.values.column_names import ColumnNames
from ...feeds.values.labels import label_columns, label_names
from ...protos.errors import InputError
from ...protos.job_pb2 import JobProto
from ...protos.reading import check_required, set_field
from ...tables.filesystem.path import StoragePath
from ...workers.spec import JobInputs, is_stream, reads_records
from ..compat import paddle, singa
from ..compat.modes import resolve_mode
from ..compat.topology import apply_topology
from ..compiler.paddle import pipe_command_of
from ..compiler.spec import model_of
from ..options import OPTIONS, Options, flag_of
from ..presets import MODULE
from . import data_sample, defaults, job_data, own_module, pretrained, scaling, streams, warm_start
from .checks import check_fields, check_job, check_warm_start
from .diff import changed_learning, changed_roles, changed_shape
from .dummy_data import invent_columns
from .mode_traits import traits_of
from .table_defaults import fill_tables_and_rules, fill_widths
from .unused_options import explicit_fields, unused_options
from .warm_start import earlier

_SHAPING = {"model", "dim", "hidden", "no_bias", "item"}
_OF_RULES = {"optimizer", "lr", "l1", "l2", "memory"}
_SELF_DESCRIBING = ("criteo", "libsvm")
_FILLED_LAST = ("sparse_table", "updater")


class Resolved(NamedTuple):
    """A job that lacks only what depends on the machines, its data, and the notices to show its user."""

    job: JobProto
    inputs: JobInputs
    notices: list[str]


class JobBuilder:
    """Builds one job from a job file, parsed options and, when resuming, the `saved` job of that run.

    Making one reads the files and applies the options to `job`, and raises InputError for a bad one.
    Then call `resolve`, once.
    """

    def __init__(self, job_file: str | None, options: Options, saved: JobProto | None = None) -> None:
        self.notices: list[str] = []
        self.without_columns: JobProto | None = None  # if they had to be made up: the job as it was before that
        self.tables: Iterator[Any] | None = None  # once resolved: those to feed the job, if it was given an iterable
        self._options = options
        self._module = own_module.module_in(options)
        self.job = paddle.read_files(job_file, options, self.notices)
        self._written = explicit_fields(self.job, options)
        scaling.unfit(self.job)
        if saved is not None:
            saved = copy.deepcopy(saved)
            scaling.unfit(saved)
            self._inherit(saved)
        self._saved = saved
        self._earlier = self._find_earlier()
        if self._earlier and saved is None:
            earlier.inherit_settings(self.job, self._earlier.job, options)
        given = JobProto.FromString(self.job.SerializePartialToString())
        self._apply_options()
        # A preset's net, tables and rules must exist before they can be changed.
        self._assignments = options.get("set", [])
        self._apply_assignments(
            deferring=() if self.job.neuralnet.layer and not self.job.model else ("neuralnet", *_FILLED_LAST)
        )
        self._forget_outdated(given)

    def resolve(self, *, open_records: bool = True, needs_data: bool = True) -> Resolved:
        """Complete `job` in place, as far as that needs no cluster, and then check it. This samples the data.

        Unless it `needs_data`, columns may be made up. Without `open_records`, a SINGA job's files need not exist.
        Raises InputError for a job that could not run.
        """
        job = self.job
        apply_topology(job)
        resolve_mode(job, chosen="mode" in self._options)
        check_fields(job)
        streams.check_publishing(job, self._options)
        if job.model == MODULE:
            own_module.check_code(job, self._module, self._saved)
        if self._earlier:
            earlier.check_shape(job, self._earlier)
        if not traits_of(job).by_batches and (unused := {"lr", "batch"} & self._options.keys()):
            raise InputError(f"--{min(unused)} has no use in mode owlqn, whose line search takes all the rows")
        inputs = (
            self._resolve_for_records(open_records)
            if reads_records(job.neuralnet)
            else self._resolve_for_click_log(needs_data)
        )
        self._bind_params(inputs)
        check_required(job)
        if self._earlier and self.without_columns is None:
            warm_start.check_keys(job.input, self._earlier)
            inputs = inputs._replace(earlier=earlier.earlier_model(job, self._earlier))
        elif not reads_records(job.neuralnet) and self.without_columns is None:
            warm_start.align_net(job, self._saved_models, self.notices)
        check_job(job, inputs)
        check_warm_start(job)
        self.notices += unused_options(job, self._options, self._written, inputs.shapes)
        if self._saved and (changes := changed_learning(self._saved, job)):
            self.notices.append(f"The run goes on with {', '.join(changes)}.")
        return Resolved(job, inputs, self.notices)

    @functools.cached_property
    def _saved_models(self) -> list[warm_start.SavedModel]:
        """Find the saves with the first weights: the resumed run's last if it has one, or else a warm start's."""
        out = self._options.get("out") or singa.workspace(self.job)
        resumed = warm_start.saved_models([out]) if self._saved and out else []
        return resumed or ([self._earlier] if self._earlier else warm_start.saved_models(self.job.checkpoint_path))

    def _find_earlier(self) -> warm_start.SavedModel | None:
        """Find the model of `--warm-start`. A resumed run, which has weights of its own, can do without it."""
        job = self.job
        if folder := self._options.get("warm_start", job.warm_start):
            job.warm_start = StoragePath(folder).address
        if not folder or (self._saved and not warm_start.saved_models([folder])):
            return None
        return earlier.earlier_save(job)

    def _resolve_for_records(self, open_records: bool) -> JobInputs:
        """Complete a job whose input layers name their own files, as SINGA's do."""
        job = self.job
        options = self._options
        singa.apply_flags(job, options)
        singa.check(job, options)
        paddle.resolve_skip_ops(job, self.notices)
        paddle.bind_sparse_tables(job, self.notices)
        fill_tables_and_rules(job, options, 0)
        return singa.open_data(job, options) if open_records else JobInputs()

    def _resolve_for_click_log(self, needs_data: bool) -> JobInputs:
        """Complete a job over columns: the columns first, then the net, the tables and rules, and the schedule."""
        job = self.job
        inputs = self._find_inputs(needs_data)
        paddle.check_label(job, self.notices, chosen="label" in self._options)
        self._sample = data_sample.DataSample(job, inputs.train)
        self._sample.fit_weights(keep_weights=bool(self._saved))
        vectors = pretrained.find_pretrained(job, self._options)
        if vectors and job.model and not job.dim:
            job.dim = pretrained.width_of(vectors[0])
        self._build_net(inputs.rows)
        self._apply_assignments(deferring=_FILLED_LAST)
        paddle.resolve_skip_ops(job, self.notices)
        paddle.bind_sparse_tables(job, self.notices)
        fill_tables_and_rules(job, self._options, inputs.rows, self._sample.keys_per_row())
        if self._earlier and not self._saved:
            earlier.fit_tables(job)
        rules_changed = self._assignments or _OF_RULES & self._options.keys()
        self._apply_assignments()
        if self.without_columns is not None and rules_changed:
            self.without_columns.updater.CopyFrom(job.updater)
            del self.without_columns.sparse_table[:]
            self.without_columns.sparse_table.extend(job.sparse_table)
        fill_widths(job)
        defaults.fill_schedule(job, inputs.rows)
        scaling.fill_windows(job, inputs.rows)
        scaling.forget_given_rates(job, self._options)
        self._sample.fit_unknown_keys()
        pretrained.check_widths(job, vectors)
        return inputs._replace(module=self._module, pretrained=vectors)

    def _bind_params(self, inputs: JobInputs) -> None:
        """Match the names in Paddle's descriptions with the net's params and layers."""
        job = self.job
        net = model_of(job, inputs.shapes).net()
        if all(layer.shape is not None for layer in net.layers.values()):  # else only the records can tell the params
            paddle.bind_dense_tables(job, net, self.notices)
            paddle.resolve_fetches(job, net, self.notices)
        if job.debug and not (job.disp_freq or paddle.fields.has_fetches(job)):
            self.notices.append("debug adds to the display lines, and there are none; set disp_freq.")

    def _inherit(self, saved: JobProto) -> None:
        """Take over the saved job if none was given, and otherwise its columns.

        The columns keep their roles and scales, or the saved weights would mean something else.
        """
        job = self.job
        if not job.ByteSize():
            job.CopyFrom(saved)
            # Over records, the number of trainers changes what a step is in every mode.
            if saved.default_trainers and traits_of(saved).resizable and not reads_records(saved.neuralnet):
                job.ClearField("trainers")
                job.ClearField("default_trainers")
            if saved.min_trainers > self._options.get("trainers", saved.min_trainers):
                job.min_trainers = self._options["trainers"]
            if saved.refit and "passes" in self._options:  # with --passes, nothing is held out
                job.ClearField("refit")
                job.ClearField("patience")
                job.input.ClearField("holdout")
        elif saved.input.column and not job.input.column:
            if not warm_start.has_other_slots(job, saved):  # else the new lines are described, and matched by name
                job.input.column.extend(saved.input.column)
            job.input.label = job.input.label or saved.input.label
            job.input.format = saved.input.format
            job.input.bucket_numbers = saved.input.bucket_numbers

    def _forget_outdated(self, given: JobProto) -> None:
        """Clear the columns and the net of an already resolved job, if the options that led to them have changed."""
        job = self.job
        roles = changed_roles(self._saved or given, job) if job.input.column else []
        if roles and self._saved:
            raise InputError(
                f"a resumed run keeps its columns, so input.{roles[0]} cannot change; start a new run in another --out"
            )
        if roles:
            job.input.ClearField("column")
        if job.model and given.model and (roles or changed_shape(given, job)):
            job.ClearField("neuralnet")

    def _apply_options(self) -> None:
        """Copy each option that stands for a field into the job."""
        for keyword, value in self._options.items():
            if field := OPTIONS[keyword].field:
                *parents, name = field.split(".")
                message = functools.reduce(getattr, parents, self.job)
                message.ClearField(name)
                message.MergeFrom(type(message)(**{name: value}))
        if "model" in self._options:
            self.job.model = MODULE if self._module else self._options["model"]
        if "no_bias" in self._options:
            self.job.bias = not self._options["no_bias"]

    def _apply_assignments(self, deferring: tuple[str, ...] = ()) -> None:
        """Apply the pending `--set`s. Those of fields that begin with one of `deferring` stay pending."""
        later: list[str] = []
        for assignment in self._assignments:
            if assignment.lstrip().startswith(deferring):
                later.append(assignment)
                continue
            set_field(self.job, assignment)
            path = assignment.partition("=")[0].strip()
            if path.endswith("updater.type"):  # a rule by name would overrule it
                set_field(self.job, f"{path.removesuffix('type')}rule=")
            elif self.job.model and re.fullmatch(r"sparse_table[^=]*[.\]]dim", path):
                raise InputError(f"--set {path}: a preset's rows get their width from --dim")
        self._assignments = later

    def _find_inputs(self, needs_data: bool) -> JobInputs:
        """Find the data, estimate its rows, and describe its columns, or make some up if there is no data."""
        job = self.job
        spec = job.input
        inputs, self.tables = job_data.find_inputs(
            job, self._options, self.notices, resumed=self._saved, needs_data=needs_data
        )
        paddle.choose_columns(job, self.notices)
        if not (inputs.train or spec.column or spec.format in _SELF_DESCRIBING or paddle.fields.declared_slots(job)):
            if needs_data:
                raise InputError("there is no data to train on; name it with --train PATH")
            self.without_columns = JobProto()
            self.without_columns.CopyFrom(job)
            defaults.fill_reading(job, 0)
            invent_columns(job)
            self.notices.append("There is no data, so the job is checked on made-up columns; name some with --train.")
            return JobInputs()
        train = job_data.inspected(job, inputs.train)
        rows = sum(file_format.rows for _, file_format in train)
        if is_stream(spec):
            rows = max(rows, streams.LEAST_ROWS)
        changes = self._describe_columns(train, rows)
        self.notices += [*role_lines(spec), *warning_lines(spec), *changes]
        self.notices += job_data.coverage_notices(job, train, inputs)
        if train:
            Reader(spec)  # which refuses data without a label
        return inputs._replace(rows=rows)

    def _describe_columns(self, train: Sequence[Part], rows: int) -> list[str]:
        """Fill in how the data is read: as the saved models read it, if the job starts from any.

        Returns notices of how the columns differ from those of a warm start's model.
        """
        job = self.job
        spec = job.input
        saves = [saved for saved in self._saved_models if saved.job.input.column]
        is_preset = job.model or not job.neuralnet.layer
        if is_preset and saves and saves[-1].job.model and not spec.HasField("bucket_numbers"):
            spec.bucket_numbers = saves[-1].job.input.bucket_numbers
        names = train[0][1].columns if train and train[0][1].format in GENERAL_FORMATS else ()
        labels = label_columns(spec) or label_names(spec, ColumnNames(names, "the data"))
        defaults.fill_reading(job, rows, len(names), len(labels))
        listed = bool(spec.column)
        columns.describe(
            spec,
            paddle.fields.data_desc(job),
            inspected=train,
            known=self._earlier.job.input.column if self._earlier else (),
            pipe_command=pipe_command_of(job),
            rescale=traits_of(job).by_batches,  # OWL-QN's penalties are defined against the values as they are written
        )
        for saved in saves:
            warm_start.adopt_columns(job, saved, self.notices, listed=listed, may_change=saved is self._earlier)
        if self._earlier:
            earlier.check_labels(job, self._earlier)
        changes = earlier.note_columns(job, self._earlier) if self._earlier and not listed else []
        defaults.preset_of(job).after_columns(spec)
        return changes

    def _build_net(self, rows: int) -> None:
        """Write a preset's layers into the job, unless it has a net of its own or a saved one that still fits."""
        job = self.job
        shaping = sorted(_SHAPING & self._options.keys())
        if job.neuralnet.layer and not job.model:
            if shaping:
                raise InputError(f"{flag_of(shaping[0])} shapes a preset, but the job file has its own neuralnet")
            return
        anew = shaping or not job.neuralnet.layer
        if anew or paddle.fields.slots_by_table(job):
            defaults.fill_preset(job, rows, self._sample.keys_per_row())
            schema = columns.schema(job.input)
            preset = defaults.net_of_preset(job)
            net = paddle.divide_preset(job, preset, self.notices, dim_chosen="dim" in self._options)
            if anew or not paddle.reads_alike(net, job.neuralnet, schema.slots):  # a saved net keeps its --set changes
                job.neuralnet.CopyFrom(net)
                if self._module:
                    saved_job = self._saved_models[-1].job if self._saved_models else None
                    self._module = own_module.describe_module(job, self._module, saved_job)
                self.notices += self._sample.fit_outputs()
                if self._earlier:
                    earlier.keep_layer_settings(job.neuralnet, self._earlier.job)
                for saved in self._saved_models:
                    warm_start.adopt_label_scale(job, saved)


def finish_job(job: JobProto, inputs: JobInputs, *, free_cpus: Sequence[int] | None, nodes: int) -> list[str]:
    """Fill in what depends on the machines, in place, and check the finished job. Returns any notices.

    Call it after `choose_devices`. `free_cpus` has an entry for each node with a free CPU, and is None for a local
    run. `nodes` is how many hold trainers. Raises InputError for a job that could not run.
    """
    notices = defaults.fill_trainers(job, inputs.rows, free_cpus)
    if job.default_trainers:
        job.trainers = max(job.trainers, job.min_trainers)
    notices += defaults.unused_nodes(job, inputs.rows, free_cpus or [], nodes)
    scaling.fit_to_cluster(job, inputs.rows, nodes)
    check_job(job, inputs)
    return notices
