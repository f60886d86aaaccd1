"""The last step of every general parser: from numbers as they were written to a batch's dense part and buckets."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos.input_pb2 import Column, InputProto
from ...tables.kernels.hashing import salt
from ..batch import Batch, offsets_of
from .scaling import MISSING_BUCKET, bucket_slot
from .tokens import bucket_key, text_kernel

_MOST_SPREADS = 6.0
_EDGES_SCANNED = 40  # up to so many, a scan is faster than a binary search
_NONE = Column.none
_LOG_COUNT = Column.log_count
_LOG_STANDARD = Column.log_standard
_LOGS = np.log1p(np.arange(4096))  # most numbers in a click log are small counts


class NumericTransform:
    """Scales a job's numbers and, with `bucket_numbers`, gives each a slot for its bucket."""

    def __init__(self, spec: InputProto) -> None:
        columns = [column for column in spec.column if column.role == Column.number]
        each = [(column, i) for column in columns for i in range(column.width)]
        self.width = len(each)
        names = [bucket_slot(column.name, i, column.width) for column, i in each if spec.bucket_numbers]
        self._salts = np.array([salt(name) for name in names], np.uint64)
        self._scalings = np.array([column.scaling for column, _ in each], np.int64)
        self._terms = np.array([(max(c.unit, 1e-100), c.center, c.spread) for c, _ in each]).reshape(-1, 3)
        self._edges = np.array([edge for column, _ in each for edge in column.edge], np.float64)
        self._first_edges = offsets_of(np.array([len(column.edge) for column, _ in each], np.int64))

    def apply(self, batch: Batch, raw: NDArray[Any]) -> Batch:
        """Return `batch` with `raw` scaled as its dense part, and with any bucket slots added.

        `raw` is [rows, width], with NaN for a missing number, which becomes 0: the centre.
        """
        raw = np.ascontiguousarray(raw, np.float64)
        dense = np.empty(raw.shape, np.float32)
        if self.width:
            _scale(raw, self._scalings, self._terms, dense)
        batch = Batch(
            dense, batch.keys, batch.slots, batch.offsets, batch.values, batch.labels, batch.weights, batch.groups
        )
        if not len(self._salts):
            return batch
        keys = np.empty(raw.shape, np.uint64)
        _bucket(raw, self._scalings, self._edges, self._first_edges, self._salts, keys)
        return batch.with_slots(keys)


@text_kernel
def _scale(raw: Any, scalings: Any, terms: Any, dense: Any) -> None:
    for row in range(len(raw)):
        for i in range(len(scalings)):
            missing = np.isnan(raw[row, i])
            value = 0.0 if missing else raw[row, i]
            if scalings[i] in (_LOG_COUNT, _LOG_STANDARD):
                size = max(value, 0.0) if scalings[i] == _LOG_COUNT else abs(value) / terms[i, 0]
                whole = np.uint64(min(size, len(_LOGS) - 1.0))
                value = np.copysign(_LOGS[whole] if whole == size else np.log1p(size), value if size else 1.0)
            if scalings[i] not in (_NONE, _LOG_COUNT):
                value = min(max((value - terms[i, 1]) / terms[i, 2], -_MOST_SPREADS), _MOST_SPREADS)
            dense[row, i] = 0.0 if missing else value


@text_kernel
def _bucket(raw: Any, scalings: Any, edges: Any, first_edges: Any, salts: Any, keys: Any) -> None:
    for row in range(len(raw)):
        for i in range(len(salts)):
            value = raw[row, i]
            bucket = 0
            if scalings[i] != _LOG_COUNT:
                low = first_edges[i]
                high = first_edges[i + 1]
                while high - low > _EDGES_SCANNED:
                    middle = (low + high) // 2
                    low, high = (middle, high) if edges[middle] <= value else (low, middle)
                bucket = low - first_edges[i]
                for edge in range(np.uint64(low), np.uint64(high)):
                    bucket += edges[edge] <= value
            elif value > 2:
                bucket = int(2 + np.log(value) ** 2)
            elif value > MISSING_BUCKET:
                bucket = int(np.floor(value))
            keys[row, i] = bucket_key(salts[i], MISSING_BUCKET if np.isnan(value) else bucket)
