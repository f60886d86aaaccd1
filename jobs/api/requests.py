"""Reading a request: one row of context, and candidates that have the model's other columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...feeds.batch import Batch
from ...feeds.formats.values import ValueParser
from ...feeds.frames import as_table
from ...feeds.reader import Reader
from ...feeds.schema.columns import reading_only, schema
from ...feeds.schema.coverage import FEATURES
from ...feeds.splitting.splits import splits
from ...feeds.values.column_names import folded
from ...nets.click_plan import Places
from ...protos.errors import InputError
from ...protos.input_pb2 import InputProto
from .. import option_parsers
from ..inputs import sources_in

_KINDS_OF_REQUEST = 64


class Part:
    """Some of a model's columns: how to parse them, and where they lie among all. Any thread may use it."""

    def __init__(self, whole: InputProto, names: Sequence[str]) -> None:
        self._names = names
        self._spec = reading_only(whole, names)
        self.values = ValueParser(self._spec)
        own = schema(self._spec)
        every = schema(whole)
        owners = [name for name, width in every.numbers for _ in range(width)]
        slots = np.array([every.slots.index(slot) for slot in own.slots], np.int64)
        self.places = Places(slots, np.flatnonzero([name in names for name in owners]))
        self._no_columns = Batch(np.empty((1, 0), np.float32), np.empty(0, np.uint64), 0)

    def parse_context(self, context: Mapping[str, Any]) -> Batch:
        return self.parse([context], "context") if self._names else self._no_columns

    def parse(self, table: Any, title: str) -> Batch:
        """Parse rows, columns, a frame or files. Raises InputError, which calls a table in memory by `title`."""
        is_rows = isinstance(table, list | tuple) and (not table or isinstance(table[0], Mapping))
        batch = None
        if is_rows:
            batch = self.values.of_rows(table)
        elif isinstance(table, Mapping):
            batch = self.values.of_columns(table)
        if batch is not None:
            return batch
        reader = Reader(self._spec, labelled=False)
        try:
            given = [self._table_of(table)] if is_rows else option_parsers.data(table)
            return Batch.join(
                [reader.no_rows(), *map(reader.read, splits(sources_in(given, self._spec.header), self._spec))]
            )
        except InputError as error:
            raise InputError(str(error).replace("the table", title, 1)) from None

    def _table_of(self, rows: Sequence[Any]) -> Any:
        """Convert rows to a table. The fields that are not read may hold anything, and are emptied."""
        read = set(map(folded, self._names))
        for number, row in enumerate(rows, 1):
            if not isinstance(row, Mapping):
                raise InputError(
                    f"the table, row {number}: it must map columns to values, and is a {type(row).__name__}"
                )
        return as_table(
            [
                {name: cell if folded(str(name)) in read else None for name, cell in row.items()} or {"": None}
                for row in rows
            ]
        )


class Request(NamedTuple):
    """A parsed context, which is one row, and its candidates."""

    context: Batch
    of_context: Places
    candidates: Batch
    places: Places

    def rows(self) -> Batch:
        """Return a whole row for each candidate."""
        context, of_context, candidates, places = self
        count = len(candidates)
        if not (len(of_context.slots) or len(of_context.numbers)):
            return candidates
        dense = np.empty((count, len(of_context.numbers) + len(places.numbers)), np.float32)
        dense[:, of_context.numbers] = context.dense
        dense[:, places.numbers] = candidates.dense
        cells = np.empty((count, context.slots + candidates.slots), np.int64)
        cells[:, of_context.slots] = np.arange(context.slots)
        cells[:, places.slots] = context.slots + np.arange(count * candidates.slots).reshape(count, candidates.slots)
        # As batches of one slot, the two can be joined whatever slots they have.
        both = Batch.join([_by_cell(context), _by_cell(candidates)]).take_cells(cells)
        return Batch(dense, both.keys, both.slots, both.offsets, both.values)


def _by_cell(batch: Batch) -> Batch:
    return Batch(np.empty((len(batch) * batch.slots, 0), np.float32), batch.keys, 1, batch.offsets, batch.values)


class RequestReader:
    """Reads the requests for one model. Any thread may use it."""

    def __init__(self, spec: InputProto) -> None:
        self._spec = spec
        self._features = [column for column in spec.column if column.role in FEATURES]
        self._single = {column.name for column in self._features if not column.separator and column.width == 1}
        self._parts = lru_cache(_KINDS_OF_REQUEST)(self._divide)

    @cached_property
    def whole(self) -> Part:
        return self._parts((), None)[1]

    def rows_in(self, data: Any) -> Sequence[Mapping[str, Any]] | None:
        """Return the rows, if the data is one mapping of single values or a list of them, and not of columns."""
        rows = [data] if isinstance(data, Mapping) else data
        if not (isinstance(rows, list | tuple) and rows and isinstance(rows[0], Mapping)):
            return None
        if option_parsers.is_rows(rows) or (rows is data and self._single.isdisjoint(rows[0])):
            return rows
        return None

    def read(self, context: Mapping[str, Any], candidates: Any) -> Request:
        """Parse a request. A column that the candidates have is not taken from the context. Raises InputError."""
        if not isinstance(context, Mapping):
            raise InputError(f"context must map columns to single values, and is a {type(context).__name__}")
        names = _names_in(candidates) if context else None
        if names and isinstance(candidates, list | tuple) and any(len(row) < len(names) for row in _rows(candidates)):
            candidates = _filled_from(context, candidates, names)
        shared, own = self._parts(tuple(context), names)
        return Request(shared.parse_context(context), shared.places, own.parse(candidates, "rows"), own.places)

    def _divide(self, in_context: Iterable[Any], in_candidates: Iterable[Any] | None) -> tuple[Part, Part]:
        shared = {folded(str(name)) for name in in_context} - {folded(str(name)) for name in in_candidates or ()}
        names = [column.name for column in self._features]
        return (
            Part(self._spec, [name for name in names if folded(name) in shared]),
            Part(self._spec, [name for name in names if folded(name) not in shared]),
        )


def _rows(table: Sequence[Any]) -> list[Mapping[Any, Any]]:
    return [row for row in table if type(row) is dict or isinstance(row, Mapping)]  # the first test is much quicker


def _filled_from(context: Mapping[str, Any], rows: Sequence[Any], names: Sequence[Any]) -> list[Any]:
    """Give the context's value to each row that lacks a field which other rows have."""
    given = {folded(str(name)): value for name, value in context.items()}
    defaults = {name: given[folded(str(name))] for name in names if folded(str(name)) in given}
    return [{**defaults, **row} if isinstance(row, Mapping) else row for row in rows]


def _names_in(table: Any) -> tuple[Any, ...]:
    """Return a table's columns, if it is in memory."""
    if isinstance(table, Mapping):
        return tuple(table)
    if isinstance(table, list | tuple):
        return tuple(dict.fromkeys(name for row in _rows(table) for name in row))
    names = getattr(table, "column_names", None) or getattr(table, "columns", ())
    return () if callable(names) else tuple(names)
