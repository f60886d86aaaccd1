"""manifest.json: what a folder holds. A folder without one holds nothing."""

import json
import re
import secrets
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.protobuf import text_format

from ...protos.credentials import redacted
from ...protos.errors import InputError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ..filesystem.path import MissingFile, SavedFile, StoragePath
from ..kernels.buckets import ALL_BUCKETS
from ..storage.store import TableClock

MANIFEST = "manifest.json"
FORMAT = "rayps-tables"
VERSION = 2  # a save that names no buckets is written as version 1

_FILE_NAME = re.compile(r"[\w-]+\.parquet")


class SavedStore(NamedTuple):
    """One shard's rows, or its counts of the keys that wait for admission."""

    keys: int  # how many it held; in an increment, the files have only those that changed
    clocks: TableClock
    rows: SavedFile
    deleted: SavedFile | None = None
    buckets: tuple[int, ...] | None = None  # that its shard owned, unless every shard had its even run

    @property
    def files(self) -> list[SavedFile]:
        return [self.rows, self.deleted] if self.deleted else [self.rows]


@dataclass
class SavedTable:
    """One table's entry in a manifest."""

    description: Any  # a SparseTableProto or a DenseTableProto
    stores: dict[str, list[SavedStore]]  # "rows", and with admission by count "waiting": one for each shard
    incremental: bool = False  # its files hold the changes since the base
    derived: bool = False  # the values to serve must be worked out from the stored ones

    @property
    def rows_by_shard(self) -> list[int]:
        """How many keys of a sparse table, or params of a dense one, each shard held."""
        return [store.keys for store in self.stores["rows"]]

    @property
    def bytes_by_shard(self) -> list[int]:
        """The size of each shard's files in this folder, without those of the base."""
        shards = zip(*self.stores.values(), strict=True)
        return [sum(file.bytes for store in stores for file in store.files) for stores in shards]

    @property
    def files(self) -> list[SavedFile]:
        return [file for stores in self.stores.values() for store in stores for file in store.files]

    def clocks(self, shard: int, shards: int) -> TableClock:
        """Return the clocks for a shard to load: its own, or the latest if the number of shards has changed."""
        saved = [store.clocks for store in self.stores["rows"]]
        return saved[shard] if shards == len(saved) else max(saved)


class Base(NamedTuple):
    """The earlier save that an increment builds on."""

    path: str  # relative, so that a chain can be moved as a whole
    id: str


@dataclass
class Manifest:
    """What a saved folder holds: its tables by name, the caller's `extra`, and its base if it is an increment."""

    sparse_tables: dict[str, SavedTable] = field(default_factory=dict)
    dense_tables: dict[str, SavedTable] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    values_only: bool = False  # an export
    base: Base | None = None
    id: str = field(default_factory=lambda: f"{secrets.randbits(63) | 1:016x}")
    version: int = 1

    @property
    def sparse(self) -> list[SparseTableProto]:
        return [table.description for table in self.sparse_tables.values()]

    @property
    def dense(self) -> list[DenseTableProto]:
        return [table.description for table in self.dense_tables.values()]

    @property
    def files(self) -> list[SavedFile]:
        return [file for table in (*self.sparse_tables.values(), *self.dense_tables.values()) for file in table.files]


def write_manifest(folder: StoragePath, manifest: Manifest) -> None:
    """Write the manifest atomically, which completes the save. Credentials in `extra` are redacted."""
    names_buckets = any(store.buckets for table in manifest.sparse_tables.values() for store in table.stores["rows"])
    content = {
        "format": FORMAT,
        "version": VERSION if names_buckets else manifest.version,
        "id": manifest.id,
        "values_only": manifest.values_only,
        "base": manifest.base and manifest.base._asdict(),
        "sparse": [_table_as_json(table) for table in manifest.sparse_tables.values()],
        "dense": [_table_as_json(table) for table in manifest.dense_tables.values()],
        "extra": redacted(json.loads(json.dumps(manifest.extra))),
    }
    folder.write_atomic(MANIFEST, json.dumps({**content, "crc32": _checksum(content)}, indent=1).encode())


def read_manifest(folder: str) -> Manifest:
    """Read a saved folder's manifest. Raises InputError if it is missing, damaged or of a newer version."""
    source = StoragePath(folder)
    path = f"{source}/{MANIFEST}"
    try:
        text = source.read(MANIFEST)
    except MissingFile as error:
        raise MissingFile(f"{error}: this is not a folder of saved tables, or the save did not finish") from None
    try:
        content = json.loads(text)
        if content["format"] != FORMAT:
            raise InputError(f"{path} does not describe rayps tables")
        if content["version"] > VERSION:
            raise InputError(
                f"{path} has format version {content['version']}, which is newer than {VERSION}: upgrade rayps"
            )
        if content.pop("crc32") != _checksum(content):
            raise InputError(f"{path} is damaged: its checksum is not the one that was saved")
        return Manifest(
            _tables_of(content["sparse"], SparseTableProto),
            _tables_of(content["dense"], DenseTableProto),
            content["extra"],
            content["values_only"],
            content["base"] and Base(**content["base"]),
            content["id"],
            content["version"],
        )
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError, text_format.ParseError) as error:
        raise InputError(f"{path} is damaged, or was not written by rayps: {error!r}") from None


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _table_as_json(table: SavedTable) -> dict[str, Any]:
    def as_json(store: SavedStore) -> dict[str, Any]:
        return {
            "keys": store.keys,
            "clocks": store.clocks._asdict(),
            "rows": store.rows._asdict(),
            "deleted": store.deleted and store.deleted._asdict(),
            **({"buckets": list(store.buckets)} if store.buckets else {}),
        }

    return {
        "name": table.description.name,
        "description": text_format.MessageToString(table.description, as_one_line=True),
        "incremental": table.incremental,
        "derived": table.derived,
        "stores": {name: [as_json(store) for store in stores] for name, stores in table.stores.items()},
    }


def _tables_of(entries: list[dict[str, Any]], kind: type[Any]) -> dict[str, SavedTable]:
    return {
        entry["name"]: SavedTable(
            # A user's extension need not be registered in a process that only serves.
            text_format.Parse(entry["description"], kind(), allow_unknown_extension=True),
            {name: [_store_of(store) for store in stores] for name, stores in entry["stores"].items()},
            entry["incremental"],
            entry["derived"],
        )
        for entry in entries
    }


def _store_of(entry: dict[str, Any]) -> SavedStore:
    deleted = entry["deleted"] and SavedFile(**entry["deleted"])
    buckets = tuple(entry["buckets"]) if "buckets" in entry else None
    store = SavedStore(entry["keys"], TableClock(**entry["clocks"]), SavedFile(**entry["rows"]), deleted, buckets)
    if not ALL_BUCKETS.issuperset(buckets or ()):
        raise ValueError("a shard names a bucket that does not exist")
    for file in store.files:
        if not _FILE_NAME.fullmatch(file.name):
            raise ValueError(f"{file.name} is not the name of a file in this folder")
    return store
