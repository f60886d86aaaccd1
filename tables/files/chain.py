"""A save and the saves that it builds on, and which of their files concern a shard."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...protos.errors import InputError
from ..filesystem.path import SavedFile, StoragePath
from ..kernels.hashing import buckets_of
from ..kernels.unique import owned_by
from .columns import KEY, keys_in
from .manifest import Manifest, SavedStore, read_manifest


class SavedFolder(NamedTuple):
    place: StoragePath
    manifest: Manifest


class ShardFiles(NamedTuple):
    """What one shard saved of one store, in one folder."""

    place: StoragePath
    saved: SavedStore
    shard: int
    shards: int

    def verify(self) -> None:
        for file in self.saved.files:
            self.place.verify(file)

    def read(
        self, file: SavedFile | None, shard: int, shards: int, columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """The rows of one of its files that belong to `shard` of `shards`."""
        own = buckets_of(shard, shards)
        held = buckets_of(self.shard, self.shards)
        if file and held.start < own.stop and own.start < held.stop:
            within = own.start <= held.start and held.stop <= own.stop
            for group in self.place.read_parquet(file.name, columns):
                yield group if within else group.filter(owned_by(keys_in(group), shard, shards))

    def keys(self, file: SavedFile | None, shard: int = 0, shards: int = 1) -> Iterator[NDArray[np.uint64]]:
        return map(keys_in, self.read(file, shard, shards, [KEY]))


def read_chain(folder: str) -> list[SavedFolder]:
    """Oldest first."""
    links = [SavedFolder(StoragePath(folder), read_manifest(folder))]
    while base := links[-1].manifest.base:
        needing = links[-1].place
        place = links[-1].place.join(base.path)
        try:
            manifest = read_manifest(place.address)
        except InputError as error:
            raise InputError(f"{needing} holds only the changes since {place}, but {error}") from None
        if manifest.id != base.id or any(link.manifest.id == base.id for link in links):
            raise InputError(f"{needing} holds only the changes since a save in {place}, which has been replaced")
        links.append(SavedFolder(place, manifest))
    return links[::-1]


def shard_files_of(chain: Sequence[SavedFolder], name: str, store: str) -> list[list[ShardFiles]]:
    """For each folder that a sparse table needs, oldest first, what its shards saved."""
    layers = []
    for place, manifest in reversed(chain):
        table = manifest.sparse_tables[name]
        stores = table.stores.get(store, [])
        layers.append([ShardFiles(place, saved, shard, len(stores)) for shard, saved in enumerate(stores)])
        if not table.incremental:
            break
    return layers[::-1]
