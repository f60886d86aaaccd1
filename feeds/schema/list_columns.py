"""Finding the columns whose cells hold several values, and whether those are categories, weighted tags or a vector."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...protos.errors import InputError
from ...protos.input_pb2 import Column
from .. import limits
from ..values import arrow_convert, lists
from ..values.categories import tags_and_weights
from ..values.scaling import Numbers, fit_scaling
from .quantities import FORMATTED_NUMBER
from .sample import FEW, SampledColumn, matching_share

# Each in the order of preference. The rare ones are more often part of an item, as in `Sci-Fi`.
_USUAL_SEPARATORS = "|\x01\x02\t;^\uff0c\u3001\uff1b, "
_RARE_SEPARATORS = "\x03\n#~&@*>/\\+!$%=:_-\xb7"
_WEIGHT_MARKS = ":=\x03"
_INTEGER = r"^\s*(-?\d+)?\s*$"
_MOST_TRIED = 20_000  # different cells
_STRAY = 0.02  # a separator is in at least this share of the cells that have the commonest one
_LARGEST_COUNT = 1000  # a larger whole number after a tag is an id


def separator_of(sample: SampledColumn, *, asked: bool) -> str:
    """Return what divides a column's cells into items, or "" if each is one value.

    If the user has `asked` for lists, the cells need not prove that they are.
    """
    if sample.is_list:
        return ","  # for the same lists in a CSV file
    texts = sample.distinct[:_MOST_TRIED]
    if _are_printed(texts):
        return ","
    for separator in _separators_in(texts):
        is_usual = separator[0] in _USUAL_SEPARATORS
        if asked and is_usual:
            return separator
        items, counts = arrow_convert.flattened(lists.split(texts, separator))
        is_varied = len(np.unique(counts)) > 2
        if matching_share(items, _INTEGER) == 1:
            found = _are_id_lists(texts, separator, items, counts) if is_usual else asked or is_varied
        elif is_usual:
            found = _are_numbers(texts, items) or _items_recur(separator, items, counts, is_varied)
        else:
            found = asked and is_varied
        if found:
            return separator
    return "|" if asked else ""


def vector_separator(sample: SampledColumn) -> str:
    """Return what divides the cells of a column that the user calls numbers, or "" if each should be one number."""
    if sample.is_list or _are_printed(sample.distinct):
        return ","
    is_single = np.isinf(sample.numbers).sum() <= np.isfinite(sample.numbers).sum()
    if is_single or matching_share(sample.distinct, FORMATTED_NUMBER) == 1:
        return ""
    texts = sample.distinct[:_MOST_TRIED]
    for separator in _separators_in(texts):
        if np.isinf(arrow_convert.numbers(lists.split(texts, separator).flatten())).mean() < _STRAY:
            return separator
    return ""


def fit_list(column: Column, sample: SampledColumn, *, chosen: bool) -> None:
    """Set a list column's width and scaling or its weights, in place, and its role unless the user has `chosen` it."""
    items, counts = sampled_items(column, sample)
    values = arrow_convert.numbers(items)
    widths = counts[counts > 0]
    if not chosen:
        column.role = Column.number if _is_vector(values, widths) else Column.category
    if column.role == Column.number:
        column.width = int(np.median(widths)) if len(widths) else 1
        if column.width > limits.COLUMNS:
            raise InputError(
                f"column {column.name!r} has {column.width:,} numbers, and the limit is {limits.COLUMNS:,}"
            )
        fit_scaling(column, values)
    elif mark := _weight_mark(items):
        column.weight_mark = mark
        column.unit = float(np.nanquantile(abs(tags_and_weights(items, mark)[1]), 0.99)) or 1


def sampled_items(column: Column, sample: SampledColumn) -> tuple[pa.Array, np.ndarray]:
    """Return the items of a list column as text, with any weights, and how many each cell has."""
    return arrow_convert.flattened(sample.cells if sample.is_list else lists.split(sample.written, column.separator))


def has_fractions(values: Numbers) -> bool:
    return bool((values[np.isfinite(values)] % 1).any())


def _are_printed(texts: pa.Array) -> bool:
    """Return whether all cells are printed lists, or words for a missing one."""
    filled = texts.filter(~np.isnan(arrow_convert.numbers(texts)))
    return bool(pc.all(lists.is_printed(filled)).as_py())


def _separators_in(texts: pa.Array) -> list[str]:
    """Return the separators that the cells might use, best first. One that always comes twice is doubled."""
    present = np.bincount(arrow_convert.spans(texts)[0], minlength=256) > 0
    candidates = [each for each in _USUAL_SEPARATORS + _RARE_SEPARATORS if present[each.encode()[0]]]
    shares = {each: matching_share(texts, f"(?s).{re.escape(each)}") for each in candidates}
    least = _STRAY * max((shares[each] for each in candidates if each in _USUAL_SEPARATORS), default=0)
    used = [each for each in candidates if shares[each] > least]
    return [each if each == " " or _is_ever_single(texts, each) else each * 2 for each in used]


def _is_ever_single(texts: pa.Array, mark: str) -> bool:
    return bool(pc.any(pc.match_substring(pc.replace_substring(texts, mark * 2, ""), mark)).as_py())


def _are_id_lists(texts: pa.Array, separator: str, items: pa.Array, counts: np.ndarray) -> bool:
    """Return whether runs of digits are lists, and not numbers such as `1,5` or `12 500`."""
    if separator not in ", ":
        return True
    if matching_share(texts, FORMATTED_NUMBER) < 1:
        return bool(separator == "," or counts.min() < counts.max() or counts.max() > 3)  # else a telephone number
    # A tenth of a number's later groups begin with 0, and its decimals end in 0 only where all have one length.
    later = pc.unique(items.filter(np.isin(np.arange(len(items)), np.cumsum(counts) - counts, invert=True)))
    lengths = pc.binary_length(later).to_numpy()
    if matching_share(later, r"^0\d") or (lengths > 1).sum() < 2 * FEW:
        return False
    is_ragged = lengths.min() < lengths.max() and matching_share(later, r"\d0$") > 0
    return bool(is_ragged or (len(later) > 6 * FEW and counts.min() < counts.max()))


def _are_numbers(texts: pa.Array, items: pa.Array) -> bool:
    """Return whether the items are numbers with fractions, and the cells are not those such as `1,234.5`."""
    values = arrow_convert.numbers(items)
    return has_fractions(values) and not np.isinf(values).any() and matching_share(texts, FORMATTED_NUMBER) < 1


def _items_recur(separator: str, items: pa.Array, counts: np.ndarray, is_varied: bool) -> bool:
    """Return whether the parts of cells such as `Comedy|Drama` come again in other combinations."""
    mark = _weight_mark(items)
    tags = tags_and_weights(items, mark)[0] if mark else items
    # Names such as `Paris, TX` have a set number of parts.
    could_be_names = separator in ";, " and not (is_varied or mark)
    return not could_be_names and (counts > 1).mean() > 0.2 and len(pc.unique(tags)) < max(len(counts), len(tags) / 3)


def _is_vector(values: Numbers, widths: np.ndarray) -> bool:
    """Return whether lists of one length hold fractions, or so few different integers that only their places tell."""
    if not len(widths) or widths.min() < widths.max():
        return False
    distinct = len(np.unique(values))
    are_flags = not np.isinf(values).any() and distinct <= min(FEW, widths[0] // 2) and widths[0] <= limits.COLUMNS
    return has_fractions(values) or are_flags


def _weight_mark(items: pa.Array) -> str:
    """Return the mark of items such as `tag:0.5`, or "". Counts must be told from the ids of items like `shop:17`."""
    items = pc.unique(items)
    for mark in _WEIGHT_MARKS:
        if matching_share(items, f"{mark}.") < 0.5:
            continue
        tags, weights = tags_and_weights(items, mark)
        if np.isinf(weights).any() or np.isnan(weights).all() or matching_share(items, rf"{mark}0\d"):
            continue
        kinds = len(pc.unique(tags))
        if has_fractions(weights) or (FEW < kinds <= len(items) / 2 and np.nanmax(weights) <= _LARGEST_COUNT):
            return mark
    return ""
