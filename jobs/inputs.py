"""What users pass as data, as the sources that the readers take."""

import os
from collections.abc import Sequence
from typing import Any

from ..feeds import sources
from ..feeds.frames import as_table
from ..feeds.lake_tables import lake_tables_among
from ..protos.errors import InputError
from .report.diagnostics import logger


def sources_in(given: Sequence[Any], header: Sequence[str] = (), *, counted: bool = True) -> list[Any]:
    """Expand paths into files, and turn frames into Arrow tables or streams of them.

    `header` names the columns of a frame that only numbers them. Unless `counted`, a stream need not know how long it
    is. Raises InputError for what is none of these.
    """
    found = [sources.expand([part]) if isinstance(part, str) else [_table(part, header, counted)] for part in given]
    _check_for_lake_tables(given, found)
    return [source for sources_of_part in found for source in sources_of_part]


def _table(frame: Any, header: Sequence[str], counted: bool) -> Any:
    if isinstance(frame, sources.TableStream):
        return frame
    if type(frame).__module__.startswith("ray.data."):
        from ..actors.ray_data import stream_of

        return stream_of(frame, counted=counted)
    table = as_table(frame)
    is_numbered = table.column_names == [str(number) for number in range(len(header))]
    return table.rename_columns(list(header)) if is_numbered else table


def _check_for_lake_tables(given: Sequence[Any], found: Sequence[list[Any]]) -> None:
    """Refuse a folder or glob of such a table. Files that are named one by one may have come from its log."""
    named: list[str] = []
    listed: list[str] = []
    for part, files in zip(given, found, strict=True):
        if isinstance(part, str):
            is_one_file = files in ([part], [os.path.abspath(os.path.expanduser(part))])
            (named if is_one_file else listed).extend(files)
    for problem in lake_tables_among(listed):
        raise InputError(problem)
    for problem in lake_tables_among(named):
        logger.warning(f"Make sure that these files are current: {problem}.")
