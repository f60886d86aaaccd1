"""Giving each column of a table its role, from the user's choices and a sample."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ..detection.file_format import FileFormat
from ..formats.arrow import unreadable
from ..splitting.splits import Split
from ..values import arrow_convert
from ..values.column_names import ColumnNames, chosen_roles
from ..values.scaling import Numbers, fit_scaling
from . import suspects
from .list_columns import fit_list, separator_of, vector_separator
from .quantities import fit_if_quantity
from .sample import SampledColumn, categoricals, sampled_columns
from .time_columns import fit_if_seconds, fit_if_time

_INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


def table_columns(spec: InputProto, file_format: FileFormat, splits: Iterable[Split]) -> list[Column]:
    """Return a table's named columns, each with its role, scaling and warnings. The user's choices come first."""
    path = file_format.path
    names = ColumnNames(file_format.names, path)
    roles = _settled_roles(spec, file_format, names)
    columns = [Column(name=name, role=roles.get(index, Column.ignored)) for index, name in enumerate(file_format.names)]
    used = {index: name for index, name in enumerate(file_format.names) if roles.get(index) != Column.ignored}
    samples = sampled_columns(splits, used)
    labels = np.full(max((len(sample.cells) for sample in samples.values()), default=0), np.nan)
    for index in used:
        if columns[index].role == Column.label:
            labels = _labels(columns[index], samples[index], spec, path)
    asked_lists = {names.index(name) for name in (*spec.multi_valued, *spec.sequence)}
    single = {names.index(name) for name in (*spec.category, spec.group) if name}
    categorical = categoricals(file_format)
    for index, sample in samples.items():
        column = columns[index]
        if column.role in (Column.label, Column.weight):
            continue
        if column.role == Column.number:
            _fit_number(column, sample)
        elif column.role == Column.category:
            may_be_list = index in asked_lists or index not in single or sample.is_list
            if may_be_list and (separator := separator_of(sample, asked=index in asked_lists)):
                column.separator = separator
                fit_list(column, sample, chosen=True)
        else:
            _infer_role(column, sample, labels, path, categorical=column.name in categorical)
        if column.role == Column.category:
            column.key_rule = Column.by_value
        column.warning.extend(suspects.value_warnings(column, sample, file_format.separator))
        column.warning.extend(suspects.leak_warnings(column, sample, labels, spec.regression))
    return [column for column in columns if column.name]


def _settled_roles(spec: InputProto, file_format: FileFormat, names: ColumnNames) -> dict[int, Column.Role]:
    """Return the roles that need no sample, by position: those that the user chose, the label's and an index's."""
    roles = chosen_roles(spec, names)
    if not (spec.label or spec.unlabelled):
        label = names.usual_label()
        if label is None or roles.setdefault(label, Column.label) != Column.label:
            raise InputError(f"{file_format.path}: name the label's column with --label; the header has {names}")
    for index, name in enumerate(file_format.names):
        if _INDEX_NAME.fullmatch(name):
            roles.setdefault(index, Column.ignored)
    if spec.group:
        roles.setdefault(names.index(spec.group), Column.category)
    return roles


def _labels(column: Column, sample: SampledColumn, spec: InputProto, path: str) -> Numbers:
    """Return the sampled labels, with NaN for a bad one, and add the column's warnings."""
    if sample.is_list:
        raise unreadable(path, column.name, sample.cells.type)
    labels = arrow_convert.labels(sample.cells, spec.regression)
    if not spec.skip_bad_rows and np.isfinite(sample.numbers[np.isnan(labels)]).any():
        return np.full(len(labels), np.nan)  # ratings, say, for which the reader will advise regression
    column.warning.extend(suspects.label_warnings(sample, labels, spec.regression))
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
