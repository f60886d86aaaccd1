"""Converting frames to Arrow tables, with a named pandas index among the columns."""

from __future__ import annotations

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
    """Convert a pandas, Polars or Arrow table to an Arrow table, or raise InputError.

    The named levels of a pandas index become its last columns, unless it has columns of those names.
    """
    import pyarrow as pa

    try:
        return _from_pandas(frame) if type(frame).__module__.partition(".")[0] == "pandas" else pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"cannot read this {type(frame).__name__} as a table: {error}") from None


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
