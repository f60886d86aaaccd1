"""JSON Lines: Arrow turns the objects into a table, which is then read as any other is."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ...protos.input_pb2 import InputProto
from .. import limits
from ..bad_rows import BadRows, BadText
from ..batch import Batch
from ..detection.file_format import FileFormat
from ..detection.json_keys import values_in
from ..partitions import with_partition
from ..values.arrow_convert import is_list, largest_exact
from ..values.tokens import LINE_FEED, PADDING, QUOTE, SPACE, Text, require_utf8, text_kernel
from .arrow import TableParser

_FILLED_LINE = re.compile(rb"^[^\S\n]*\S.*", re.MULTILINE)
_BACKSLASH, _OPEN_OBJECT, _OPEN_ARRAY, _CLOSE_OBJECT, _CLOSE_ARRAY = b"\\{[}]"


class Objects(NamedTuple):
    """The lines that are objects, as a table without its columns of nulls, and the offset and fault of each other."""

    table: pa.Table
    bad: dict[int, str]


class JsonLinesParser:
    """Parses text that has an object on each line. A key that a line lacks is a missing value."""

    def __init__(self, spec: InputProto, labelled: bool) -> None:
        self._arrow = TableParser(spec, labelled)

    def parse(self, text: Text, file_format: FileFormat) -> tuple[Batch, BadRows | None]:
        table, faults = split_objects(text, file_format)
        count = len(faults)
        batch, bad = self._arrow.parse(table, file_format)
        if bad is not None:
            starts = [line.start() for line in _lines(text) if line.start() not in faults]
            faults[starts[bad.offset]] = bad.reason
            count += bad.count
        return batch, BadRows(count, *min(faults.items())) if faults else None


def split_objects(text: Text, file_format: FileFormat) -> Objects:
    """Parse the lines. Raises BadText if they are not UTF-8, or are nested past the limit."""
    require_utf8(text)
    lines, too_deep = _count_lines(text)
    if too_deep >= 0:  # Arrow would run out of stack
        raise BadText(too_deep, f"objects and arrays are nested deeper than the limit of {limits.NESTING}")
    table = _by_arrow(text) if lines > 0 else None
    table, bad = Objects(table, {}) if table is not None and len(table) == lines else _line_by_line(text)
    return Objects(with_partition(table, file_format.partition), bad)


def _lines(text: Text) -> Iterator[re.Match[bytes]]:
    return _FILLED_LINE.finditer(text[:-PADDING].tobytes())


def _by_arrow(text: Text) -> pa.Table | None:
    """Return None for a bad line, for a key whose values differ in type, and for ids that a float would round."""

    def read(schema: pa.Schema | None) -> pa.Table:
        whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text))
        typed = pyarrow.json.ParseOptions(explicit_schema=schema)
        return pyarrow.json.read_json(pa.BufferReader(text[:-PADDING]), whole, typed)

    try:
        table = read(None)
        as_written = pa.schema(_times_as_text(pa.struct(table.schema)))
        if as_written != table.schema:
            table = read(as_written)
    except pa.ArrowException:
        return None
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    if any(map(_has_inexact_floats, table.columns)):
        return None
    return table.select([index for index, column in enumerate(table.columns) if column.null_count < len(column)])


def _times_as_text(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_times_as_text(field.type)) for field in kind])
    if is_list(kind):
        return pa.list_(_times_as_text(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _has_inexact_floats(cells: pa.ChunkedArray) -> bool:
    while is_list(cells.type):
        cells = pc.list_flatten(cells)
    return pa.types.is_floating(cells.type) and (pc.max(pc.abs(cells)).as_py() or 0) >= largest_exact(cells.type)


def _line_by_line(text: Text) -> Objects:
    columns: dict[str, dict[int, Any]] = defaultdict(dict)
    bad = {}
    rows = 0
    for line in _lines(text):
        try:
            values = values_in(line[0])
        except ValueError as error:
            bad[line.start()] = f"the line is not a JSON object ({getattr(error, 'msg', error)})"
            continue
        for name, value in values:
            columns[name][rows] = value
        rows += 1
    cells = {name: _as_column([values.get(row) for row in range(rows)]) for name, values in columns.items()}
    return Objects(pa.table(cells) if cells else pa.table({"": pa.nulls(rows)}).select([]), bad)


def _as_column(values: list[Any]) -> pa.Array:
    """Return values as text or, if all are lists, as lists of text."""
    if all(isinstance(value, list | None) for value in values):
        lists = [value and list(map(_as_text, _items_in(value))) for value in values]
        return pa.array(lists, pa.list_(pa.string()))
    return pa.array(map(_as_text, values), pa.string())


def _items_in(value: list[Any]) -> Iterator[Any]:
    for item in value:
        yield from _items_in(item) if isinstance(item, list) else [item]


def _as_text(value: Any) -> bytes | None:
    if value is None:
        return None
    return (value if isinstance(value, str) else json.dumps(value)).encode(errors="replace")  # a lone surrogate


@text_kernel
def _count_lines(text: Any) -> Any:
    """Count the lines that are not blank, or give -1 if one is left open. Also give where nesting passes the limit."""
    lines = depth = at = 0
    is_filled = in_string = runs_on = False
    while at < len(text) - PADDING:
        byte = text[at]
        if byte == LINE_FEED:
            lines += is_filled
            is_filled = in_string = False
            runs_on |= depth > 0
            depth = 0
        elif in_string:
            in_string = byte != QUOTE
            at += byte == _BACKSLASH and text[at + 1] != LINE_FEED
        else:
            is_filled |= byte > SPACE
            in_string = byte == QUOTE
            depth += (byte == _OPEN_OBJECT) | (byte == _OPEN_ARRAY)
            depth -= depth > 0 and (byte == _CLOSE_OBJECT) | (byte == _CLOSE_ARRAY)
            if depth > limits.NESTING:
                return lines, np.int64(at)
        at += 1
    return -1 if runs_on else lines, np.int64(-1)
