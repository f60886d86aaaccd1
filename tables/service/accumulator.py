"""A shard's side of a synchronous step: keep each trainer's gradients, and apply their sum once all have come.

Gradients wait in files beside the shard's tables. So a trainer on its node needs no call, a restart loses none,
and a step that is sent again changes nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.hashing import salt
from ..kernels.unique import UniqueKeys
from ..memory.array_files import poll_until, read_arrays, write_arrays
from ..memory.mapped_file import MappedFile
from ..storage.dedup import RequestId
from .requests import DenseRequest, SparseRequest, SyncStep

Request = SparseRequest | DenseRequest

_PUSHES, _DISCARDED, _HEAD_WORDS = range(3)
PushPull = Callable[[Any], dict[str, NDArray[Any]]]


_COUNTS = "steps.applied"


def read_step_counts(folder: Path) -> NDArray[np.int64]:
    """Return a copy of an accumulator's counts, without the zeros at their end."""
    path = folder / _COUNTS
    counts = np.fromfile(path, np.int64) if path.exists() else np.zeros(0, np.int64)
    return counts[: np.flatnonzero(counts).max(initial=-1) + 1]


def write_step_counts(folder: Path, counts: NDArray[np.int64]) -> None:
    """Overwrite an accumulator's counts. With none, it begins anew for other trainers."""
    path = folder / _COUNTS
    if len(counts) or path.exists():
        file = MappedFile(path, path.suffix)
        file.reserve(counts.nbytes)
        words = file.array(np.int64, path.stat().st_size // 8)
        words[len(counts) :] = 0
        words[: len(counts)] = counts


class GradientAccumulator:
    """Gathers the gradients of each group's step in mapped files, and applies their sum.

    Any process on the shard's node may open one.
    """

    def __init__(self, folder: Path, groups: int) -> None:
        self._folder = folder
        self._file = MappedFile(folder / _COUNTS, Path(_COUNTS).suffix)
        self._file.reserve(8 * (_HEAD_WORDS + 2 * groups))
        self._head = self._file.array(np.int64, _HEAD_WORDS)
        # For each group: how many of its steps have been applied, and the count of pushes at the last of them.
        self._applied, self._pushes_at_last = self._file.array(np.int64, 2 * groups, 8 * _HEAD_WORDS).reshape(2, groups)

    @property
    def discarded_steps(self) -> int:
        return int(self._head[_DISCARDED])

    def push_pull(self, sync: SyncStep, request: Request, apply: PushPull) -> dict[str, NDArray[Any]]:
        """Take the request's gradients, wait for the steps that its pull needs, and pull. `apply` is the shard's."""
        if sync.step is not None and sync.step >= self._next_step(sync):
            needs_no_file = sync.size == 1 and sync.step == self._next_step(sync)
            paths = [] if needs_no_file else [self._path(sync, rank) for rank in range(sync.size)]
            if paths:
                write_arrays(paths[sync.rank], _gradients_of(request))
            with self._file:
                # A trainer's requests come in order, so the step that this one completes, if any, is its own.
                if sync.step == self._next_step(sync) and all(path.exists() for path in paths):
                    self._finish_step(sync, request, paths, apply)
                if sync.step < self._next_step(sync):
                    for path in paths:
                        path.unlink(missing_ok=True)
        poll_until(lambda: self._next_step(sync) >= sync.needs, self._folder)
        return apply(request._replace(pushes={}) if isinstance(request, SparseRequest) else request._replace(grads={}))

    def _finish_step(self, sync: SyncStep, request: Request, paths: Sequence[Path], apply: PushPull) -> None:
        lag = self._head[_PUSHES] + 1 - self._pushes_at_last[sync.group]
        if 0 < sync.max_lag <= lag:
            self._head[_DISCARDED] += 1
        else:
            by_rank = [
                _gradients_of(request) if rank == sync.rank else read_arrays(paths[rank]) for rank in range(sync.size)
            ]
            request_id = RequestId(
                int(salt("group", sync.group, sync.first_step)) >> 1 | 1, int(self._applied[sync.group]) + 1
            )
            apply(_summed(request, by_rank)._replace(request_id=request_id))
        self._head[_PUSHES] += 1
        self._pushes_at_last[sync.group] = self._head[_PUSHES]
        self._applied[sync.group] += 1

    def _next_step(self, sync: SyncStep) -> int:
        return sync.first_step + int(self._applied[sync.group])

    def _path(self, sync: SyncStep, rank: int) -> Path:
        return self._folder / f"gradients-{sync.group}-{sync.step}-{rank}"


def _gradients_of(request: Request) -> list[NDArray[Any]]:
    if isinstance(request, DenseRequest):
        return [request.grads[name] for name in sorted(request.grads)]
    return [array for name in sorted(request.pushes) for array in request.pushes[name]]


def _summed(request: Request, by_rank: Sequence[Sequence[NDArray[Any]]]) -> Request:
    """The request with the whole group's gradients, added in the order of rank so that a run repeats, and no pull."""
    columns = list(zip(*by_rank, strict=True))
    if isinstance(request, DenseRequest):
        grads = {name: sum(parts[1:], parts[0]) for name, parts in zip(sorted(request.grads), columns, strict=True)}
        return request._replace(grads=grads, pulls=())
    pushes = {}
    for name, keys, rows in zip(sorted(request.pushes), columns[::2], columns[1::2], strict=True):
        distinct = UniqueKeys.of(np.concatenate(keys), 1)
        pushes[name] = distinct.keys, distinct.summed(np.concatenate(rows))
    return request._replace(pushes=pushes, pulls={})
