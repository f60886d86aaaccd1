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
from ..formats.arrow import joined_tables, unreadable
from ..formats.csv import divide
from ..splitting.splits import Split
from ..values import arrow_convert
from ..values.column_names import Names, chosen_roles
from ..values.scaling import Numbers, bucket_edges, fit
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
_DRESSED_NUMBER = rf"^\s*[-+(\x{{2212}}]?[$€£¥]?\s?-?({_GROUPED}|\d+([.,]\d+)?)[\s\x{{a0}}]?[-%$€£)]?\s*$"


def table_columns(spec: InputProto, layout: FileFormat, sample: Iterable[Split]) -> list[Column]:
    names = Names(layout.names, layout.path)
    roles = chosen_roles(spec, names)
    label = names.index(spec.label) if spec.label else None if spec.unlabelled else names.usual_label()
    if not spec.unlabelled if label is None else roles.setdefault(label, Column.label) != Column.label:
        raise InputError(f"{layout.path}: name the label's column with --label; the header has {names}")
    for index, name in enumerate(layout.names):
        if _INDEX_NAME.fullmatch(name):
            roles.setdefault(index, Column.ignored)
    if spec.group:
        roles.setdefault(names.index(spec.group), Column.category)
    multi_valued = {names.index(name) for name in spec.multi_valued}
    used = [index for index in range(len(layout.names)) if roles.get(index) != Column.ignored]
    values = _gathered(_tables(sample, spec.multi_valued), {index: layout.names[index] for index in used})
    columns = [Column(name=name, role=roles.get(index, Column.ignored)) for index, name in enumerate(layout.names)]
    labels = np.full(max(map(len, values.values()), default=0), np.nan)
    if label is not None:
        if (
            arrow_convert.is_list(values[label].type)
            or (read := arrow_convert.labels(values[label], spec.regression)) is None
        ):
            raise unreadable(layout, layout.names[label], values[label].type)
        labels = read
        if len(labels) >= 100 and len(np.unique(labels[~np.isnan(labels)])) == 1:
            columns[label].warning.append(_ONE_LABEL)
    for index in used:
        column = columns[index]
        if index in multi_valued:
            column.separator = _asked_separator(values[index])
        elif column.role not in (Column.label, Column.weight):
            _settle(column, index in roles, values[index], labels, layout)
            column.warning.extend(_warnings(column, values[index], labels, spec.regression))
    return [column for column in columns if column.name]


def _gathered(tables: Iterable[tuple[FileFormat, pa.Table]], wanted: dict[int, str]) -> dict[int, pa.Array]:
    """Each wanted column as text or lists of text, so that its role does not depend on how it is stored."""
    parts = defaultdict(list)
    for layout, table in tables:
        names = Names(table.column_names, layout.path)
        for index, name in wanted.items():
            given = table.column(names.index(name)).combine_chunks()
            try:
                parts[index].append(
                    _as_lists(given) if arrow_convert.is_list(given.type) else arrow_convert.as_text(given)
                )
            except pa.ArrowException:
                raise unreadable(layout, name, given.type) from None
    for index, name in wanted.items():
        if len({part.type for part in parts[index]}) > 1:
            raise InputError(f"column {name!r} holds lists in some training files and single values in others")
    return {index: pa.concat_arrays(parts[index] or [pa.array([], pa.string())]) for index in wanted}


def _tables(sample: Iterable[Split], lists: Iterable[str]) -> Iterator[tuple[FileFormat, pa.Table]]:
    for split in sample:
        for _, alike in groupby(split.pieces, lambda piece: piece.layout.dialect):
            pieces = list(alike)
            if (layout := pieces[0].layout).format != "csv":
                yield from ((layout, table) for _, table in joined_tables(pieces))
                continue
            text = padded(b"\n".join((piece.data or b"").rstrip(b"\n") for piece in pieces))
            with suppress(BadText):  # the reader will name its line
                yield layout, divide(text, layout, lists).table


def _as_lists(given: pa.Array) -> pa.Array:
    return given.cast(pa.list_(pa.string()))


def _settle(column: Column, chosen: bool, given: pa.Array, labels: Numbers, layout: FileFormat) -> None:
    if not (arrow_convert.is_list(given.type) or (chosen and column.role == Column.category)):
        filled = given.filter(pc.not_equal(given, ""))
        given = arrow_convert.divided(given, ",") if pc.all(arrow_convert.printed_lists(filled)).as_py() else given
    if arrow_convert.is_list(given.type):
        column.separator = ","  # for the same lists in a CSV file
        items, counts = arrow_convert.flattened(given)
        values = arrow_convert.numbers(items)
        widths = np.unique(counts[counts > 0])
        vector = len(widths) == 1 and np.isfinite(values).any() and bool((np.nan_to_num(values, posinf=0) % 1).any())
        column.role = column.role if chosen else Column.number if vector else Column.category
        if column.role == Column.number:
            column.width = int(np.median(counts[counts > 0])) if len(widths) else 1
            if column.width > limits.COLUMNS:
                raise InputError(
                    f"column {column.name!r} has {column.width:,} numbers, and the limit is {limits.COLUMNS:,}"
                )
    else:
        values = arrow_convert.numbers(given)
        if not chosen:
            column.role = Column.number if _is_number(column.name, given, values, labels, layout) else Column.category
        if column.role == Column.category and not chosen and (separator := _item_separator(given)):
            column.separator = separator
    if column.role == Column.number:
        fit(column, values)


def _is_number(name: str, given: pa.Array, values: Numbers, labels: Numbers, layout: FileFormat) -> bool:
    finite = np.isfinite(values)
    numbers = values[finite]
    words = pc.unique(given.filter(np.isinf(values)))
    distinct, counts = np.unique(numbers, return_counts=True)
    if _ID_NAME.search(name):
        return False
    if (
        len(words)
        and len(words) + len(distinct) > _FEW
        and pc.all(pc.match_substring_regex(words, _DRESSED_NUMBER)).as_py()
    ):
        example = max((word for word in words[:100].to_pylist() if not word.isdecimal()), key=len, default=None)
        if example:
            raise InputError(
                f"{layout.path}: column {name!r} has numbers written like {quoted(example)}; save them without units "
                "and thousands separators, or list the column in input.category"
            )
        return False
    # A few words among numbers are mistakes, which the reader will name.
    if len(words) > max(min(3, len(distinct) - 1), len(distinct) // 100) or not len(numbers):
        return False
    if (distinct % 1).any():
        return True
    if (
        len(distinct) <= _FEW
        or np.median(abs(distinct)) > 2**53
        or pc.any(pc.match_substring_regex(given, r"^0\d")).as_py()
    ):
        return False
    recurs = len(numbers) >= 3 * len(distinct)
    return not (_is_spiky(counts) or (recurs and _identity_matters(numbers, labels[finite])))


def _is_spiky(counts: np.ndarray) -> bool:
    """A quantity's neighbouring values are about equally common, apart from one peak. Those of ids are not."""
    counts = np.delete(counts, counts.argmax())  # often a stand-in for "none"
    steps = abs(np.diff(counts)) - 3 * np.sqrt(counts[1:] + counts[:-1])
    return bool(np.maximum(steps, 0).sum() - 2 * counts.max() > 0.05 * counts.sum())


def _identity_matters(numbers: Numbers, labels: Numbers) -> bool:
    """Whether rows of one value agree on the label far more than those of one bucket do."""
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


def _item_separator(given: pa.Array) -> str:
    """What divides cells such as `Comedy|Drama`, whose parts recur in other combinations."""
    whole = pc.unique(given)
    for separator in "|;, ":
        if pc.any(pc.match_substring(whole, separator)).as_py():
            items, counts = arrow_convert.flattened(arrow_convert.divided(whole, separator))
            varied = separator == "|" or len(np.unique(counts)) > 2
            if varied and (counts > 1).mean() > 0.2 and len(pc.unique(items)) < max(len(whole), len(items) / 3):
                return separator
    return ""


def _asked_separator(given: pa.Array) -> str:
    if arrow_convert.is_list(given.type):
        return ","
    return next((each for each in "|;, " if pc.any(pc.match_substring(given, each)).as_py()), "|")


def _warnings(column: Column, given: pa.Array, labels: Numbers, regression: bool) -> Iterator[str]:
    known = ~np.isnan(labels)
    if arrow_convert.is_list(given.type) or known.sum() < 100:
        return
    given = given.filter(known)
    labels = labels[known]
    codes = given.dictionary_encode().indices.to_numpy()
    values = codes.max() + 1
    if column.role == Column.category and not column.separator and values == len(labels):
        yield "differs in every row, so a model can only memorise it; you may want to ignore it"
    if len(labels) - np.unique(labels, return_counts=True)[1].max() < 20:
        return
    one_label = np.empty(values)
    one_label[codes] = labels
    leaks = 10 * values <= len(labels) and (one_label[codes] == labels).all()
    if column.role == Column.number:
        numbers = arrow_convert.numbers(given)
        if np.isfinite(numbers).all():
            steps = np.diff(labels[np.argsort(numbers, kind="stable")])
            tied = np.diff(np.sort(numbers)) == 0
            leaks |= not steps[tied].any() and ((steps >= 0).all() or (steps <= 0).all())
        else:  # a value that is there only for one class, such as the time of the click
            leaks |= not regression and len(np.unique(np.isnan(numbers) == labels)) == 1
    if leaks:
        yield "gives the label away; ignore it unless it is known when you predict"
