"""The slots that a time of event gives: its hour and its weekday."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...protos.input_pb2 import Column, InputProto
from ...tables.kernels.hashing import salt
from ..batch import Batch
from .scaling import MISSING_BUCKET, Numbers
from .times import DAY, HOUR
from .tokens import bucket_key, text_kernel

# The seconds that a part lasts, how many values it has, and its value as 1970 began, on a Thursday.
_CYCLES = {Column.hour: (HOUR, 24, 0), Column.weekday: (DAY, 7, 3)}


def timed_columns(spec: InputProto) -> list[Column]:
    """Return the columns that give slots for the parts of a time."""
    return [column for column in spec.column if column.time_part and column.role != Column.ignored]


def time_slots(column: Column) -> list[str]:
    """Return the names of the slots for a column's parts of a time, such as `seen:hour`."""
    return [f"{column.name}:{Column.TimePart.Name(part)}" for part in column.time_part]


class TimeSlots:
    """Adds a slot to a batch for each part of each of a job's timed `columns`."""

    def __init__(self, spec: InputProto) -> None:
        self.columns = timed_columns(spec)
        self._salts = np.array([salt(name) for column in self.columns for name in time_slots(column)], np.uint64)
        cycles = [(index, *_CYCLES[part]) for index, column in enumerate(self.columns) for part in column.time_part]
        self._cycles = np.array(cycles, np.int64)

    def apply(self, batch: Batch, seconds: Numbers) -> Batch:
        """Return `batch` with the slots added. `seconds` is [rows, columns], and is not finite for a missing time."""
        if not self.columns:
            return batch
        keys = np.empty((len(seconds), len(self._salts)), np.uint64)
        _part_keys(seconds, self._cycles, self._salts, keys)
        return batch.with_slots(keys)


@text_kernel
def _part_keys(seconds: Any, cycles: Any, salts: Any, keys: Any) -> None:
    for row in range(len(seconds)):
        for i in range(len(salts)):
            time = seconds[row, cycles[i, 0]]
            part = MISSING_BUCKET
            if np.isfinite(time):
                part = (np.int64(np.floor(time / cycles[i, 1])) + cycles[i, 3]) % cycles[i, 2]
            keys[row, i] = bucket_key(salts[i], part)
