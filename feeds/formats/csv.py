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
from ..bad_rows import BadRows
from ..batch import Batch
from ..detection.csv_layout import COMMA_NUMBER
from ..detection.file_format import FileFormat
from ..partitions import with_partition
from ..values.column_names import folded
from ..values.quoting import row_starts, stand_in, with_quotes_first, with_stand_in
from ..values.tokens import PADDING, QUOTE, Text, count_byte, require_utf8
from .arrow import TableParser
from .csv_fast import FastCsvParser


@dataclass(frozen=True)
class Cells:
    """CSV text as a table of strings, and where its rows came from."""

    table: pa.Table
    records: NDArray[np.int64]  # which of the text's records each row is, counting empty and misshapen ones
    misshapen: list[tuple[int, int]]  # a record, and how many cells it has


class CsvParser:
    """Parses CSV text by the fast kernel or, where that declines, through Arrow."""

    def __init__(self, spec: InputProto, labelled: bool) -> None:
        self._fast = FastCsvParser(spec, labelled)
        self._arrow = TableParser(spec, labelled)
        self._lists = [column.name for column in spec.column if column.separator == ","]

    def parse(self, text: Text, file_format: FileFormat) -> tuple[Batch, BadRows | None]:
        fast = self._fast.parse(text, file_format)
        if fast is not None:
            return fast, None
        cells = split_cells(text, file_format, self._lists)
        batch, bad = self._arrow.parse(cells.table, file_format)
        faults = [] if bad is None else [(int(cells.records[bad.offset]), bad.reason)]
        if cells.misshapen:
            record, found = cells.misshapen[0]
            faults.append((record, f"the row has {found} fields, but the header has {len(file_format.names)}"))
        if not faults:
            return batch, None
        record, reason = min(faults)
        offset = int(row_starts(text, file_format.separator, record + 1)[record])
        return batch, BadRows(len(cells.misshapen) + (0 if bad is None else bad.count), offset, reason)


def split_cells(text: Text, file_format: FileFormat, lists: Iterable[str]) -> Cells:
    """Split CSV text into cells, leaving out the rows that are empty or lack the header's shape.

    In the columns named in `lists`, `1,2` is two items and no decimal. Raises BadText if the text is not UTF-8, or if a
    quote is not closed.
    """
    require_utf8(text)
    separator = file_format.separator
    mark = stand_in(separator).decode()
    text = with_stand_in(text, separator)
    has_quotes = count_byte(text, QUOTE) > 0
    data = (with_quotes_first(text, separator) if has_quotes else text)[:-PADDING]
    left_out = []
    misshapen = []

    def leave_out(row: csv.InvalidRow) -> str:
        left_out.append(row.number - 1)
        if row.text.strip(mark + ' \t"'):
            misshapen.append((row.number - 1, row.actual_columns))
        return "skip"

    positions = [str(index) for index in range(len(file_format.names))]
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=positions),
        csv.ParseOptions(
            delimiter=mark[0],
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=leave_out,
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
    if has_quotes and mark != separator:  # a quoted cell may hold the separator
        columns = [pc.replace_substring(column, mark, separator) for column in columns]
    kept = set(map(folded, lists))
    for index in file_format.decimal_commas:
        if index < len(columns) and folded(file_format.names[index]) not in kept:
            columns[index] = _with_decimal_points(columns[index])
    return Cells(with_partition(pa.table(columns, list(file_format.names)), file_format.partition), records, misshapen)


def _with_decimal_points(column: pa.ChunkedArray) -> pa.ChunkedArray:
    numeric = pc.match_substring_regex(column, rf"^\s*{COMMA_NUMBER}\s*$")
    return pc.if_else(numeric, pc.replace_substring(pc.replace_substring(column, ".", ""), ",", "."), column)
