"""What users pass as data, as the sources that the readers take."""

from collections.abc import Sequence
from typing import Any

from ..feeds import sources


def parts_of(given: Sequence[Any]) -> list[Any]:
    """Files and Arrow tables, from paths and frames."""
    return [found for part in given for found in (sources.expand([part]) if isinstance(part, str) else [_table(part)])]


def _table(frame: Any) -> Any:
    return sources.as_table(frame)
