"""What users pass as data, as the sources that the readers take."""

from collections.abc import Sequence
from typing import Any

from ..feeds import sources


def sources_in(given: Sequence[Any], *, counted: bool = True) -> list[Any]:
    """Expand paths into files, and turn frames into Arrow tables or streams of them.

    Unless `counted`, a stream need not know how long it is. Raises InputError for what is none of these.
    """
    return [
        found
        for part in given
        for found in (sources.expand([part]) if isinstance(part, str) else [_table(part, counted)])
    ]


def _table(frame: Any, counted: bool) -> Any:
    if isinstance(frame, sources.TableStream):
        return frame
    if type(frame).__module__.startswith("ray.data."):
        from ..actors.ray_data import stream_of

        return stream_of(frame, counted=counted)
    return sources.as_table(frame)
