"""From the cells of a category column to its items, and from items to keys, by the rule that its `Column` names."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...protos.input_pb2 import Column
from ...tables.kernels.hashing import salt
from . import arrow_convert, lists, spelling, tokens
from .column_names import key_name
from .extensions import plain_cells


class Items(NamedTuple):
    """The items of a column's cells, end to end."""

    values: pa.Array
    counts: NDArray[np.int64] | None  # how many each cell has; None means one
    weights: NDArray[np.float32] | None  # one for each item; None means 1
    damaged: NDArray[np.bool_]  # the cells that were printed with items left out, or with a weight that is no number


def keys_of(column: Column, values: pa.Array) -> NDArray[np.uint64]:
    """Return the key that each of these single values has in a column."""
    values = plain_cells(values, column.key_rule)
    column_salt = salt(key_name(column))
    if column.key_rule == Column.by_text or pa.types.is_integer(values.type):  # the rules agree on integers
        return arrow_convert.keys(values, column_salt)
    binary = arrow_convert.is_binary(values.type)
    values = arrow_convert.value_text(values)
    text, offsets = arrow_convert.spans(values)
    if text.max() > 127 and not binary:  # an accent can be part of its letter, or follow it
        text, offsets = arrow_convert.spans(pc.utf8_normalize(values, "NFD"))
    keys = np.empty(len(values), np.uint64)
    _hash(text, offsets, column_salt, binary, keys)
    return keys


def items_of(column: Column, cells: pa.Array) -> Items:
    """Return the single values that a column's cells hold: the last of a sequence, and tags without their weights."""
    cells = plain_cells(cells, column.key_rule)
    damaged = np.zeros(len(cells), bool)
    if column.separator and not arrow_convert.is_list(cells.type):
        if column.key_rule == Column.by_text:
            cells = arrow_convert.split_items(cells, column.separator)
        else:
            damaged |= lists.shortened(cells)
            cells = lists.split(cells, column.separator)
    if not arrow_convert.is_list(cells.type):
        return Items(cells, None, None, damaged)
    values, counts = arrow_convert.flattened(cells)
    if column.sequence_length and counts.max(initial=0) > column.sequence_length:
        from_end = np.cumsum(counts).repeat(counts) - np.arange(len(values))
        values = values.filter(from_end <= column.sequence_length)
        counts = np.minimum(counts, column.sequence_length)
    if not column.weight_mark:
        return Items(values, counts, None, damaged)
    tags, weights = tags_and_weights(values, column.weight_mark)
    damaged[np.arange(len(counts)).repeat(counts)[np.isinf(weights)]] = True
    return Items(tags, counts, np.where(np.isnan(weights), 1, weights / column.unit).astype(np.float32), damaged)


def tags_and_weights(items: pa.Array, mark: str) -> tuple[pa.Array, NDArray[np.float64]]:
    """Split items such as `tag=0.5` at their last mark. A weight is NaN if absent, and infinity if it is no number."""
    halves = pc.split_pattern(arrow_convert.value_text(items), mark, max_splits=1, reverse=True)
    parts, counts = arrow_convert.flattened(halves)
    firsts = np.cumsum(counts) - counts
    return parts.take(firsts), arrow_convert.numbers(parts.take(pa.array(firsts + 1, mask=counts < 2)))


@spelling.value_kernel
def _hash(text: Any, offsets: Any, salt: Any, binary: Any, keys: Any) -> None:
    """Fill in `keys`. Short, plain values are settled first: with the loads apart, that runs in vector registers."""
    for i in range(len(keys)):
        keys[i] = tokens.word_at(text, np.int64(offsets[i]), 8)
    is_settled = np.empty(len(keys), np.bool_)
    for i in range(len(keys)):
        size = np.int64(offsets[i + 1] - offsets[i])
        word = tokens.first_bytes(keys[i], min(size, 8))
        keys[i] = tokens.word_key(salt, word, size)
        is_settled[i] = (size <= 8) & spelling.is_plain_word(word, min(size, 8))
    for i in range(len(keys)):
        if is_settled[i]:
            continue
        start = np.int64(offsets[i])
        stop = np.int64(offsets[i + 1])
        if binary and spelling.is_uuid_bytes(text, start, stop):
            keys[i] = spelling.uuid_bytes_key(salt, text, start)
        else:
            keys[i] = spelling.value_key(salt, text, start, stop)
