"""Giving each column of a table its role, from the user's choices and a sample."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ..detection.file_format import FileFormat
from ..formats.arrow import unreadable
from ..splitting.splits import Split
from ..values import arrow_convert
from ..values.column_names import ColumnNames, chosen_roles, is_unnamed
from ..values.labels import is_regression
from ..values.scaling import Numbers, fit_scaling
from . import coverage, suspects
from .list_columns import fit_list, separator_of, vector_separator
from .quantities import fit_if_quantity
from .sample import SampledColumn, categoricals, matching_share, sampled_columns, sampled_rows
from .tasks import apply_tasks
from .time_columns import fit_if_seconds, fit_if_time


def table_columns(
    spec: InputProto, formats: Sequence[FileFormat], splits: Iterable[Split], known: Sequence[Column] = ()
) -> list[Column]:
    """Return the tables' named columns, each with its role, scaling and warnings. The user's choices come first."""
    file_format = formats[0]
    path = file_format.path
    runs = sampled_rows(splits)
    sampled_names = [run.table.column_names for run in runs]
    every_name = coverage.all_names([*(each.columns for each in formats), *sampled_names])
    names = ColumnNames(every_name, path)
    roles = _settled_roles(spec, path, names)
    earlier = _still_read(known, spec, names, roles)
    roles |= {index: column.role for index, column in earlier.items()}
    needless = coverage.needless_names(formats)
    unused = {i for i, name in enumerate(every_name) if (is_unnamed(name) or name in needless) and i not in roles}
    roles |= dict.fromkeys(unused, Column.ignored)
    columns = [Column(name=name, role=roles.get(index, Column.ignored)) for index, name in enumerate(every_name)]
    for index in unused:
        columns[index].provisional = True
    used = {index: name for index, name in enumerate(every_name) if roles.get(index) != Column.ignored}
    samples = sampled_columns(runs, used)
    apply_tasks(spec, columns, names)
    targets = sorted((i for i in used if columns[i].role == Column.label), key=lambda i: columns[i].label_number)
    labels = {index: _labels(columns[index], samples[index], spec, path) for index in targets}
    rows = max((len(sample.cells) for sample in samples.values()), default=0)
    first_labels = labels[targets[0]] if targets else np.full(rows, np.nan)
    asked_lists = {names.index(name) for name in (*spec.multi_valued, *spec.sequence)}
    single = {names.index(name) for name in (*spec.category, spec.group) if name}
    categorical = categoricals(file_format)
    for index, sample in samples.items():
        column = columns[index]
        if index in earlier:
            _read_as_before(column, earlier[index], sample)
        if index in earlier or column.role in (Column.label, Column.weight):
            continue
        if column.role == Column.number:
            _fit_number(column, sample)
        elif column.role == Column.category:
            may_be_list = index in asked_lists or index not in single or sample.is_list
            if may_be_list and (separator := separator_of(sample, asked=index in asked_lists)):
                column.separator = separator
                fit_list(column, sample, chosen=True)
        else:
            _infer_role(column, sample, first_labels, path, categorical=column.name in categorical)
            if not sample.is_list and len(sample.distinct) <= 1:
                column.provisional = True
        if column.role == Column.category:
            column.key_rule = Column.by_value
        column.warning.extend(suspects.value_warnings(column, sample, file_format.separator))
        for target, values in labels.items():
            leaks = suspects.leak_warnings(column, sample, values, is_regression(spec, columns[target]))
            column.warning.extend(
                f"{leak} (the label {columns[target].name!r})" if targets[1:] else leak for leak in leaks
            )
    coverage.mark_absent(columns, formats, sampled_names)
    return [column for column in columns if column.name]


def _settled_roles(spec: InputProto, path: str, names: ColumnNames) -> dict[int, Column.Role]:
    """Return the roles that need no sample, by position: those that the user chose, and the label's."""
    roles = chosen_roles(spec, names)
    if not (spec.label or spec.unlabelled):
        label = names.usual_label()
        if label is None or roles.setdefault(label, Column.label) != Column.label:
            raise InputError(f"{path}: name the label's column with --label; the header has {names}")
    if spec.group:
        roles.setdefault(names.index(spec.group), Column.category)
    return roles


def _still_read(
    known: Sequence[Column], spec: InputProto, names: ColumnNames, roles: dict[int, Column.Role]
) -> dict[int, Column]:
    """Return, by position, the known columns that are here and that the user has given no other role."""
    lists = {names.index(name) for name in (*spec.multi_valued, *spec.sequence)}
    kept = {}
    for column in known:
        if column.name not in names or column.provisional:
            continue
        index = names.index(column.name)
        if column.role == Column.label and index not in roles:  # as a feature, it would not be there to predict with
            kept[index] = Column(role=Column.ignored)
        elif (
            column.role != Column.label
            and roles.get(index, column.role) == column.role
            and (column.separator or index not in lists)
        ):
            kept[index] = column
    return kept


def _read_as_before(column: Column, earlier: Column, sample: SampledColumn) -> None:
    """Make a column, in place, what it was in an earlier model. Only lists may be written with another separator."""
    column.CopyFrom(earlier)
    column.ClearField("warning")
    if column.separator and not sample.is_list and not matching_share(sample.distinct, re.escape(column.separator)):
        column.separator = separator_of(sample, asked=False) or column.separator


def _labels(column: Column, sample: SampledColumn, spec: InputProto, path: str) -> Numbers:
    """Return the sampled labels, with NaN for a bad one, and add the column's warnings."""
    if sample.is_list:
        raise unreadable(path, column.name, sample.cells.type)
    regression = is_regression(spec, column)
    labels = arrow_convert.labels(sample.cells, regression)
    if not spec.skip_bad_rows and np.isfinite(sample.numbers[np.isnan(labels)]).any():
        return np.full(len(labels), np.nan)  # ratings, say, for which the reader will advise regression
    column.warning.extend(suspects.label_warnings(sample, labels, regression))
    return labels


def _fit_number(column: Column, sample: SampledColumn) -> None:
    """Set how a column that the user calls a number is read, in place: as seconds, a vector or one number."""
    if not sample.is_list and fit_if_seconds(column, sample):
        return
    if separator := vector_separator(sample):
        column.separator = separator
        fit_list(column, sample, chosen=True)
    else:
        fit_scaling(column, sample.numbers)


def _infer_role(column: Column, sample: SampledColumn, labels: Numbers, path: str, *, categorical: bool) -> None:
    """Give a column of which the user has said nothing its role, in place, and all that reading it needs."""
    if not sample.is_list and fit_if_time(column, sample, categorical=categorical):
        return
    if separator := separator_of(sample, asked=False):
        column.separator = separator
        fit_list(column, sample, chosen=False)
    elif categorical or not fit_if_quantity(column, sample, labels, path):
        column.role = Column.category
