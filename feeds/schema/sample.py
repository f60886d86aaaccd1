"""A sample of a table's columns as text, so that a column's role does not depend on how it is stored."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...protos.errors import InputError
from ..bad_rows import BadText
from ..batch import offsets_of
from ..detection.file_format import FileFormat
from ..formats.arrow import unreadable
from ..formats.csv import split_cells
from ..sources import open_parquet
from ..splitting.arrow_blocks import joined_tables
from ..splitting.splits import Split
from ..values import arrow_convert, lists
from ..values.column_names import ColumnNames
from ..values.extensions import plain_cells
from ..values.scaling import Numbers
from ..values.tokens import padded

FEW = 10  # a column with no more values than this loses nothing as a category


@dataclass(frozen=True)
class SampledColumn:
    """One column of the sampled rows."""

    cells: pa.Array  # text or lists of text, with "" for a null
    written: pa.Array  # the same, but with any decimal commas as the file has them
    has_rounded_floats: bool  # it is stored as floats, and some are too large for their type to hold every integer

    @property
    def is_list(self) -> bool:
        return arrow_convert.is_list(self.cells.type)

    @cached_property
    def numbers(self) -> Numbers:
        """Each cell as a number: NaN where it is missing, and infinity where it is something else."""
        return arrow_convert.numbers(self.cells)

    @cached_property
    def distinct(self) -> pa.Array:
        """The different texts, as they are written, that are not empty."""
        texts = pc.ascii_trim_whitespace(pc.unique(self.written))
        return texts.filter(pc.invert(lists.is_absent(texts)))


def sampled_columns(sample: Iterable[Split], wanted: dict[int, str]) -> dict[int, SampledColumn]:
    """Return the columns that `wanted` names, under the same numbers. Raises InputError for an unreadable one."""
    cells = defaultdict(list)
    written = defaultdict(list)
    rounded = set()
    for file_format, table, as_written in _tables(sample):
        names = ColumnNames(table.column_names, file_format.path)
        for number, name in wanted.items():
            index = names.index(name)
            try:
                values = plain_cells(table.column(index), field=table.field(index))
                text = _as_text(values)
            except pa.ArrowException:
                raise unreadable(file_format.path, name, table.field(index).type) from None
            cells[number].append(text)
            written[number].append(text if as_written is table else as_written.column(index).combine_chunks())
            if _has_rounded_floats(values):
                rounded.add(number)
    return {
        number: SampledColumn(_joined(cells[number], name), _joined(written[number], name), number in rounded)
        for number, name in wanted.items()
    }


def categoricals(file_format: FileFormat) -> set[str]:
    """Return the names of the columns whose type says that they are categories."""
    types = zip(file_format.names, file_format.types, strict=False)
    names = {name for name, kind in types if pa.types.is_dictionary(kind)}
    if file_format.format == "parquet":  # a Categorical of numbers is stored as plain ones, with a note from pandas
        with open_parquet(file_format.path) as file, suppress(ValueError, KeyError, TypeError):
            notes = file.schema_arrow.pandas_metadata["columns"]
            names |= {note["field_name"] for note in notes if note["pandas_type"] == "categorical"}
    return names


def matching_share(texts: pa.Array, pattern: str) -> float:
    """Return the share of the texts in which a regular expression is found, or 0 if there are none."""
    return pc.mean(pc.match_substring_regex(texts, pattern)).as_py() or 0.0


def _tables(sample: Iterable[Split]) -> Iterator[tuple[FileFormat, pa.Table, pa.Table]]:
    """Yield each run of rows with decimal points, and as it is written."""
    for split in sample:
        for _, alike in groupby(split.blocks, lambda block: block.file_format.dialect):
            blocks = list(alike)
            file_format = blocks[0].file_format
            if file_format.format != "csv":
                yield from ((file_format, table, table) for _, table in joined_tables(blocks))
                continue
            text = padded(b"\n".join((block.data or b"").rstrip(b"\n") for block in blocks))
            with suppress(BadText):  # the reader will name its line
                table = split_cells(text, file_format, ()).table
                has_commas = bool(file_format.decimal_commas)
                yield (
                    file_format,
                    table,
                    split_cells(text, file_format, file_format.names).table if has_commas else table,
                )


def _as_text(values: pa.Array) -> pa.Array:
    if arrow_convert.is_list(values.type):
        items, counts = arrow_convert.flattened(values)
        return pa.LargeListArray.from_arrays(offsets_of(counts), _as_text(items))
    text = arrow_convert.value_text(values)
    if arrow_convert.is_binary(values.type):
        try:
            text.validate(full=True)
        except pa.ArrowInvalid:  # bytes that are not UTF-8 are ids
            return pa.array([f"x{each.hex()}" if each else "" for each in values.to_pylist()], pa.string())
    return text


def _has_rounded_floats(values: pa.Array) -> bool:
    values = values.flatten() if arrow_convert.is_list(values.type) else values
    if not pa.types.is_floating(values.type):
        return False
    sizes = abs(values.to_numpy(zero_copy_only=False))
    return bool((sizes[np.isfinite(sizes)] > arrow_convert.largest_exact(values.type)).any())


def _joined(chunks: list[pa.Array], name: str) -> pa.Array:
    """Concatenate a column's chunks. One that is all empty suits lists too."""
    kind = next((chunk.type for chunk in chunks if arrow_convert.is_list(chunk.type)), pa.string())
    if any(chunk.type != kind and matching_share(chunk, ".") for chunk in chunks):
        raise InputError(f"column {name!r} holds lists in some training files and single values in others")
    alike = [chunk if chunk.type == kind else pa.nulls(len(chunk), kind) for chunk in chunks]
    return pa.chunked_array(alike, kind).combine_chunks()
