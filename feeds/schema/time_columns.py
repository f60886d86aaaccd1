"""Finding the columns that hold times or durations, and choosing what each gives."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa

from ...protos.input_pb2 import Column
from ..values import arrow_convert
from ..values.scaling import Numbers, fit_scaling
from ..values.time_cells import seconds_of
from ..values.times import DAY, HOUR
from .quantities import ID_NAME
from .sample import FEW, SampledColumn, matching_share

_TIME_NAME = re.compile(r"(?i:time|date|stamp|epoch|(^|[\W_])(ts|dt|at|created|when)($|[\W_]))|[a-z](At|Ts)$")
_DATE = r"^\d{4}[-/]"
_CLOCK = r"^\d\d?:\d\d"
_FIRST_TRIED = 20
_YEAR = 365 * DAY
_EPOCH_YEARS = (20 * _YEAR, 130 * _YEAR)  # a bare number is taken for a time between 1990 and 2100
_MOST_FINE_TIMES = 100  # as categories; more that are not on the hour mark events, and will not come again


def fit_if_time(column: Column, sample: SampledColumn, *, categorical: bool) -> bool:
    """Give a column its role and parts, in place, if it holds times or durations.

    Values that recur, such as the day of a log, stay a category. The others would give each row a key of its own.
    """
    is_epoch = _is_epoch(column.name, sample)
    seconds = seconds_of(sample.cells, epoch=True) if is_epoch else _written_seconds(sample)
    if seconds is None:
        return False
    seconds = seconds[np.isfinite(seconds)]
    distinct = np.unique(seconds)
    is_instant = is_epoch or matching_share(sample.distinct, _DATE) > 0
    if (is_instant or matching_share(sample.distinct, _CLOCK) > 0) and (distinct % DAY).any():
        column.time_part.append(Column.hour)
    if is_instant:
        column.time_part.append(Column.weekday)
    is_coarse = len(distinct) <= _MOST_FINE_TIMES or (is_instant and not (distinct % HOUR).any())
    if categorical or len(distinct) <= FEW or (is_coarse and len(seconds) >= FEW * len(distinct)):
        column.role = Column.category
    elif is_instant and distinct[-1] - distinct[0] < _YEAR:
        column.role = Column.time
    else:  # a duration, or times so far apart that their order tells something, as that of birthdays does
        column.role = Column.number
        column.seconds = not is_epoch
        fit_scaling(column, sample.numbers if is_epoch else seconds)
    return True


def fit_if_seconds(column: Column, sample: SampledColumn) -> bool:
    """Have a number read its cells as seconds, in place, if they are times or durations."""
    seconds = _written_seconds(sample)
    if seconds is not None:
        column.seconds = True
        fit_scaling(column, seconds)
    return seconds is not None


def _written_seconds(sample: SampledColumn) -> Numbers | None:
    """Return the cells as seconds, or None unless all that are not missing are written as times or durations."""
    if _has_other_values(sample.distinct[:_FIRST_TRIED]):
        return None
    seconds = seconds_of(sample.cells, epoch=False)
    return seconds if np.isfinite(seconds).any() and not np.isinf(seconds).any() else None


def _has_other_values(texts: pa.Array) -> bool:
    return bool(np.isinf(seconds_of(texts, epoch=False)).any())


def _is_epoch(name: str, sample: SampledColumn) -> bool:
    """Return whether a column's name and sizes both say that it counts time since 1970."""
    if not _TIME_NAME.search(name) or ID_NAME.search(name):
        return False
    if matching_share(sample.distinct, r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d|$)") == 1:  # such as 2024013109
        return False
    if np.isinf(arrow_convert.numbers(sample.distinct)).any():
        return False
    seconds = seconds_of(sample.distinct, epoch=True)
    seconds = seconds[~np.isnan(seconds)]
    return bool(len(seconds) and _EPOCH_YEARS[0] < seconds.min() and seconds.max() < _EPOCH_YEARS[1])
