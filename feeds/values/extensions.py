"""Turning Arrow's extension types, such as tensors, UUIDs and pandas' periods, into plain ones."""

from __future__ import annotations

import json

import pyarrow as pa

from ...protos.errors import InputError
from ...protos.input_pb2 import Column
from ..batch import offsets_of
from .arrow_convert import flattened, is_list

_PANDAS_TYPES = ("pandas.period", "pandas.interval")


def plain_cells(
    cells: pa.Array | pa.ChunkedArray, key_rule: Column.KeyRule = Column.by_value, *, field: pa.Field | None = None
) -> pa.Array:
    """Return a column as one array of single values, or of flat lists of them. Give its `field`, if it has one."""
    field = pa.field("", cells.type) if field is None else field
    if isinstance(cells, pa.ChunkedArray):
        if isinstance(cells.type, pa.BaseExtensionType):
            cells = pa.chunked_array([chunk.storage for chunk in cells.chunks], cells.type.storage_type)
        cells = cells.combine_chunks()  # also of one chunk: Arrow cannot cast a slice that lies past 2 GiB of text
    elif isinstance(cells.type, pa.BaseExtensionType):
        cells = cells.storage
    name, settings = _extension_of(field)
    if name in _PANDAS_TYPES and key_rule == Column.by_value:
        return _as_pandas_prints(cells, field.name, json.loads(settings))
    return _plain_array(cells)


def _plain_array(cells: pa.Array) -> pa.Array:
    """Return an array without extension types and dictionaries. Each tensor or list of lists becomes a flat list."""
    kind = cells.type
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_array(cells.storage)
    if pa.types.is_dictionary(kind):
        return _plain_array(cells.dictionary_decode())
    if pa.types.is_struct(kind) and [field.name for field in kind] == ["data", "shape"]:  # tensors of varying shape
        return _plain_array(cells.flatten()[0])
    if not is_list(kind) or _is_plain(kind.value_type):
        return cells
    items, counts = flattened(cells)
    items = _plain_array(items)
    offsets = offsets_of(counts)
    if is_list(items.type):
        items, inner_counts = flattened(items)
        offsets = offsets_of(inner_counts)[offsets]
    return pa.LargeListArray.from_arrays(offsets, items)


def _is_plain(kind: pa.DataType) -> bool:
    return not (is_list(kind) or pa.types.is_dictionary(kind) or isinstance(kind, pa.BaseExtensionType))


def _extension_of(field: pa.Field) -> tuple[str, bytes]:
    """Return the name and settings of an extension type. Arrow leaves those that it does not know in the metadata."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.extension_name, field.type.__arrow_ext_serialize__()
    metadata = field.metadata or {}
    name = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace")
    return name, metadata.get(b"ARROW:extension:metadata", b"")


def _as_pandas_prints(cells: pa.Array, name: str, settings: dict[str, str]) -> pa.Array:
    """Return the text of periods or intervals, as a frame or a CSV file of them has it."""
    try:
        import pandas as pd
    except ImportError:
        raise InputError(f"column {name!r} holds pandas' periods or intervals; install pandas to read it") from None
    if pa.types.is_struct(cells.type):
        sides = zip(*(side.to_pylist() for side in cells.flatten()), strict=True)
        intervals = [None if None in pair else str(pd.Interval(*pair, settings["closed"])) for pair in sides]
        return pa.array(intervals, pa.string())
    codes = cells.dictionary_encode()
    periods = [str(pd.Period(ordinal=each, freq=settings["freq"])) for each in codes.dictionary.to_pylist()]
    return pa.array(periods, pa.string()).take(codes.indices)
