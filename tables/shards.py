"""The servers. A shard holds its part of every table of one kind, and keeps nothing outside mapped files.

So a restarted shard has lost nothing, and a process on the same node can build a second object over the same
files and call it directly. Every call takes one argument that holds all its arrays: Ray then ships one object.
"""

from __future__ import annotations

import copy
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..protos.errors import InputError
from ..protos.table_pb2 import DenseTableProto, SparseTableProto
from .dense import DensePart
from .folders import Folder
from .geo import GeoPart
from .hashing import salt
from .ledger import Receipt
from .mapped import OutOfMemory
from .schedules import Position
from .sparse import SparsePart
from .wire import gradient_packing, value_packing

Part = TypeVar("Part")


class Shard(Generic[Part]):
    kind: ClassVar[str]
    description: ClassVar[type[SparseTableProto | DenseTableProto]]

    def __init__(self, job_id: str, number: int, shards: int, must_exist: bool = False) -> None:
        self.number, self.shards = number, shards
        self._folder = Folder(job_id, f"{self.kind}-shard-{number}", must_exist=must_exist)
        self._parts: dict[str, Part] = {}

    def create(self, table: SparseTableProto | DenseTableProto) -> None:
        """May be repeated."""
        if (existing := self.describe(table.name)) is None:
            part, draft = self._open(self._stem(table.name), copy.copy(table)), self._folder.path / uuid.uuid4().hex
            try:
                draft.write_bytes(table.SerializeToString())
            except OSError as error:
                raise OutOfMemory(f"cannot write to {self._folder.path}: {error.strerror}. Make room there.") from None
            draft.replace(self._stem(table.name).with_suffix(".table"))
            self._parts[table.name] = part
        elif existing != table:
            raise InputError(f"there is already a {self.kind} table {table.name!r}, with other settings")

    def describe(self, name: str) -> Any:
        """A table's description, or None if there is no such table."""
        path = self._stem(name).with_suffix(".table")
        return self.description.FromString(path.read_bytes()) if path.exists() else None

    def part(self, name: str) -> Part:
        if name not in self._parts:
            if (table := self.describe(name)) is None:
                raise InputError(f"there is no {self.kind} table {name!r}; its cluster may have been closed")
            self._parts[name] = self._open(self._stem(name), table)
        return self._parts[name]

    def run(self, work: tuple[Callable[..., Any], str, tuple[Any, ...]]) -> Any:
        """Call a function with one table's part, and further arguments."""
        function, name, arguments = work
        return function(self.part(name), *arguments)

    def visit(self, work: tuple[Callable[..., Any], tuple[Any, ...]]) -> Any:
        """Call a function with the whole shard and the folder of its files, and further arguments."""
        function, arguments = work
        return function(self, self._folder.path, *arguments)

    def _stem(self, name: str) -> Path:
        return self._folder.path / f"{salt(name):016x}"

    def _open(self, stem: Path, table: Any) -> Part:
        raise NotImplementedError


class SparseExchange(NamedTuple):
    """Push, then pull, for any number of tables."""

    pushes: dict[str, tuple[NDArray[np.uint64], NDArray[Any]]]
    pulls: dict[str, NDArray[np.uint64]]
    receipt: Receipt
    at: Position | None
    batches: int  # how many the pushes sum up
    create: frozenset[str]  # the tables in which a pull creates rows
    served: bool
    counts: dict[str, NDArray[Any]] | None = None  # how often each pulled key occurs, where admission asks
    packed: bool = False  # gradients and values are in each table's `wire_precision`


class SparseShard(Shard[SparsePart]):
    kind, description = "sparse", SparseTableProto

    def exchange(self, call: SparseExchange) -> dict[str, NDArray[Any]]:
        for name, (keys, grads) in call.pushes.items():
            part = self.part(name)
            packing = call.packed and gradient_packing(part.table)
            part.push(keys, packing.unpacked(grads) if packing else grads, call.receipt, call.at, call.batches)
        reply: dict[str, NDArray[Any]] = {}
        for name, keys in call.pulls.items():
            part, counts = self.part(name), (call.counts or {}).get(name)
            values = part.pull(keys, create=name in call.create, served=call.served, counts=counts)
            packing = call.packed and value_packing(part.table)
            reply[name] = packing.packed(values) if packing else values
        return reply

    def _open(self, stem: Path, table: SparseTableProto) -> SparsePart:
        return GeoPart(stem, table) if table.geo_trainers else SparsePart(stem, table, self.shards)


class DenseExchange(NamedTuple):
    """Apply gradients and add deltas, then pull. A table that is given a delta is always pulled."""

    grads: dict[str, NDArray[np.float32]]
    deltas: dict[str, NDArray[np.float32]]
    pulls: tuple[str, ...]
    receipt: Receipt
    at: Position | None
    served: bool


class DenseShard(Shard[DensePart]):
    kind, description = "dense", DenseTableProto

    def exchange(self, call: DenseExchange) -> dict[str, NDArray[np.float32]]:
        for name, grad in call.grads.items():
            self.part(name).push(grad, call.receipt, call.at)
        values = {name: self.part(name).add(delta, call.receipt) for name, delta in call.deltas.items()}
        return values | {name: self.part(name).pull(served=call.served) for name in call.pulls}

    def _open(self, stem: Path, table: DenseTableProto) -> DensePart:
        return DensePart(stem, table, self.number, self.shards)
