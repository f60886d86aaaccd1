"""A sample of a table's columns as text, so that a column's role does not depend on how it is stored."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...protos.errors import InputError
from ..bad_rows import BadText
from ..batch import offsets_of
from ..cells import tables_of
from ..detection.file_format import FileFormat
from ..formats.arrow import unreadable
from ..sources import open_parquet
from ..splitting.splits import Split
from ..values import arrow_convert, lists
from ..values.column_names import ColumnNames
from ..values.extensions import plain_cells
from ..values.scaling import Numbers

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


class SampledRows(NamedTuple):
    """A run of sampled rows, with decimal points and as it is written."""

    file_format: FileFormat
    table: pa.Table
    as_written: pa.Table


def sampled_rows(sample: Iterable[Split]) -> list[SampledRows]:
    """Divide the splits into cells. One that cannot be divided is left for the reader, which will name its line."""
    runs = []
    for split in sample:
        with suppress(BadText):
            tables = list(tables_of(split))
            has_commas = any(file_format.decimal_commas for file_format, _ in tables)
            written = tables_of(split, as_written=True) if has_commas else tables
            runs += [SampledRows(*each, as_written) for each, (_, as_written) in zip(tables, written, strict=True)]
    return runs


def sampled_columns(runs: Iterable[SampledRows], wanted: dict[int, str]) -> dict[int, SampledColumn]:
    """Return the columns that `wanted` names, under the same numbers. Raises InputError for an unreadable one."""
    cells = defaultdict(list)
    written = defaultdict(list)
    rounded = set()
    for file_format, table, as_written in runs:
        names = ColumnNames(table.column_names, file_format.path)
        for number, name in wanted.items():
            if name not in names:
                empty = pa.repeat(pa.scalar(""), len(table))
                cells[number].append(empty)
                written[number].append(empty)
                continue
            index = names.index(name)
            try:
                values = plain_cells(table.column(index), field=table.field(index))
                text = _as_text(values)
            except pa.ArrowException:
                raise unreadable(file_format.path, name, table.field(index).type) from None
            cells[number].append(text)
            written[number].append(as_written.column(index).combine_chunks() if file_format.decimal_commas else text)
            if _has_rounded_floats(values):
                rounded.add(number)
    return {
        number: SampledColumn(_joined(cells[number], name), _joined(written[number], name), number in rounded)
        for number, name in wanted.items()
    }


def categoricals(file_format: FileFormat) -> set[str]:
    """Return the names of the columns whose type says that they are categories. Partitions are, too."""
    names = {field.name for field in file_format.fields if pa.types.is_dictionary(field.type)}
    if file_format.format == "parquet":  # a Categorical of numbers is stored as plain ones, with a note from pandas
        with open_parquet(file_format.path) as file, suppress(ValueError, KeyError, TypeError):
            notes = file.schema_arrow.pandas_metadata["columns"]
            names |= {note["field_name"] for note in notes if note["pandas_type"] == "categorical"}
    return names | {name for name, _ in file_format.partition}


def matching_share(texts: pa.Array, pattern: str) -> float:
    """Return the share of the texts in which a regular expression is found, or 0 if there are none."""
    return pc.mean(pc.match_substring_regex(texts, pattern)).as_py() or 0.0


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
