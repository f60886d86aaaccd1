"""Has every shard save or load at once: itself if it sees the files, and else here, with its rows streamed."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

from ..files.chain import ShardFiles
from ..files.manifest import SavedStore
from ..files.stores import LoadRequest, SaveRequest, load_store, save_store
from ..filesystem.path import StoragePath
from ..service.clients import SparseClient
from ..storage.store import RowStore

T = TypeVar("T")

_MOST_AT_ONCE = 64


def in_threads(work: Callable[[int], T], count: int) -> list[T]:
    """Call `work` with each number below `count`, side by side. It waits for all, also when one fails."""
    with ThreadPoolExecutor(min(max(count, 1), _MOST_AT_ONCE)) as pool:
        return list(pool.map(work, range(count)))


class ShardIO:
    """Saves or loads one store of one table on every shard. A shard that can read `files` does its own file work."""

    def __init__(self, client: SparseClient, name: str, store: str, files: Sequence[tuple[StoragePath, str]]) -> None:
        self._shards = client.shards
        self._buckets = client.buckets
        self.stores = [cast(RowStore, client.store(shard, name, store)) for shard in range(len(self._shards))]
        addresses = [(folder.address, file) for folder, file in files]
        self._sees_files = client.broadcast(lambda shard: shard.sees(addresses))

    def save(self, request: SaveRequest) -> list[SavedStore]:
        """Write the store's files, and return what each shard wrote."""

        def save(shard: int) -> SavedStore:
            if self._sees_files[shard]:
                return self._shards[shard].save_store(request).result()
            return save_store(self.stores[shard], shard, self._buckets, request)

        return in_threads(save, len(self._shards))

    def load(self, request: LoadRequest) -> bool:
        """Replace the rows by a save's. Returns whether they all had room."""

        def load(shard: int) -> bool:
            if self._sees_files[shard]:
                return self._shards[shard].load_store(request).result()
            return load_store(self.stores[shard], shard, self._buckets, request)

        return all(in_threads(load, len(self._shards)))

    def verify(self, files: Sequence[ShardFiles]) -> None:
        """Check the files' sizes and checksums, each on one shard. Raises InputError for one that is damaged."""

        def verify(shard: int) -> None:
            assigned = [saved for saved in files if saved.shard * len(self._shards) // saved.shards == shard]
            if self._sees_files[shard]:
                self._shards[shard].verify_files(assigned).result()
                return
            for saved in assigned:
                saved.verify()

        in_threads(verify, len(self._shards))

    def end_save(self, save_id: str) -> None:
        """Note that the rows now equal that save, so that the next may hold only their changes."""
        in_threads(lambda shard: self.stores[shard].end_save(int(save_id, 16)), len(self._shards))
