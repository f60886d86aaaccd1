"""Recognising Delta, Iceberg and Hudi tables, whose folders also keep files that the table no longer holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..tables.filesystem.files import is_address
from ..tables.filesystem.ranges import map_paths
from ..tables.filesystem.retries import best_effort

_ENDINGS = (".parquet", ".orc", ".avro", ".metadata.json")  # of such a table's files


class _Kind(NamedTuple):
    title: str
    log_folder: str  # lies in the table's own folder
    log_file: str  # part of the name of a file in there, where the folder's name proves nothing
    reader: str  # in Ray Data


_KINDS = (
    _Kind("a Delta table", "_delta_log", "", "read_delta"),
    _Kind("a Hudi table", ".hoodie", "", "read_hudi"),
    _Kind("an Iceberg table", "metadata", ".metadata.json", "read_iceberg"),
)


def lake_tables_among(files: Iterable[str]) -> list[str]:
    """Return a sentence, with the remedy, for each such table that some of these files lie in."""
    folders = list(dict.fromkeys(folder for file in files for folder in _folders_above(file)))
    return [
        f"{folder.partition('?')[0]} is {kind.title}, whose folder also keeps rows that were deleted or replaced; "
        f"read it with Ray Data's ray.data.{kind.reader} and pass the dataset, or export it to plain Parquet"
        for folder, kind in zip(folders, map_paths(_kind_of, folders), strict=True)
        if kind
    ]


def _folders_above(file: str) -> Iterator[str]:
    """Yield the folders above a file that could be a table's, from the nearest, with the options of its address."""
    location, mark, options = file.partition("?") if is_address(file) else (file, "", "")
    parts = location.split("/")
    if location.endswith(_ENDINGS):
        for depth in range(len(parts) - 1, 2 if is_address(file) else 1, -1):
            if parts[depth - 1] and "=" not in parts[depth - 1]:  # a partition is only part of a table
                yield "/".join(parts[:depth]) + mark + options


def _kind_of(folder: str) -> _Kind | None:
    from pyarrow.fs import FileType

    from ..tables.filesystem.path import StoragePath

    with best_effort():  # the user may have no right to look above the files
        for kind in _KINDS:
            log = StoragePath(folder).join(kind.log_folder)
            is_there = log.info().type == FileType.Directory
            if is_there and (not kind.log_file or any(kind.log_file in name for name in log.names())):
                return kind
    return None
