"""The last step of every general parser: from numbers as they were written to a batch's dense part and buckets."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos.input_pb2 import Column, InputProto
from ...tables.kernels.hashing import salt
from ..batch import Batch, offsets_of
from .scaling import MISSING_BUCKET, bucket_slot
from .tokens import bucket_key, text_inline, text_kernel

_MOST_SPREADS = 6.0
_EDGES_SCANNED = 40  # up to so many, a scan is faster than a binary search
_NONE = Column.none
_LOG_COUNT = Column.log_count
_LOG_STANDARD = Column.log_standard
_MOST_TABULATED = 512  # most numbers in a click log are small counts, whose results are looked up
_TABLE_CELLS = 1 << 16

_Results = tuple[NDArray[np.float32], NDArray[np.uint64]]  # the scaled numbers, and the keys of their buckets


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
        counts = np.arange(min(_MOST_TABULATED, _TABLE_CELLS // max(self.width, 1)), dtype=np.float64)
        known = np.append(counts, np.nan)[:, None].repeat(self.width, axis=1)
        self._tabulated = self._new_results(len(known))
        self._compute(known, np.arange(known.size), self._tabulated)

    def apply(self, batch: Batch, raw: NDArray[Any]) -> Batch:
        """Return `batch` with `raw` scaled as its dense part, and with any bucket slots added.

        `raw` is [rows, width], with NaN for a missing number, which becomes 0: the centre.
        """
        raw = np.ascontiguousarray(raw, np.float64)
        dense, keys = results = self._new_results(len(raw))
        if self.width:
            self._compute(raw, _look_up(raw, *self._tabulated, dense, keys), results)
        batch = Batch(
            dense, batch.keys, batch.slots, batch.offsets, batch.values, batch.labels, batch.weights, batch.groups
        )
        return batch.with_slots(keys) if len(self._salts) else batch

    def _new_results(self, rows: int) -> _Results:
        return np.empty((rows, self.width), np.float32), np.empty((rows, len(self._salts)), np.uint64)

    def _compute(self, raw: NDArray[np.float64], cells: NDArray[np.int64], results: _Results) -> None:
        """Fill in the results of some cells, each numbered `row * width + column`."""
        if self.width:
            _transform(raw, cells, self._scalings, self._terms, self._edges, self._first_edges, self._salts, *results)


@text_inline
def _scaled(value: Any, scaling: Any, unit: Any, center: Any, spread: Any) -> Any:
    if np.isnan(value):
        return 0.0
    if scaling in (_LOG_COUNT, _LOG_STANDARD):
        size = max(value, 0.0) if scaling == _LOG_COUNT else abs(value) / unit
        value = np.copysign(np.log1p(size), value if size else 1.0)
    if scaling not in (_NONE, _LOG_COUNT):
        value = min(max((value - center) / spread, -_MOST_SPREADS), _MOST_SPREADS)
    return value


@text_inline
def _bucket(value: Any, scaling: Any, edges: Any, first: Any, stop: Any) -> Any:
    """Return a number's bucket, by its column's edges or, for a count, by its logarithm."""
    if scaling == _LOG_COUNT:
        if value > 2:
            return int(2 + np.log(value) ** 2)
        return int(np.floor(value)) if value > MISSING_BUCKET else 0
    low = first
    while stop - low > _EDGES_SCANNED:
        middle = (low + stop) // 2
        low, stop = (middle, stop) if edges[middle] <= value else (low, middle)
    bucket = low - first
    for edge in range(np.uint64(low), np.uint64(stop)):
        bucket += edges[edge] <= value
    return bucket


@text_kernel
def _look_up(raw: Any, known_dense: Any, known_keys: Any, dense: Any, keys: Any) -> Any:
    """Fill in the known results, with no branch, and return the other cells' numbers.

    The known rows are for the counts from 0 on, and the last is for a missing number.
    """
    width = raw.shape[1]
    last = len(known_dense) - 1
    values = raw.ravel()
    places = np.empty(raw.size, np.int32)  # among the known rows, or -1
    for cell in range(raw.size):
        count = np.int32(np.fmin(np.fmax(values[cell], 0.0), last))
        is_known = (count == values[cell]) & (count < last)
        # This is `count` if that is known, `last` if the number is missing, and otherwise -1.
        places[cell] = is_known * (count + 1) + np.isnan(values[cell]) * (last + 1) - 1
    others = np.empty(raw.size, np.int64)
    found = 0
    for row in range(len(raw)):
        for i in range(width):
            place = places[np.uint64(row * width + i)]
            dense[row, i] = known_dense[np.uint64(max(place, 0)), i]
            if keys.shape[1]:
                keys[row, i] = known_keys[np.uint64(max(place, 0)), i]
            others[np.uint64(found)] = row * width + i
            found += place < 0
    return others[:found]


@text_kernel
def _transform(
    raw: Any, cells: Any, scalings: Any, terms: Any, edges: Any, first_edges: Any, salts: Any, dense: Any, keys: Any
) -> None:
    """Fill in `dense` and `keys` at the cells of these numbers."""
    for cell in cells:
        row, i = divmod(np.uint64(cell), np.uint64(raw.shape[1]))
        value = raw[row, i]
        dense[row, i] = _scaled(value, scalings[i], terms[i, 0], terms[i, 1], terms[i, 2])
        if len(salts):
            bucket = _bucket(value, scalings[i], edges, first_edges[i], first_edges[i + np.uint64(1)])
            keys[row, i] = bucket_key(salts[i], MISSING_BUCKET if np.isnan(value) else bucket)
