"""An Arrow column of times or durations as seconds, whether it holds them as such, as text or as numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from . import arrow_convert, times
from .scaling import Numbers
from .spelling import value_kernel

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def seconds_of(cells: pa.Array, *, epoch: bool) -> Numbers:
    """Read cells as seconds: NaN where the value is missing, and infinity where it is no time or duration.

    A time is counted from 1970. So is a bare number if `epoch`, in the unit that its size implies.
    """
    if pa.types.is_timestamp(cells.type):
        whole, rest = np.divmod(cells.cast(pa.int64()).fill_null(0).to_numpy(), _PER_SECOND[cells.type.unit])
        missing = cells.is_null().to_numpy(zero_copy_only=False)
        return np.where(missing, np.nan, whole + rest / _PER_SECOND[cells.type.unit])
    seconds = np.empty(len(cells))
    _read(*arrow_convert.spans(arrow_convert.value_text(cells)), epoch, seconds)
    return seconds


@value_kernel
def _read(text: Any, offsets: Any, epoch: Any, seconds: Any) -> None:
    for i in range(len(seconds)):
        seconds[i] = times.cell_seconds(text, np.int64(offsets[i]), np.int64(offsets[i + 1]), epoch)
