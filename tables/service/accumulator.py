"""A shard's side of a synchronous step: keep each trainer's gradients, and apply their sum once all have come.

Gradients wait in files beside the shard's tables. So a trainer on its node needs no call, a restart loses none,
and a step that is sent again changes nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.hashing import salt
from ..kernels.unique import UniqueKeys
from ..memory.array_files import poll_until, read_arrays, write_arrays
from ..memory.mapped_file import MappedFile
from ..storage.dedup import RequestId
from .shards import DenseRequest, DenseShard, SparseRequest

_PUSHES = 0
_DISCARDED = 1
_HEAD_WORDS = 2

Exchange = Any  # a SparseExchange or a DenseExchange


class Turn(NamedTuple):
    group: int
    rank: int
    size: int  # of the group
    groups: int
    first_step: int  # of the group's work at these shards
    step: int | None  # whose gradients the call brings
    needs: int  # the pull waits until the steps before this one have been applied
    max_lag: int  # above 0: drop a step if this many pushes have come since the group's last


def take_turn(shard: Any, folder: Path, turn: Turn, call: Exchange) -> dict[str, Any]:
    board = _board(shard, folder, turn.groups)
    if turn.step is not None and turn.step >= turn.first_step + board.applied[turn.group]:
        alone_and_next = turn.size == 1 and turn.step == turn.first_step + board.applied[turn.group]
        if not alone_and_next:
            write_arrays(_deposit(folder, turn.group, turn.step, turn.rank), _arrays_of(call))
        with board.file:
            _apply_whole_steps(shard, folder, board, turn, call, alone_and_next)
    poll_until(lambda: turn.first_step + board.applied[turn.group] >= turn.needs, folder)
    return shard.exchange(call._replace(pushes={}) if isinstance(call, SparseRequest) else call._replace(grads={}))


def discarded_steps(shard: DenseShard, folder: Path, groups: int) -> int:
    return int(_board(shard, folder, groups).head[_DISCARDED])


class _Board:
    def __init__(self, folder: Path, groups: int) -> None:
        words = _HEAD_WORDS + 2 * groups
        self.file = MappedFile(folder / "turns", ".board")
        self.file.reserve(8 * words)
        self.head = self.file.array(np.int64, _HEAD_WORDS)
        self.applied, self.pushes_at_last = self.file.array(np.int64, 2 * groups, 8 * _HEAD_WORDS).reshape(2, groups)


def _board(shard: Any, folder: Path, groups: int) -> _Board:
    return vars(shard).get("board") or vars(shard).setdefault("board", _Board(folder, groups))  # type: ignore[no-any-return]


def _deposit(folder: Path, group: int, step: int, rank: int) -> Path:
    return folder / f"gradients-{group}-{step}-{rank}"


def _arrays_of(call: Exchange) -> list[NDArray[Any]]:
    if isinstance(call, DenseRequest):
        return [call.grads[name] for name in sorted(call.grads)]
    return [array for name in sorted(call.pushes) for array in call.pushes[name]]


def _apply_whole_steps(shard: Any, folder: Path, board: _Board, turn: Turn, call: Exchange, in_hand: bool) -> None:
    """A trainer's calls come in order, so the step that this one completes, if any, is its own."""
    assert turn.step is not None
    paths = [] if in_hand else [_deposit(folder, turn.group, turn.step, rank) for rank in range(turn.size)]
    if turn.step == turn.first_step + board.applied[turn.group]:
        if not all(path.exists() for path in paths):
            return
        lag = board.head[_PUSHES] + 1 - board.pushes_at_last[turn.group]
        if 0 < turn.max_lag <= lag:
            board.head[_DISCARDED] += 1
        else:
            own = _arrays_of(call)
            ranks = [own if rank == turn.rank else read_arrays(path) for rank, path in enumerate(paths)]
            request_id = RequestId(int(salt("group", turn.group)) >> 1 | 1, turn.step - turn.first_step + 1)
            shard.exchange(_summed(call, ranks or [own])._replace(request_id=request_id))
        board.head[_PUSHES] += 1
        board.pushes_at_last[turn.group] = board.head[_PUSHES]
        board.applied[turn.group] += 1
    if turn.step < turn.first_step + board.applied[turn.group]:
        for path in paths:
            path.unlink(missing_ok=True)


def _summed(call: Exchange, ranks: Sequence[Sequence[NDArray[Any]]]) -> Exchange:
    """The call with the whole group's gradients, added in the order of rank so that a run repeats, and no pull."""
    columns = list(zip(*ranks, strict=True))
    if isinstance(call, DenseRequest):
        grads = {name: sum(parts[1:], parts[0]) for name, parts in zip(sorted(call.grads), columns, strict=True)}
        return call._replace(grads=grads, pulls=())
    pushes = {}
    for name, keys, rows in zip(sorted(call.pushes), columns[::2], columns[1::2], strict=True):
        distinct = UniqueKeys.of(np.concatenate(keys), 1)
        pushes[name] = distinct.keys, distinct.summed(np.concatenate(rows))
    return call._replace(pushes=pushes, pulls={})
