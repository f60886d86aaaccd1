"""Runs file work for every shard at once: on the shard if it sees the files, else here, with its rows streamed."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ..filesystem.path import StoragePath
from ..filesystem.retries import best_effort
from ..service.clients import SparseClient
from ..service.remote import Channel
from ..storage.sparse import SparsePartition

T = TypeVar("T")

_MOST_AT_ONCE = 64


def in_threads(work: Callable[[int], T], count: int) -> list[T]:
    """Waits for all, also when one fails."""
    with ThreadPoolExecutor(min(max(count, 1), _MOST_AT_ONCE)) as pool:
        return list(pool.map(work, range(count)))


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Another thread makes the next item while the caller works on this one. No item may be None."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


class ShardIO:
    """One store of one table, on every shard."""

    def __init__(self, client: SparseClient, name: str, store: str, files: Sequence[tuple[StoragePath, str]]) -> None:
        self._links = client.links
        self._name = name
        self._store = store
        self._sees_files = client.run(_sees, name, [([(p.address, file) for p, file in files],)] * len(client.links))

    def run(self, work: Callable[..., T], *arguments: Any) -> list[T]:
        """Call `work(store, shard, shards, *arguments)` for each shard."""

        def for_shard(shard: int) -> T:
            distant = _DistantStore(self._links[shard], self._name, self._store)
            own = (shard, len(self._links))
            if self._sees_files[shard]:
                return distant.apply(work, *own, *arguments)  # type: ignore[no-any-return]
            return work(distant, *own, *arguments)

        return in_threads(for_shard, len(self._links))

    def call(self, method: str, *arguments: Any) -> list[Any]:
        stores = [_DistantStore(link, self._name, self._store) for link in self._links]
        return in_threads(lambda shard: getattr(stores[shard], method)(*arguments), len(stores))


class _DistantStore:
    """Has a Store's methods, each of them a call to its shard."""

    def __init__(self, link: Channel, name: str, store: str) -> None:
        self._link = link
        self._name = name
        self._store = store

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._link.call("run", (_with_store, self._name, (self._store, function, arguments))).result()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self.apply, _call_method, method)


def _with_store(part: SparsePartition, store: str, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    return function(part.store(store), *arguments)


def _call_method(store: Any, method: str, *arguments: Any) -> Any:
    return getattr(store, method)(*arguments)


def _sees(_: SparsePartition, files: Sequence[tuple[str, str]]) -> bool:
    """Whether this shard can use the files. After an error the caller does the file work, which is always safe."""
    with best_effort():
        return all(StoragePath(folder).has_file(name) for folder, name in files)
    return False
