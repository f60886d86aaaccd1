"""The file on dense shard 0 that lists a Cluster's tables. `tables/catalog.py` has the protocol that uses it."""

import contextlib
import os
import pickle
from pathlib import Path
from typing import NamedTuple

from ...protos.errors import JobError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ..memory.locks import FileLock
from .table_files import CATALOG, write_file


class Entry(NamedTuple):
    """One table in the catalog."""

    table: SparseTableProto | DenseTableProto
    transaction_id: str


Entries = dict[str, Entry]  # by the table's name


def read_entries(folder: Path) -> Entries:
    """Read the catalog. Raises JobError if the file has gone."""
    try:
        entries: Entries = pickle.loads((folder / CATALOG).read_bytes())
    except FileNotFoundError:
        raise JobError(
            f"the mapped files of this Cluster are gone ({folder}), and with them its tables; "
            "start a new Cluster, and load the last save"
        ) from None
    return entries


def write_entries(folder: Path, entries: Entries) -> None:
    write_file(folder / CATALOG, pickle.dumps(entries))


def add_entries(folder: Path, offered: Entries) -> Entries:
    """Enter the tables whose names are free, and return the whole catalog."""
    read_entries(folder)  # for its error, if the folder has gone
    with contextlib.ExitStack() as stack:
        descriptor = os.open(folder / "catalog.lock", os.O_RDWR | os.O_CREAT, 0o600)
        stack.callback(os.close, descriptor)
        lock = FileLock(descriptor)
        stack.callback(lock.release, lock.acquire())
        entries = offered | read_entries(folder)
        write_entries(folder, entries)
    return entries
