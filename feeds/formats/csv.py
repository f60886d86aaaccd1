"""CSV, with any separator: Arrow divides it into cells of text, which are then read as a table's are."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from ...protos.input_pb2 import InputProto
from ...protos.utf8 import decode_text
from ..bad_rows import BadRows, BadText
from ..batch import Batch
from ..detection.detect import COMMA_NUMBER
from ..detection.file_format import FileFormat
from ..values.column_names import folded
from ..values.quoting import row_starts, with_quotes_first
from ..values.tokens import PADDING, QUOTE, Text, count_byte
from .arrow import TableParser
from .csv_fast import PlainCsvParser


@dataclass(frozen=True)
class Divided:
    table: pa.Table
    records: NDArray[np.int64]  # which of the text's records each row is, counting empty and misshapen ones
    misshapen: list[tuple[int, int]]  # a record, and how many cells it has


class CsvParser:
    def __init__(self, spec: InputProto, labelled: bool) -> None:
        self._plain = PlainCsvParser(spec, labelled)
        self._cells = TableParser(spec, labelled)
        self._lists = [column.name for column in spec.column if column.separator == ","]

    def parse(self, text: Text, layout: FileFormat) -> tuple[Batch, BadRows | None]:
        if (plain := self._plain.parse(text, layout)) is not None:
            return plain, None
        divided = divide(text, layout, self._lists)
        batch, bad = self._cells.parse(divided.table, layout)
        faults = [] if bad is None else [(int(divided.records[bad.place]), bad.reason)]
        for record, found in divided.misshapen[:1]:
            faults.append((record, f"the row has {found} fields, but the header has {len(layout.names)}"))
        if not faults:
            return batch, None
        record, reason = min(faults)
        place = int(row_starts(text, layout.separator, record + 1)[record])
        return batch, BadRows(len(divided.misshapen) + (0 if bad is None else bad.count), place, reason)


def divide(text: Text, layout: FileFormat, lists: Iterable[str]) -> Divided:
    """The cells of the rows that have the header's shape and are not empty. In `lists`, `1,2` is two items."""
    data = text[:-PADDING]
    try:
        if data.max() > 127:
            decode_text(data.data)
    except UnicodeDecodeError as error:
        offset = len(data) - len(error.object) + error.start
        raise BadText(offset, "this is not UTF-8; save the file as UTF-8") from None
    if count_byte(text, QUOTE):
        data = with_quotes_first(text, layout.separator)[:-PADDING]
    left_out = []
    misshapen = []

    def leave_out(row: csv.InvalidRow) -> str:
        left_out.append(row.number - 1)
        if row.text.strip(layout.separator + ' \t"'):
            misshapen.append((row.number - 1, row.actual_columns))
        return "skip"

    positions = [str(index) for index in range(len(layout.names))]
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=positions),
        csv.ParseOptions(
            delimiter=layout.separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=leave_out
        ),
        csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(positions, pa.string())),
    )
    filled = np.zeros(table.num_rows, bool)
    for column in table.columns:
        empty = np.flatnonzero(~filled)
        if not len(empty):
            break
        filled[empty] = pc.binary_length(pc.ascii_trim_whitespace(column.take(empty))).to_numpy() > 0
    records = np.delete(np.arange(table.num_rows + len(left_out)), left_out)[filled]
    # Empty rows are nearly always the last, and those go without a copy.
    table = table.slice(0, len(records)) if filled[: len(records)].all() else table.filter(filled)
    columns = table.columns
    kept = set(map(folded, lists))
    for index in layout.decimal_commas:
        if index < len(columns) and folded(layout.names[index]) not in kept:
            columns[index] = _with_decimal_points(columns[index])
    return Divided(pa.table(columns, list(layout.names)), records, misshapen)


def _with_decimal_points(column: pa.ChunkedArray) -> pa.ChunkedArray:
    numeric = pc.match_substring_regex(column, rf"^\s*{COMMA_NUMBER}\s*$")
    return pc.if_else(numeric, pc.replace_substring(pc.replace_substring(column, ".", ""), ",", "."), column)
