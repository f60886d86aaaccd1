"""The servers. A shard holds its part of every table of one kind, and keeps nothing outside mapped files.

So a restarted shard has lost nothing, and a process on the same node can build a second object over the same
files and call it directly. Every call takes one argument that holds all its arrays: Ray then ships one object.
"""

from __future__ import annotations

import contextlib
import copy
import uuid
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import InputError, JobError
from ...protos.table_pb2 import DenseTableProto, SparseTableProto
from ..kernels.hashing import salt
from ..memory.mapped_file import OutOfMemory
from ..memory.shm_dir import ShmDir
from ..optim.schedules import Timestep
from ..storage.dedup import RequestId
from ..storage.dense import DensePartition
from ..storage.geo import GeoPartition
from ..storage.sparse import SparsePartition
from .wire_format import gradient_codec, value_codec

Part = TypeVar("Part")


class Shard(Generic[Part]):
    kind: ClassVar[str]
    description: ClassVar[type[SparseTableProto | DenseTableProto]]

    def __init__(self, job_id: str, number: int, shards: int, must_exist: bool = False) -> None:
        self.number = number
        self.shards = shards
        self._folder = ShmDir(job_id, f"{self.kind}-shard-{number}", must_exist=must_exist)
        self._parts: dict[str, Part] = {}
        self._draft: tuple[str, Collection[str]] | None = None  # set in a view that `in_draft` makes
        self._views: dict[str, Shard[Part]] = {}  # by draft id

    def create(self, table: SparseTableProto | DenseTableProto) -> None:
        """May be repeated."""
        if (existing := self.describe(table.name)) is None:
            part = self._open(self._stem(table.name), copy.copy(table))
            draft = self._folder.path / uuid.uuid4().hex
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
            # A published draft's files keep their names, and its description is a link to them.
            stem = self._stem(name).with_suffix(".table").resolve().with_suffix("")
            self._parts[name] = self._open(stem, table)
        return self._parts[name]

    def run(self, work: tuple[Callable[..., Any], str, tuple[Any, ...]]) -> Any:
        """Call a function with one table's part, and further arguments."""
        function, name, arguments = work
        return function(self.part(name), *arguments)

    def visit(self, work: tuple[Callable[..., Any], tuple[Any, ...]]) -> Any:
        """Call a function with the whole shard and the folder of its files, and further arguments."""
        function, arguments = work
        return function(self, self._folder.path, *arguments)

    def in_draft(self, work: tuple[str, Collection[str], str, tuple[Any, ...]]) -> Any:
        """Call a method on a draft's view of this shard, where all tables but the `existing` ones are the draft's."""
        draft_id, existing, method, arguments = work
        view = self._views.get(draft_id)
        if view is None:
            view = self._views[draft_id] = copy.copy(self)
            view._draft = (draft_id, existing)
            view._parts = {}
        return getattr(view, method)(*arguments)

    def publish(self, draft_ids: Mapping[str, str]) -> None:
        """Give each name to the table of that draft, and remove its rivals' drafts. May be repeated, by anyone.

        Raises JobError if a table's files are not here.
        """
        for name, draft_id in draft_ids.items():
            link = self._stem(name).with_suffix(".table")
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                link.symlink_to(f"{link.stem}-{draft_id}.table")
                self._remove_drafts(f"{link.stem}-*", keep=[f"{link.stem}-{draft_id}"])
            if not link.exists():
                raise JobError(
                    f"the mapped files of table {name!r} on {self.kind} shard {self.number} are gone "
                    f"({self._folder.path}), and with them its rows; start a new Cluster, and load the last save"
                )

    def discard(self, work: tuple[str, Collection[str]]) -> None:
        """End a draft, and remove its tables but for those of the given names."""
        draft_id, kept_names = work
        self._views.pop(draft_id, None)
        self._remove_drafts(f"*-{draft_id}*", keep=[self._stem(name).name for name in kept_names])

    def _remove_drafts(self, pattern: str, keep: Collection[str]) -> None:
        """Remove the files that match, unless they begin with one of `keep`. Their names begin as `_stem` says."""
        for path in self._folder.path.glob(pattern):
            if not path.name.startswith(tuple(keep)):
                draft_id = path.stem.split("-")[1]
                self._views.pop(draft_id, None)
                path.unlink(missing_ok=True)

    def _stem(self, name: str) -> Path:
        """How the names of a table's files begin: a hash of its name and, in a draft, a dash and the draft's id."""
        stem = f"{salt(name):016x}"
        if self._draft is not None:
            draft_id, existing = self._draft
            if name not in existing:
                stem += f"-{draft_id}"
        return self._folder.path / stem

    def _open(self, stem: Path, table: Any) -> Part:
        raise NotImplementedError


class SparseRequest(NamedTuple):
    """Push, then pull, for any number of tables."""

    pushes: dict[str, tuple[NDArray[np.uint64], NDArray[Any]]]
    pulls: dict[str, NDArray[np.uint64]]
    request_id: RequestId
    at: Timestep | None
    batches: int  # how many the pushes sum up
    create: frozenset[str]  # the tables in which a pull creates rows
    served: bool
    counts: dict[str, NDArray[Any]] | None = None  # how often each pulled key occurs, where admission asks
    packed: bool = False  # gradients and values are in each table's `wire_precision`


class SparseShard(Shard[SparsePartition]):
    kind = "sparse"
    description = SparseTableProto

    def exchange(self, call: SparseRequest) -> dict[str, NDArray[Any]]:
        for name, (keys, grads) in call.pushes.items():
            part = self.part(name)
            codec = call.packed and gradient_codec(part.table)
            part.push(keys, codec.unpacked(grads) if codec else grads, call.request_id, call.at, call.batches)
        reply: dict[str, NDArray[Any]] = {}
        for name, keys in call.pulls.items():
            part = self.part(name)
            counts = (call.counts or {}).get(name)
            values = part.pull(keys, create=name in call.create, served=call.served, counts=counts)
            codec = call.packed and value_codec(part.table)
            reply[name] = codec.packed(values) if codec else values
        return reply

    def _open(self, stem: Path, table: SparseTableProto) -> SparsePartition:
        return GeoPartition(stem, table) if table.geo_trainers else SparsePartition(stem, table, self.shards)


class DenseRequest(NamedTuple):
    """Apply gradients and add deltas, then pull. A table that is given a delta is always pulled."""

    grads: dict[str, NDArray[np.float32]]
    deltas: dict[str, NDArray[np.float32]]
    pulls: tuple[str, ...]
    request_id: RequestId
    at: Timestep | None
    served: bool


class DenseShard(Shard[DensePartition]):
    kind = "dense"
    description = DenseTableProto

    def exchange(self, call: DenseRequest) -> dict[str, NDArray[np.float32]]:
        for name, grad in call.grads.items():
            self.part(name).push(grad, call.request_id, call.at)
        values = {name: self.part(name).add(delta, call.request_id) for name, delta in call.deltas.items()}
        return values | {name: self.part(name).pull(served=call.served) for name in call.pulls}

    def _open(self, stem: Path, table: DenseTableProto) -> DensePartition:
        return DensePartition(stem, table, self.number, self.shards)
