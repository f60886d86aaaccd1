"""From a user's own ids to the keys of their rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...feeds.detection.file_format import GENERAL_FORMATS
from ...feeds.values import arrow_convert
from ...feeds.values.categories import keys_of
from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from .validation import as_keys


def id_keys(spec: InputProto, column: Column, ids: Any) -> tuple[NDArray[np.uint64], tuple[int, ...]]:
    """Return the flat keys that an id or an array of them has in a column, and the shape in which they were given."""
    if spec.format in ("libsvm", "multislot", "slot"):  # there the ids are the keys
        keys = as_keys(ids)
        return keys.ravel(), keys.shape
    if spec.format not in (*GENERAL_FORMATS, "criteo"):
        raise InputError(f"vectors cannot be looked up by the ids of the {spec.format} format")
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        shape: tuple[int, ...] = (len(ids),)
        values = ids
    else:
        array = np.asarray(ids, dtype=None if hasattr(ids, "dtype") else object)
        shape = array.shape
        try:
            values = pa.array(array.ravel(), from_pandas=True)
        except (pa.ArrowException, OverflowError):  # of mixed types, or beyond 63 bits
            values = pa.array([None if each is None else str(each) for each in array.ravel()])
    if arrow_convert.is_list(values.type):
        raise InputError("vectors takes single ids, or an array of them; flatten lists of different lengths first")
    return keys_of(column, values), shape
