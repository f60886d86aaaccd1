"""The rows of a split as tables of cells, for those who need the values themselves and not their keys."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from ..protos.errors import InputError
from .detection.file_format import ARROW_FORMATS, GENERAL_FORMATS, FileFormat
from .formats.csv import split_cells
from .formats.jsonl import split_objects
from .splitting.arrow_blocks import joined_tables
from .splitting.splits import Split
from .splitting.text_blocks import bytes_of
from .values.arrow_convert import as_text, is_list
from .values.column_names import ColumnNames
from .values.extensions import plain_cells
from .values.tokens import padded


def tables_of(split: Split, *, as_written: bool = False) -> Iterator[tuple[FileFormat, pa.Table]]:
    """Yield each run of a split's rows that is part of a table, in order. Misshapen rows are left out.

    Decimal commas become points, unless the cells are wanted `as_written`. Raises BadText as the parsers do.
    """
    for _, alike in groupby(split.blocks, lambda block: block.file_format.dialect):
        blocks = list(alike)
        file_format = blocks[0].file_format
        if file_format.format in ARROW_FORMATS:
            yield from ((run[0].file_format, table) for run, table in joined_tables(blocks))
        elif file_format.format in ("csv", "jsonl"):
            text = padded(b"\n".join(bytes_of(block).rstrip(b"\n") for block in blocks))
            if file_format.format == "jsonl":
                yield file_format, split_objects(text, file_format).table
            else:
                yield file_format, split_cells(text, file_format, file_format.names if as_written else ()).table


def kept_cells(split: Split, names: Sequence[str]) -> list[pa.Array]:
    """Return the named columns of a split as text. Raises InputError if it lacks one, or is not of a table."""
    for block in split.blocks:
        if block.file_format.format not in GENERAL_FORMATS:
            raise InputError(
                f"--keep is for tables, and {block.file_format.path} is in the {block.file_format.format} format"
            )
    tables = list(tables_of(split, as_written=True))
    return [pa.concat_arrays([_text_of(name, *each) for each in tables]) for name in names]


def _text_of(name: str, file_format: FileFormat, table: pa.Table) -> pa.Array:
    names = ColumnNames(table.column_names, file_format.path)
    if name not in names and name in ColumnNames(file_format.names, ""):  # JSON Lines, with no such key in these rows
        return pa.repeat(pa.scalar(""), len(table))
    index = names.index(name)
    cells = plain_cells(table.column(index), field=table.field(index))
    if is_list(cells.type):
        return pa.array(
            ["" if items is None else json.dumps(items, default=str) for items in cells.to_pylist()], pa.string()
        )
    try:
        text = as_text(cells)
    except pa.ArrowException:
        raise InputError(f"{file_format.path}: column {name!r} holds {cells.type}, which --keep cannot write") from None
    return pc.ascii_trim_whitespace(text) if file_format.format == "csv" else text
