"""Keeping a backup shard equal to its primary. After each call the primary ships what has changed, and waits."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..memory.mapped_file import MappedFile
from ..storage.index import SEGMENTS
from ..storage.store import RowStore
from ..storage.updates import DenseUpdate, SparseUpdate, Update
from .accumulator import read_step_counts, write_step_counts
from .membership import Membership, Role, StaleMapError
from .remote import Channel
from .table_files import Listing, read_listing, write_listing

StoreId = tuple[str, str]  # a table's stem, and the name of one of its stores
Stores = Callable[[Listing], Mapping[StoreId, Any]]  # opens the `RowStore`s or `DensePartition`s of a shard's tables

KEYS_AT_ONCE = 1 << 17  # of a copy or a move

_SENT, _RECEIVED = range(2)


class Shipment(NamedTuple):
    """What has changed on a primary since its last shipment."""

    sender: int  # its serial
    sequence: int
    listing: Listing
    step_counts: NDArray[np.int64]
    updates: dict[StoreId, Update]


class Mirror:
    """Both ends of replication, for the shard with this folder and serial. Any thread may call it."""

    def __init__(self, folder: Path, serial: int, membership: Membership) -> None:
        self._folder = folder
        self._serial = serial
        self._membership = membership
        self._shipped_under: Role | None = None
        self._shipped: dict[StoreId, Update] = {}  # the last of each store, without its rows
        self._shipped_rest: tuple[Listing, bytes] | None = None

    def ship(self, stores: Stores) -> None:
        """Return once the backup, if there is one, has every change made so far. Calls that wait share a shipment."""
        if self._membership.role.backup is None:
            return
        with self._file:
            role = self._membership.role
            if role is not self._shipped_under:
                self._shipped_under = role
                self._shipped = {}
                self._shipped_rest = None
            if role.backup:
                self._ship_to(role.backup, stores)

    def ship_all(self, stores: Stores) -> None:
        """Give a new backup every row, some at a time, while other calls go on."""
        self.ship(stores)  # which starts the journals
        for store in stores(read_listing(self._folder)).values():
            for segment in range(SEGMENTS if isinstance(store, RowStore) else 0):
                keys = store.keys_of(segment)
                for start in range(0, len(keys), KEYS_AT_ONCE):
                    with store.locked():
                        store.journal.add(keys[start : start + KEYS_AT_ONCE])
                    if len(store.journal.keys()) >= KEYS_AT_ONCE // 2:
                        self.ship(stores)
        self.ship(stores)

    def receive(self, shipment: Shipment, stores: Stores) -> None:
        """Apply a shipment, unless a later one has come. Raises StaleMapError if its sender is not the primary."""
        with self._file:
            if self._membership.role.primary != shipment.sender:
                raise StaleMapError("a shard that has been replaced cannot write to its former backup")
            if shipment.sequence <= self._sequences[_RECEIVED]:
                return
            write_listing(self._folder, shipment.listing)
            opened = stores(shipment.listing)
            for store_id, update in shipment.updates.items():
                update.apply(opened[store_id])
            write_step_counts(self._folder, shipment.step_counts)
            self._sequences[_RECEIVED] = shipment.sequence

    def wait_for_receipt(self) -> None:
        """Wait until a shipment that is being applied is whole."""
        with self._file:
            pass

    @cached_property
    def _file(self) -> MappedFile:
        """The file of the sequence numbers, which is also the lock. A shard without replicas needs none."""
        file = MappedFile(self._folder / "mirror", ".sequences")
        file.reserve(16)
        return file

    @cached_property
    def _sequences(self) -> NDArray[np.int64]:
        return self._file.array(np.int64, 2)

    def _ship_to(self, backup: Channel, stores: Stores) -> None:
        step_counts = read_step_counts(self._folder)  # before the rows, so that every step it counts is in them
        listing = read_listing(self._folder)
        opened = stores(listing)
        updates: dict[StoreId, Update] = {}
        for store_id, store in opened.items():
            kind = SparseUpdate if isinstance(store, RowStore) else DenseUpdate
            if update := kind.of(store, self._shipped.get(store_id)):
                updates[store_id] = update
        rest = listing, step_counts.tobytes()
        if not updates and rest == self._shipped_rest:
            return
        self._sequences[_SENT] += 1
        shipment = Shipment(self._serial, int(self._sequences[_SENT]), listing, step_counts, updates)
        backup.call("receive", shipment).result()
        self._shipped_rest = rest
        for store_id, update in updates.items():
            self._shipped[store_id] = update.acknowledge(opened[store_id])
