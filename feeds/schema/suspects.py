"""Warnings about the columns of a sample. Each completes a sentence that begins with the column's name."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...protos.input_pb2 import Column
from ..bad_rows import quoted
from ..values import arrow_convert
from ..values.scaling import Numbers
from .list_columns import has_fractions, sampled_items
from .sample import FEW, SampledColumn, matching_share
from .slots import MERGED_CLASSES

_FEWEST_ROWS = 100
_NEARLY_ALL = 0.95
_CHANCE = 1e-9  # below this, a run of equal labels is no accident
_PRINTED_FLOAT = r"^-?(\d(\.\d+)?[eE]\+(1[1-9]|[2-9]\d)|\d{17,}\.0+)$"  # spreadsheets round from 12 digits
_OTHER_TIME = r"\d[-/. ]\w+[-/. ,]+\d.*\d:\d\d|\d:\d\d.*\d{4}"
_UNLESS_KNOWN = "ignore it unless it is known when you predict"


def label_warnings(sample: SampledColumn, labels: Numbers, regression: bool) -> Iterator[str]:
    """Yield a warning if a label has both -1 and 0, or only one value."""
    if not regression and (sample.numbers == -1).any() and (sample.numbers == 0).any():
        yield MERGED_CLASSES
    elif len(labels) >= _FEWEST_ROWS and len(np.unique(labels[~np.isnan(labels)])) == 1:
        yield (
            "has a single value in every sampled row; if a large gzip or Parquet file is sorted by it, "
            "shuffle the file first"
        )


def value_warnings(column: Column, sample: SampledColumn, separator: str) -> Iterator[str]:
    """Yield a warning for each sign that a column's values are misread. `separator` is that of its file."""
    if column.role == Column.category:
        values = sampled_items(column, sample)[0] if column.separator else sample.cells
        distinct = pc.unique(values)
        if sample.has_rounded_floats or matching_share(distinct, _PRINTED_FLOAT):
            yield (
                "holds ids as floats that are too large to be exact, so different ids may have become one; "
                "keep them as integers or text from where they are first read"
            )
        if not column.weight_mark:
            yield from _own_keys(column, values.filter(pc.not_equal(values, "")), distinct)
    elif column.role == Column.number and not column.separator and _could_be_pairs(sample.distinct, separator):
        example = sample.distinct.filter(pc.match_substring(sample.distinct, ","))[0]
        yield f"is read as numbers with decimal commas; if {quoted(example)} is a list, name it in --multi-valued"


def _own_keys(column: Column, values: pa.Array, distinct: pa.Array) -> Iterator[str]:
    """Yield a warning if a category's values would seldom come again."""
    if len(values) < _FEWEST_ROWS:
        return
    if column.separator and len(distinct) > 5 * FEW and has_fractions(numbers := arrow_convert.numbers(distinct)):
        if not np.isinf(numbers).any():
            yield "holds lists of fractions, each of which becomes a key; to use them as numbers, give all one length"
    elif not column.time_part and 3 * len(distinct) > len(values) and matching_share(distinct, _OTHER_TIME) > 0.5:
        yield (
            f"holds times such as {quoted(values[0])}, each of which becomes a key; "
            "for their hour and weekday, write them all like 2024-01-31 09:30:00"
        )
    elif len(distinct) >= _NEARLY_ALL * len(values):
        yield "differs in nearly every row, so a model can only memorise it; you may want to ignore it"


def _could_be_pairs(texts: pa.Array, separator: str) -> bool:
    """Return whether cells such as `23,19` show no sign of being decimals."""
    if not matching_share(texts, ",") or matching_share(texts, r"[-.]|,0\d"):
        return False
    return separator == "," or len(pc.unique(pc.replace_substring_regex(texts, r"^\d+", ""))) > 6 * FEW


def leak_warnings(column: Column, sample: SampledColumn, labels: Numbers, regression: bool) -> Iterator[str]:
    """Yield a warning if a column gives the label away, in all rows or in those where it has some value."""
    known = ~np.isnan(labels)
    if sample.is_list or known.sum() < _FEWEST_ROWS:
        return
    labels = labels[known]
    if len(labels) - np.unique(labels, return_counts=True)[1].max() < 20:
        return
    coded = sample.cells.filter(known).dictionary_encode()
    codes = coded.indices.to_numpy()
    one_label = np.empty(len(coded.dictionary))
    one_label[codes] = labels
    leaks = 10 * len(one_label) <= len(labels) and (one_label[codes] == labels).all()
    if leaks or (column.role == Column.number and _number_leaks(sample.numbers[known], labels, regression)):
        yield f"gives the label away; {_UNLESS_KNOWN}"
    elif not regression and (rule := _implication(codes, coded.dictionary, labels)):
        yield f"looks like an outcome: in every sampled row where it {rule}; {_UNLESS_KNOWN}"


def _number_leaks(numbers: Numbers, labels: Numbers, regression: bool) -> bool:
    if not np.isfinite(numbers).all():  # a value that is there only for one class, such as the time of the click
        return not regression and len(np.unique(np.isnan(numbers) == labels)) == 1
    steps = np.diff(labels[np.argsort(numbers, kind="stable")])
    tied = np.diff(np.sort(numbers)) == 0
    return bool(not steps[tied].any() and ((steps >= 0).all() or (steps <= 0).all()))


def _implication(codes: np.ndarray, values: pa.Array, labels: Numbers) -> str:
    """Describe how a column settles the label in some rows, as a purchase implies a click, or return ""."""
    counts = np.bincount(codes)
    positives = np.bincount(codes, labels)
    usual = counts.argmax()
    others = len(labels) - counts[usual]
    rate = labels.mean()
    if len(counts) == 2:
        for code in range(2):
            for label, chance in ((1, rate), (0, 1 - rate)):
                if positives[code] == label * counts[code] and chance ** counts[code] < _CHANCE:
                    return f"is {quoted(values[code])}, the label is {label}"
    elif positives.sum() - positives[usual] == others and rate**others < _CHANCE:
        return f"is not {quoted(values[usual])}, the label is 1"
    return ""
