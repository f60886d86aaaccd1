"""Preparing an Arrow table to be sliced: only the columns that a job reads, in types whose slices stand alone."""

from __future__ import annotations

import pyarrow as pa

from ...protos.input_pb2 import Column, InputProto
from ..values.arrow_convert import is_list
from ..values.column_names import folded


def needed_columns(names: tuple[str, ...], spec: InputProto) -> list[int]:
    """Return the columns that the job may read or, if there are none, all, so the reader can say what is amiss."""
    used = {folded(each.name) for each in spec.column if each.role != Column.ignored or each.name == spec.group}
    return [i for i, name in enumerate(names) if folded(name) in used] or list(range(len(names)))


def with_needed_columns(table: pa.Table, spec: InputProto) -> pa.Table:
    """Leave out the columns that the job does not read."""
    return table.select(needed_columns(tuple(table.column_names), spec))


def narrowed(table: pa.Table, spec: InputProto) -> pa.Table:
    """Keep the needed columns, without the views that Polars makes: a slice of one holds on to all of its text."""
    return _recast(with_needed_columns(table, spec), dictionaries=True)


def without_dictionaries(table: pa.Table) -> pa.Table:
    """Decode dictionary columns, since a slice of one would bring every value of the whole column along."""
    return _recast(table, dictionaries=False)


def plain(table: pa.Table) -> pa.Table:
    """Return a table without views and dictionaries. Views go first, since Arrow cannot decode a dictionary of them."""
    return without_dictionaries(_recast(table, dictionaries=True))


def serialised(table: pa.Table) -> bytes:
    """Return a table as an Arrow stream, put together from its messages so that no buffer has to grow."""
    return b"".join([table.schema.serialize(), *(batch.serialize() for batch in table.to_batches())])


def _recast(table: pa.Table, dictionaries: bool) -> pa.Table:
    """Cast views to plain strings and bytes, and decode dictionary columns unless `dictionaries`."""

    def recast(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(kind) and not isinstance(kind.value_type, pa.ExtensionType):
            return pa.dictionary(kind.index_type, recast(kind.value_type)) if dictionaries else recast(kind.value_type)
        if is_list(kind) and recast(kind.value_type) != kind.value_type:
            return pa.large_list(recast(kind.value_type))
        if pa.types.is_binary_view(kind):
            return pa.large_binary()
        return pa.large_string() if pa.types.is_string_view(kind) else kind

    kinds = table.schema.types
    wanted = {kind: recast(kind) for kind in set(kinds)}
    if all(kind == other for kind, other in wanted.items()):
        return table.replace_schema_metadata()
    columns = [column.cast(wanted[kind]) for column, kind in zip(table.columns, kinds, strict=True)]
    return pa.Table.from_arrays(columns, table.column_names)
