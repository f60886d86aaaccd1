"""Converting frames to Arrow tables, with a named pandas index among the columns."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..protos.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

# A field that was an index has this key in its metadata, with one of the two values.
INDEX = b"rayps.index"
UNIQUE = b"unique"
REPEATING = b"repeating"


def as_table(frame: Any) -> pa.Table:
    """Convert a pandas, Polars or Arrow table, or a list of rows as mappings, to an Arrow table, or raise InputError.

    The named levels of a pandas index become its last columns, unless it has columns of those names.
    """
    import pyarrow as pa

    if isinstance(frame, list | tuple) and all(isinstance(row, Mapping) for row in frame):
        names = dict.fromkeys(name for row in frame for name in row)
        return pa.table({str(name): _cells_of_values(name, [row.get(name) for row in frame]) for name in names})
    try:
        if isinstance(frame, dict):
            frame = {
                name: _cells_of_values(name, cells) if isinstance(cells, list) else cells
                for name, cells in frame.items()
            }
        return _from_pandas(frame) if type(frame).__module__.partition(".")[0] == "pandas" else pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"cannot read this {type(frame).__name__} as a table: {error}") from None


def _cells_of_values(name: str, values: list[Any]) -> pa.Array:
    """Convert Python values. Numbers among words, and integers past 64 bits, become text, as in a CSV file."""
    import pyarrow as pa

    def as_text(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(as_text, value))
        return value if value is None or isinstance(value, Mapping) else str(value)

    try:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, from_pandas=True)
        return pa.array(list(map(as_text, values)))
    except (pa.ArrowException, UnicodeError, TypeError) as error:
        raise InputError(f"column {name!r} must hold single values, or lists of them, in every row: {error}") from None


def _from_pandas(frame: Any) -> pa.Table:
    import pyarrow as pa

    columns = [_cells_of(column) for _, column in frame.items()]
    fields = [pa.field(str(name), cells.type) for name, cells in zip(frame.columns, columns, strict=True)]
    for level, name in enumerate(frame.index.names):
        if name is not None and all(field.name.casefold() != str(name).casefold() for field in fields):
            values = frame.index.get_level_values(level)
            columns.append(_cells_of(values.to_series()))
            kind = UNIQUE if values.is_unique else REPEATING
            fields.append(pa.field(str(name), columns[-1].type, metadata={INDEX: kind}))
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def _cells_of(column: Any) -> pa.Array:
    import pyarrow as pa

    with suppress(pa.ArrowException, OverflowError):
        cells = pa.array(column, from_pandas=True)
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        if not isinstance(kind, pa.ExtensionType):
            return cells
    # Numbers among words, integers past 64 bits, intervals, periods: as a CSV file would have them.
    return pa.array(column.astype(object).map(str, na_action="ignore"), pa.large_string(), from_pandas=True)


def arrays_of(frame: Any, most_rows: int) -> dict[Any, Any] | None:
    """Return a small frame's columns as they lie in memory, in arrays of Arrow's or NumPy's. Any other gives None."""
    import pyarrow as pa

    package = type(frame).__module__.partition(".")[0]
    if package not in ("pandas", "polars", "pyarrow") or len(getattr(frame, "shape", ())) != 2:
        return None
    if not 0 < frame.shape[0] <= most_rows:
        return None
    if package == "pandas":
        arrays = {name: _array_of(column) for name, column in frame.items()}
    else:
        table = frame if isinstance(frame, pa.Table) else as_table(frame)
        arrays = dict(zip(table.column_names, table.columns, strict=True))
    return arrays if len(arrays) == frame.shape[1] else None


def _array_of(column: Any) -> Any:
    values = column.values
    if hasattr(values, "__arrow_array__"):
        return values.__arrow_array__()
    return values if getattr(values.dtype, "kind", "O") in "iuf" else _cells_of(column)
