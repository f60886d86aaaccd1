"""`--warm-start`: a job that takes over an earlier model's settings and weights, whatever columns it has today."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence

from google.protobuf.message import Message

from ....feeds.detection.file_format import GENERAL_FORMATS
from ....feeds.schema.columns import schema
from ....feeds.schema.coverage import FEATURES
from ....feeds.values.column_names import folded, key_name
from ....protos import net_pb2
from ....protos.errors import InputError
from ....protos.input_pb2 import Column
from ....protos.job_pb2 import JobProto
from ....protos.param_pb2 import ParamGenProto, kConstant
from ....workers.spec import EarlierModel, reads_records
from ...compat import paddle
from ...compiler.spec import model_of
from ...options import Options
from ...saves import saved_in
from .. import scaling
from ..mode_traits import stops_early, traits_of
from .columns import quoted
from .saved_models import SavedModel, saved_models

_SHAPE = ("model", "dim", "hidden", "bias")
_SETTINGS = (*_SHAPE, "name", "seed", "precision", "mode", "trainer", "updater", "sparse_table", "chosen")
_INPUT_SETTINGS = (
    *("label", "task", "regression", "unlabelled", "bucket_numbers", "sequence_length", "item"),
    *("header", "separator", "skip_bad_rows", "shuffle", "batch", "full_divisor", "dropped"),
)


def earlier_save(job: JobProto) -> SavedModel:
    """Find the model that the job names. Raises InputError if there is none that reads columns."""
    (saved,) = saved_models([saved_in(job.warm_start)])
    if not saved.job.input.column or reads_records(saved.job.neuralnet):
        raise InputError(
            f"--warm-start {saved.path} holds no model over columns; "
            "to take weights from it by their names, use --set checkpoint_path=DIR"
        )
    if job.checkpoint_path:
        raise InputError("--warm-start and checkpoint_path both name the first weights; keep one")
    return saved


def inherit_settings(job: JobProto, saved: JobProto, options: Options) -> None:
    """Give the job, in place, those of the saved job's settings that it does not have. Options are applied later."""
    saved = copy.deepcopy(saved)
    scaling.unfit(saved)
    del paddle.fields.file_list(saved)[:]
    _fill(job, saved, _SETTINGS if saved.model else (*_SETTINGS, "neuralnet"))
    _fill(job.input, saved.input, _INPUT_SETTINGS)
    if saved.input.format not in (*GENERAL_FORMATS, "criteo"):
        _fill(job.input, saved.input, ["format", "dense", "ignore"])
    if not (stops_early(saved) or "validation" in options):
        _fill(job.input, saved.input, ["passes"])


def check_shape(job: JobProto, saved: SavedModel) -> None:
    """Raise InputError if the options ask for a model that the saved weights do not fit."""
    changed = [name for name in _SHAPE if getattr(job, name) != getattr(saved.job, name)]
    changed += ["regression"] * (job.input.regression != saved.job.input.regression)
    changed += ["mode"] * (traits_of(job).by_batches != traits_of(saved.job).by_batches)
    if changed:
        raise InputError(
            f"a warm start keeps the {changed[0]} of {saved.path}; leave that option out, or train a new model"
        )


def check_labels(job: JobProto, saved: SavedModel) -> None:
    """Raise InputError if a described job has other labels than a saved model of several."""
    if schema(job.input).labels != schema(saved.job.input).labels:
        raise InputError(
            f"a warm start keeps the labels of {saved.path}, which are {saved.job.input.label}; "
            "leave --label and --task out, or train a new model"
        )


def note_columns(job: JobProto, saved: SavedModel) -> list[str]:
    """Carry over, in place, what is known of the columns that today's data lacks. Returns notices of changes."""
    spec = job.input
    old = saved.job.input
    present = {folded(column.name) for column in spec.column}
    if spec.format in GENERAL_FORMATS:  # so that they are still ignored on the day that they come back
        spec.column.extend(
            each for each in old.column if each.role == Column.ignored and folded(each.name) not in present
        )
    if folded(old.group) in present and not spec.group:
        spec.group = old.group
    before = _features(old.column)
    now = _features(spec.column)
    missing = [name for name in before if now.get(name) != before[name]]
    added = [name for name in now if now[name] != before.get(name)]
    spec.dropped[:] = sorted({*spec.dropped, *missing})
    if list(spec.item) == list(old.item):
        spec.item[:] = [name for name in spec.item if name in now]
    missing += [
        name for name in (old.weight, old.group) if name and folded(name) not in present and name not in missing
    ]
    notices = [f"Dropped from the model in {saved.path}: {quoted(missing)}."] if missing else []
    return notices + [f"New to the model, and learned from here on: {quoted(added)}."] * bool(added)


def keep_layer_settings(net: net_pb2.NetProto, saved: JobProto) -> None:
    """Give a preset's new layers, in place, what the saved ones of the same names had, apart from their columns."""
    made_anew = (net_pb2.kSquaredLoss, net_pb2.kModule)
    old = {layer.name: layer for layer in saved.neuralnet.layer if layer.type not in made_anew}
    for layer in net.layer:
        if layer.name in old and old[layer.name].type == layer.type:
            new = copy.deepcopy(layer)
            layer.CopyFrom(old[layer.name])
            layer.srclayers[:] = new.srclayers
            if new.retrievalloss_conf.item:
                layer.retrievalloss_conf.item[:] = new.retrievalloss_conf.item
            layer.ClearField("slot_input_conf")
            layer.ClearField("sparse_embedding_conf")
            _fill(layer, new, ["slot_input_conf", "sparse_embedding_conf"])


def fit_tables(job: JobProto) -> None:
    """Start new rows at zero, in place, so that they add nothing at first. The trained weights will tell them apart."""
    for table in job.sparse_table:
        table.init.CopyFrom(ParamGenProto(type=kConstant, value=0))
    if not stops_early(job):  # an average would be mostly of the earlier model's many steps
        for rule in (job.updater, *(table.updater for table in job.sparse_table)):
            rule.ClearField("average_window")


def earlier_model(job: JobProto, saved: SavedModel) -> EarlierModel:
    """Describe the saved model for the workers, which carry its weights over."""
    old = saved.job.input
    has_rows = {key_name(column) for column in old.column if column.role == Column.category}
    slots = set(schema(job.input).slots).difference(schema(old).slots)
    for column in job.input.column:
        if column.name in old.dropped or key_name(column) in has_rows:
            slots = {slot for slot in slots if slot != column.name and not slot.startswith(f"{column.name}:")}
    return EarlierModel(model_of(saved.job), frozenset(slots))


def _features(columns: Iterable[Column]) -> dict[str, int]:
    return {column.name: column.role for column in columns if column.role in FEATURES}


def _fill(target: Message, source: Message, names: Sequence[str]) -> None:
    """Copy those of the named fields that the target lacks."""
    wanted = set(names).difference(field.name for field, _ in target.ListFields())
    target.MergeFrom(
        type(source)(**{field.name: value for field, value in source.ListFields() if field.name in wanted})
    )
