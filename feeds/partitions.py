"""Hive partitions: the columns that are written in the names of a file's folders, as in `day=3/part-0.parquet`."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from ..protos.credentials import escape_passwords
from ..tables.filesystem.files import is_address

if TYPE_CHECKING:
    import pyarrow as pa

Partition = tuple[tuple[str, str | None], ...]  # each column's name and its value, which is None if it is missing

_MISSING = "__HIVE_DEFAULT_PARTITION__"


@lru_cache(4096)
def partition_of(path: str) -> Partition:
    """Return the values in the names of a file's folders. Of two with one name, the nearer to the file counts."""
    if is_address(path):
        path = unquote(urlsplit(escape_passwords(path)).path)
    values = {}
    for folder in path.split("/")[:-1]:
        name, equals, value = folder.partition("=")
        if name and equals:
            values[unquote(name)] = None if value == _MISSING else unquote(value)
    return tuple(values.items())


def with_partition(table: pa.Table, partition: Partition) -> pa.Table:
    """Append a column for each of a partition's values."""
    import pyarrow as pa

    for name, value in partition:
        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table
