"""A save and the saves that it builds on, and which of their files concern a shard."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...protos.errors import InputError
from ..filesystem.path import SavedFile, StoragePath
from ..kernels.buckets import ALL_BUCKETS, BucketMap, Buckets, in_buckets
from .columns import KEY, keys_in
from .manifest import Manifest, SavedStore, read_manifest


class SavedFolder(NamedTuple):
    """One save or export, with its manifest read."""

    folder: StoragePath
    manifest: Manifest


class ShardFiles(NamedTuple):
    """What one shard saved of one store, in one folder."""

    folder: StoragePath
    saved: SavedStore
    shard: int
    shards: int

    @property
    def buckets(self) -> Buckets:
        return frozenset(self.saved.buckets or BucketMap.even(self.shards).of(self.shard))

    def verify(self) -> None:
        """Check the files' sizes and checksums. Raises InputError for one that is damaged."""
        for file in self.saved.files:
            self.folder.verify(file)

    def read(self, file: SavedFile | None, wanted: Buckets, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yield the rows of one of its files that fall in the `wanted` buckets, a row group at a time."""
        held = self.buckets
        if file and held & wanted:
            for group in self.folder.read_parquet(file.name, columns):
                yield group if held <= wanted else group.filter(in_buckets(keys_in(group), wanted))

    def keys(self, file: SavedFile | None, wanted: Buckets = ALL_BUCKETS) -> Iterator[NDArray[np.uint64]]:
        """Yield the keys of the rows that `read` gives."""
        return map(keys_in, self.read(file, wanted, [KEY]))


def read_chain(folder: str, *, since: str | None = None) -> list[SavedFolder]:
    """Return a save and those that it builds on, oldest first. Raises InputError if one is gone or replaced.

    If the save with the id `since` is among them, only the later ones are read.
    """
    chain = [SavedFolder(StoragePath(folder), read_manifest(folder))]
    while (base := chain[-1].manifest.base) and base.id != since:
        increment = chain[-1].folder
        earlier = increment.join(base.path)
        try:
            manifest = read_manifest(earlier.address)
        except InputError as error:
            raise InputError(f"{increment} holds only the changes since {earlier}, but {error}") from None
        if manifest.id != base.id or any(save.manifest.id == base.id for save in chain):
            raise InputError(f"{increment} holds only the changes since a save in {earlier}, which has been replaced")
        chain.append(SavedFolder(earlier, manifest))
    return chain[::-1]


def shard_files_of(chain: Sequence[SavedFolder], name: str, store: str) -> list[list[ShardFiles]]:
    """Return a store's layers: for each save that it needs, oldest first, the files of that save's shards."""
    layers = []
    for folder, manifest in reversed(chain):
        table = manifest.sparse_tables[name]
        stores = table.stores.get(store, [])
        layers.append([ShardFiles(folder, saved, shard, len(stores)) for shard, saved in enumerate(stores)])
        if not table.incremental:
            break
    return layers[::-1]
