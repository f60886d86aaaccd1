"""Seeing to it that every saved weight meets the column that it was trained on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ....feeds.schema.columns import schema
from ....feeds.values.scaling import bucket_slot
from ....protos import net_pb2
from ....protos.errors import InputError
from ....protos.input_pb2 import Column, InputProto
from ....protos.job_pb2 import JobProto
from .columns import matching_columns, quoted
from .param_inputs import ColumnRun, ParamUse, param_uses
from .saved_models import SavedModel

_CATEGORY = "category"
_NUMBER = "number"
_BUCKET = "bucket"
_IDS_ARE_KEYS = ("libsvm", "multislot", "slot")  # in the other formats, a key also depends on the column's name


class _Feature(NamedTuple):
    """A number or a slot. Two are equal if a weight means the same for both."""

    column: str
    kind: str
    reading: tuple[Any, ...]  # all else that decides what a value of the data becomes


_Features = Mapping[tuple[bool, str], _Feature]  # by whether it is a number, and by its name in the net


def align_net(job: JobProto, saves: Sequence[SavedModel], notices: list[str]) -> None:
    """Have the net's layers take their columns in the saved order, by listing them where need be.

    Raises InputError if a saved param would still meet other columns than it was trained on. Of two saves that have
    a param or a table, the later one counts.
    """
    if not any(saved.job.input.column for saved in saves):
        return
    features = _features(job.input, {})
    uses = param_uses(job.neuralnet, schema(job.input))
    suppliers = {param: number for number, saved in enumerate(saves) for param in saved.params}
    expected = []
    for number, saved in enumerate(saves):
        if not saved.job.input.column:
            continue
        names = {old.name: column.name for column, old in matching_columns(job.input, saved.job.input)}
        old_features = _features(saved.job.input, names)
        old_uses = param_uses(saved.job.neuralnet, schema(saved.job.input))
        for key, use in uses.items():
            if suppliers.get(use.param) == number and key in old_uses:
                old_runs = [_in_run(run, old_features) for run in old_uses[key].runs]
                _reorder(use, old_runs, features)
                expected.append((saved, key, [feature for run in old_runs for feature in run]))
        tables = {table.name for table in job.sparse_table}.difference(*(later.tables for later in saves[number + 1 :]))
        if tables & saved.tables:
            check_keys(job.input, saved)
            if changes := _changes(list(old_features.values()), list(features.values())):
                notices.append(f"The columns are not those of {saved.path}: {'; '.join(changes)}.")
    uses = param_uses(job.neuralnet, schema(job.input))
    for saved, key, old in expected:
        now = [feature for run in uses[key].runs for feature in _in_run(run, features)]
        if now != old:
            raise _mismatch(saved, uses[key].param, old, now)


def adopt_label_scale(job: JobProto, saved: SavedModel) -> None:
    """Give a regression preset the saved model's center and spread, which are the units of its weights."""
    if job.input.label.casefold() != saved.job.input.label.casefold() or job.bias != saved.job.bias:
        return
    has_own_loss = any(layer.type == net_pb2.kModuleLoss for layer in job.neuralnet.layer)
    old = {(layer.name, layer.type): layer for layer in saved.job.neuralnet.layer}
    for layer in job.neuralnet.layer:
        before = old.get((layer.name, layer.type))
        if before and layer.type == net_pb2.kSquaredLoss:
            layer.squaredloss_conf.CopyFrom(before.squaredloss_conf)
        elif before and layer.type == net_pb2.kTaskLoss:
            for task, earlier in zip(layer.taskloss_conf.task, before.taskloss_conf.task, strict=False):
                task.center = earlier.center
                task.spread = earlier.spread
        scales: list[Any] = [layer.squaredloss_conf, *layer.taskloss_conf.task]
        if has_own_loss and any((each.center, each.spread) != (0, 1) for each in scales):
            raise InputError(
                f"{saved.path} predicts its label in standard deviations, and a loss of your own sees it as it is "
                "written; leave loss out, or train a new model"
            )


def _features(spec: InputProto, names: Mapping[str, str]) -> _Features:
    """List a job's numbers and slots. `names` gives what the new job calls a saved job's columns."""
    features = {}
    for column in spec.column:
        name = names.get(column.name, column.name)
        if column.role == Column.category:
            salt = None if spec.format in _IDS_ARE_KEYS and not column.floats else column.name
            features[False, column.name] = _Feature(name, _CATEGORY, (salt,))
        elif column.role == Column.number:
            scale = (column.width, column.scaling, column.unit, column.center, column.spread)
            features[True, column.name] = _Feature(name, _NUMBER, scale)
            for index in range(column.width if spec.bucket_numbers else 0):
                slot = bucket_slot(column.name, index, column.width)
                features[False, slot] = _Feature(name, _BUCKET, (slot, column.scaling, *column.edge))
    return features


def _in_run(run: ColumnRun, features: _Features) -> list[_Feature]:
    return [features[run.of_numbers, name] for name in run.names if (run.of_numbers, name) in features]


def _reorder(use: ParamUse, old_runs: Sequence[list[_Feature]], features: _Features) -> None:
    """Give each run that has the saved features in another order the saved order."""
    filled = [run for run in use.runs if run.names]
    for run, old in zip(filled, filter(None, old_runs), strict=False):
        now = _in_run(run, features)
        if now != old and Counter(now) == Counter(old):
            names = dict(zip(now, run.names, strict=False))
            run.field[:] = [names[feature] for feature in old]


def check_keys(spec: InputProto, saved: SavedModel) -> None:
    """Raise InputError if the new format makes other keys of the same categories than the saved one did."""
    old_format = saved.job.input.format
    if (spec.format in _IDS_ARE_KEYS) == (old_format in _IDS_ARE_KEYS):
        return
    pairs = matching_columns(spec, saved.job.input)
    if names := [column.name for column, old in pairs if column.role == old.role == Column.category]:
        raise InputError(
            f"{saved.path} was trained on the {old_format} format, which makes other keys of {quoted(names)} than "
            f"{spec.format} does, so none of their rows would be found; give the data in the saved format"
        )


def _changes(old: Sequence[_Feature], now: Sequence[_Feature]) -> dict[str, str]:
    """Describe how the columns differ, apart from their order: each difference, with its remedy."""
    before = _by_column(old)
    after = _by_column(now)
    changes = {}
    if missing := [name for name in before if name not in after]:
        changes[f"it also has {quoted(missing)}"] = "give the data those columns, under their saved names"
    if added := [name for name in after if name not in before]:
        changes[f"it does not have {quoted(added)}"] = "leave new columns out with --ignore"
    grouped: dict[tuple[str, str], list[str]] = {}
    for name in before:
        if name in after and before[name] != after[name]:
            grouped.setdefault(next(_differences(before[name], after[name])), []).append(name)
    for (change, remedy), names in grouped.items():
        changes[change.format(quoted(names))] = remedy
    return changes


def _by_column(features: Sequence[_Feature]) -> dict[str, set[_Feature]]:
    columns: dict[str, set[_Feature]] = {}
    for feature in features:
        columns.setdefault(feature.column, set()).add(feature)
    return columns


def _differences(old: set[_Feature], now: set[_Feature]) -> Iterator[tuple[str, str]]:
    """Yield the ways in which a column has changed, the most basic first, each with a gap for its name and a remedy."""
    old_kinds = {feature.kind for feature in old}
    kinds = {feature.kind for feature in now}
    if _CATEGORY in old_kinds - kinds:
        yield "it reads {} as categories, not numbers", "name them in --category"
    if _CATEGORY in kinds - old_kinds:
        yield "it reads {} as numbers, not categories", "name them in --dense"
    if _BUCKET in old_kinds - kinds:
        yield "it has buckets of {}", "add --set input.bucket_numbers=true"
    if _BUCKET in kinds - old_kinds:
        yield "it has no buckets of {}", "add --set input.bucket_numbers=false"
    yield (
        "it reads {} with another width, scale, spelling or format",
        "give the data in the saved form, and start only from models that read it alike",
    )


def _mismatch(saved: SavedModel, param: str, old: Sequence[_Feature], now: Sequence[_Feature]) -> InputError:
    changes = _changes(old, now)
    if not changes:
        order = quoted([*dict.fromkeys(feature.column for feature in old)])
        changes = {f"it reads {order}, in that order": "have the layers read them so, in every saved model"}
    return InputError(
        f"param {param!r} in {saved.path} was trained on other columns: {'; '.join(changes)}. "
        f"To start from it, {' and '.join(changes.values())}. "
        "Otherwise use --warm-start, which matches columns by name"
    )
