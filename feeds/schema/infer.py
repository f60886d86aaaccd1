"""Finding out from a sample of a table which columns are categories and which are numbers."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from .. import limits
from ..bad_rows import BadText, quoted
from ..detection.file_format import FileFormat
from ..formats.arrow import unreadable
from ..formats.csv import split_cells
from ..splitting.arrow_blocks import joined_tables
from ..splitting.splits import Split
from ..values import arrow_convert
from ..values.column_names import ColumnNames, chosen_roles
from ..values.scaling import Numbers, bucket_edges, fit_scaling
from ..values.tokens import padded

_FEW = 10  # integers with no more values than this lose nothing as categories
_ONE_LABEL = (
    "has a single value in every sampled row; if a large gzip or Parquet file is sorted by it, shuffle the file first"
)
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(\w?id|ids|code|key|zip|sku|hash)$|^id[\W_]|^(user|item|movie|ad|product)(id)?$)|[a-z]I[dD]$"
)
_INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_GROUPED = r"\d{1,3}([,' \x{a0}\x{202f}]\d{3})+([.,]\d+)?|\d{1,3}(\.\d{3})+,\d+"
_FORMATTED_NUMBER = rf"^\s*[-+(\x{{2212}}]?[$€£¥]?\s?-?({_GROUPED}|\d+([.,]\d+)?)[\s\x{{a0}}]?[-%$€£)]?\s*$"


def table_columns(spec: InputProto, file_format: FileFormat, sample: Iterable[Split]) -> list[Column]:
    """Return a table's named columns, each with its role, scaling and warnings. The user's choices come first."""
    names = ColumnNames(file_format.names, file_format.path)
    roles = chosen_roles(spec, names)
    label = names.index(spec.label) if spec.label else None
    if label is None and not spec.unlabelled:
        label = names.usual_label()
        if label is None or roles.setdefault(label, Column.label) != Column.label:
            raise InputError(f"{file_format.path}: name the label's column with --label; the header has {names}")
    for index, name in enumerate(file_format.names):
        if _INDEX_NAME.fullmatch(name):
            roles.setdefault(index, Column.ignored)
    if spec.group:
        roles.setdefault(names.index(spec.group), Column.category)
    multi_valued = {names.index(name) for name in (*spec.multi_valued, *spec.sequence)}
    used = {index: name for index, name in enumerate(file_format.names) if roles.get(index) != Column.ignored}
    values = _sampled_columns(_sampled_tables(sample, [*spec.multi_valued, *spec.sequence]), used)
    columns = [Column(name=name, role=roles.get(index, Column.ignored)) for index, name in enumerate(file_format.names)]
    labels = np.full(max(map(len, values.values()), default=0), np.nan)
    if label is not None:
        if arrow_convert.is_list(values[label].type):
            raise unreadable(file_format.path, file_format.names[label], values[label].type)
        labels = arrow_convert.labels(values[label], spec.regression)
        if len(labels) >= 100 and len(np.unique(labels[~np.isnan(labels)])) == 1:
            columns[label].warning.append(_ONE_LABEL)
    for index in used:
        column = columns[index]
        if index in multi_valued:
            column.separator = _asked_separator(values[index])
        elif column.role not in (Column.label, Column.weight):
            _infer_column(column, index in roles, values[index], labels, file_format.path)
            column.warning.extend(_warnings(column, values[index], labels, spec.regression))
    return [column for column in columns if column.name]


def _sampled_columns(tables: Iterable[tuple[FileFormat, pa.Table]], wanted: dict[int, str]) -> dict[int, pa.Array]:
    """Return each wanted column as text or lists of text, so that its role does not depend on how it is stored."""
    chunks = defaultdict(list)
    for file_format, table in tables:
        names = ColumnNames(table.column_names, file_format.path)
        for index, name in wanted.items():
            cells = table.column(names.index(name)).combine_chunks()
            try:
                is_list = arrow_convert.is_list(cells.type)
                chunks[index].append(cells.cast(pa.list_(pa.string())) if is_list else arrow_convert.as_text(cells))
            except pa.ArrowException:
                raise unreadable(file_format.path, name, cells.type) from None
    for index, name in wanted.items():
        if len({chunk.type for chunk in chunks[index]}) > 1:
            raise InputError(f"column {name!r} holds lists in some training files and single values in others")
    return {index: pa.concat_arrays(chunks[index] or [pa.array([], pa.string())]) for index in wanted}


def _sampled_tables(sample: Iterable[Split], lists: Iterable[str]) -> Iterator[tuple[FileFormat, pa.Table]]:
    for split in sample:
        for _, alike in groupby(split.blocks, lambda block: block.file_format.dialect):
            blocks = list(alike)
            file_format = blocks[0].file_format
            if file_format.format != "csv":
                yield from ((file_format, table) for _, table in joined_tables(blocks))
                continue
            text = padded(b"\n".join((block.data or b"").rstrip(b"\n") for block in blocks))
            with suppress(BadText):  # the reader will name its line
                yield file_format, split_cells(text, file_format, lists).table


def _infer_column(column: Column, chosen: bool, cells: pa.Array, labels: Numbers, path: str) -> None:
    """Set a column's separator, width and scaling in place, and its role unless the user has `chosen` that."""
    if not (arrow_convert.is_list(cells.type) or (chosen and column.role == Column.category)):
        filled = cells.filter(pc.not_equal(cells, ""))
        if pc.all(arrow_convert.printed_lists(filled)).as_py():
            cells = arrow_convert.split_items(cells, ",")
    if arrow_convert.is_list(cells.type):
        column.separator = ","  # for the same lists in a CSV file
        items, counts = arrow_convert.flattened(cells)
        values = arrow_convert.numbers(items)
        widths = np.unique(counts[counts > 0])
        vector = len(widths) == 1 and np.isfinite(values).any() and bool((np.nan_to_num(values, posinf=0) % 1).any())
        if not chosen:
            column.role = Column.number if vector else Column.category
        if column.role == Column.number:
            column.width = int(np.median(counts[counts > 0])) if len(widths) else 1
            if column.width > limits.COLUMNS:
                raise InputError(
                    f"column {column.name!r} has {column.width:,} numbers, and the limit is {limits.COLUMNS:,}"
                )
    else:
        values = arrow_convert.numbers(cells)
        if not chosen:
            column.role = Column.number if _is_number(column.name, cells, values, labels, path) else Column.category
        if column.role == Column.category and not chosen and (separator := _item_separator(cells)):
            column.separator = separator
    if column.role == Column.number:
        fit_scaling(column, values)


def _is_number(name: str, cells: pa.Array, values: Numbers, labels: Numbers, path: str) -> bool:
    """Return whether a column holds quantities rather than ids. Raises InputError for numbers such as $4.50."""
    finite = np.isfinite(values)
    numbers = values[finite]
    words = pc.unique(cells.filter(np.isinf(values)))
    distinct, counts = np.unique(numbers, return_counts=True)
    if _ID_NAME.search(name):
        return False
    if (
        len(words)
        and len(words) + len(distinct) > _FEW
        and pc.all(pc.match_substring_regex(words, _FORMATTED_NUMBER)).as_py()
    ):
        example = max((word for word in words[:100].to_pylist() if not word.isdecimal()), key=len, default=None)
        if example:
            raise InputError(
                f"{path}: column {name!r} has numbers written like {quoted(example)}; "
                "save them without units and thousands separators, or list the column in input.category"
            )
        return False
    # A few words among numbers are mistakes, which the reader will name.
    if len(words) > max(min(3, len(distinct) - 1), len(distinct) // 100) or not len(numbers):
        return False
    if (distinct % 1).any():
        return True
    if len(distinct) <= _FEW or np.median(abs(distinct)) > 2**53:
        return False
    if pc.any(pc.match_substring_regex(cells, r"^0\d")).as_py():  # leading zeros
        return False
    recurs = len(numbers) >= 3 * len(distinct)
    return not (_is_spiky(counts) or (recurs and _identity_matters(numbers, labels[finite])))


def _is_spiky(counts: np.ndarray) -> bool:
    """Return whether neighbouring values differ sharply in how common they are, as ids do.

    A quantity's neighbouring values are about equally common, apart from one peak.
    """
    counts = np.delete(counts, counts.argmax())  # often a stand-in for "none"
    steps = abs(np.diff(counts)) - 3 * np.sqrt(counts[1:] + counts[:-1])
    return bool(np.maximum(steps, 0).sum() - 2 * counts.max() > 0.05 * counts.sum())


def _identity_matters(numbers: Numbers, labels: Numbers) -> bool:
    """Return whether rows of one value agree on the label far more than those of one bucket do."""
    numbers = numbers[~np.isnan(labels)]
    labels = labels[~np.isnan(labels)]
    bucket = np.searchsorted(bucket_edges(numbers), numbers, side="right")
    errors = labels - (np.bincount(bucket, labels) / np.maximum(np.bincount(bucket), 1))[bucket]
    value = np.unique(numbers, return_inverse=True)[1]
    sums, squares, fourths = (np.bincount(value, errors**power) for power in (1, 2, 4))
    # Each pair of rows with the same value adds the product of their errors; values count alike, however common.
    weights = 1 / np.bincount(value)
    agreement = weights @ (sums**2 - squares)
    variance = 2 * weights**2 @ (squares**2 - fourths)
    return bool(agreement > 5 * np.sqrt(np.maximum(variance, 0)) > 0)


def _item_separator(cells: pa.Array) -> str:
    """Return what divides cells such as `Comedy|Drama`, whose parts recur in other combinations, or ""."""
    whole = pc.unique(cells)
    for separator in "|;, ":
        if pc.any(pc.match_substring(whole, separator)).as_py():
            items, counts = arrow_convert.flattened(arrow_convert.split_items(whole, separator))
            varied = separator == "|" or len(np.unique(counts)) > 2
            if varied and (counts > 1).mean() > 0.2 and len(pc.unique(items)) < max(len(whole), len(items) / 3):
                return separator
    return ""


def _asked_separator(cells: pa.Array) -> str:
    """Return the separator of a column that the user says is multi-valued."""
    if arrow_convert.is_list(cells.type):
        return ","
    return next((each for each in "|;, " if pc.any(pc.match_substring(cells, each)).as_py()), "|")


def _warnings(column: Column, cells: pa.Array, labels: Numbers, regression: bool) -> Iterator[str]:
    """Yield a warning if a column differs in every row, and one if it gives the label away."""
    known = ~np.isnan(labels)
    if arrow_convert.is_list(cells.type) or known.sum() < 100:
        return
    cells = cells.filter(known)
    labels = labels[known]
    codes = cells.dictionary_encode().indices.to_numpy()
    values = codes.max() + 1
    if column.role == Column.category and not column.separator and values == len(labels):
        yield "differs in every row, so a model can only memorise it; you may want to ignore it"
    if len(labels) - np.unique(labels, return_counts=True)[1].max() < 20:
        return
    one_label = np.empty(values)
    one_label[codes] = labels
    leaks = 10 * values <= len(labels) and (one_label[codes] == labels).all()
    if column.role == Column.number:
        numbers = arrow_convert.numbers(cells)
        if np.isfinite(numbers).all():
            steps = np.diff(labels[np.argsort(numbers, kind="stable")])
            tied = np.diff(np.sort(numbers)) == 0
            leaks |= not steps[tied].any() and ((steps >= 0).all() or (steps <= 0).all())
        else:  # a value that is there only for one class, such as the time of the click
            leaks |= not regression and len(np.unique(np.isnan(numbers) == labels)) == 1
    if leaks:
        yield "gives the label away; ignore it unless it is known when you predict"
