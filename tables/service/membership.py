"""A shard's role under the current shard map. It lies in mapped files, so every process on the node obeys it."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...protos.errors import JobError
from ..kernels.buckets import BucketMap
from ..memory.mapped_file import MappedFile
from .remote import Channel
from .table_files import write_file

RETIRED = -1  # the version of a shard that serves no more

_VERSION, _REVISION = range(2)


class StaleMapError(JobError):
    """A call was made under an outdated shard map, and has been refused."""


class Role(NamedTuple):
    """What one shard process is, under one version of the shard map."""

    version: int
    number: int
    buckets: BucketMap  # for a dense shard, only the number of shards matters
    backup: Channel | None = None  # which is told of every change before the change is acknowledged
    primary: int | None = None  # the serial of the shard whose backup this is


class Membership:
    """Holds a shard's role, and lets in only the calls of its version. It has the `first` until it is given another."""

    def __init__(self, folder: Path, first: Role) -> None:
        self._path = folder / "role"
        self._file = MappedFile(folder / "role", ".version")
        self._file.reserve(16)
        self._words = self._file.array(np.int64, 2)
        self._loaded = 0, first

    @property
    def version(self) -> int:
        return int(self._words[_VERSION])

    @property
    def revision(self) -> int:
        """A number that grows with every assignment."""
        return int(self._words[_REVISION])

    @property
    def role(self) -> Role:
        if (revision := self.revision) != self._loaded[0]:
            self._loaded = revision, pickle.loads(self._path.read_bytes())
        return self._loaded[1]

    def assign(self, role: Role) -> None:
        write_file(self._path, pickle.dumps(role))
        self._words[_REVISION] += 1
        self._words[_VERSION] = role.version

    def close(self, version: int) -> None:
        """Let in only the calls of another version, and wait until those under way have ended."""
        self._words[_VERSION] = version
        self._file.lock.release(self._file.lock.acquire())

    @contextmanager
    def admitting(self, version: int) -> Iterator[None]:
        """Run the block as a call of this version. Raises StaleMapError if that is not the shard's."""
        holder = self._file.lock.acquire(shared=True)
        try:
            if version != self.version:
                raise StaleMapError(f"a shard has refused a call made under version {version} of the shard map")
            yield
        finally:
            self._file.lock.release(holder)
