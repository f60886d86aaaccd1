"""The last step of every general parser: from numbers as they were written to a batch's dense part and buckets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..protos.input_pb2 import Column, InputProto
from ..tables.hashing import salt
from .batch import Batch
from .scaling import bucket_slot, buckets, scaled
from .tokens import bucket_key, text_kernel


class DensePart:
    def __init__(self, spec: InputProto) -> None:
        self.columns = [column for column in spec.column if column.role == Column.number]
        self.width = sum(column.width for column in self.columns)
        names = [bucket_slot(each.name, i, each.width) for each in self.columns for i in range(each.width)]
        self._salts = np.array([salt(name) for name in names if spec.bucket_numbers], np.uint64)

    def added_to(self, batch: Batch, written: NDArray[Any]) -> Batch:
        """`written` is [rows, width], with NaN for a missing number."""
        dense, found = np.empty(written.shape, np.float32), np.empty((len(written), len(self._salts)), np.int64)
        start = 0
        for column in self.columns:
            part = slice(start, start := start + column.width)
            values = written[:, part].astype(np.float64)
            dense[:, part] = scaled(column, values)
            if len(self._salts):
                found[:, part] = buckets(column, values)
        batch = replace(batch, dense=dense)
        return batch.with_slots(_keys(found, self._salts)) if len(self._salts) else batch


@text_kernel
def _keys(found: Any, salts: Any) -> Any:
    keys = np.empty(found.shape, np.uint64)
    for row in range(len(found)):
        for i in range(len(salts)):
            keys[row, i] = bucket_key(salts[i], found[row, i])
    return keys
