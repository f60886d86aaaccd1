"""An all-to-all among a group's workers, through files beside a dense shard."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ...tables.memory.array_files import poll_until, read_arrays, write_arrays
from ...tables.service.clients import DenseClient
from ..spec import TrainerContext

_STEPS_KEPT = 4  # a worker that takes over a seat repeats the last steps, and must find their messages


class Mailbox:
    def __init__(self, client: DenseClient, seat: TrainerContext) -> None:
        self._link = client.links[seat.group % len(client.links)]
        self._seat = seat
        self._step = self._round = 0

    def begin(self, step: int) -> None:
        if step != self._step:
            self._step = step
            self._round = 0

    def exchange(self, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """`arrays[j]` goes to worker j, and the result's `[j]` came from worker j."""
        self._round += 1
        seat = self._seat
        return self._link.call("visit", (_swap, (seat.group, seat.rank, self._step, self._round, arrays))).result()  # type: ignore[no-any-return]


def _swap(
    _shard: object, folder: Path, group: int, rank: int, step: int, round: int, arrays: Sequence[NDArray[Any]]
) -> list[NDArray[Any]]:
    def letter(step: int, sender: int, receiver: int) -> Path:
        return folder / f"letter-{group}-{step}-{round}-{sender}-{receiver}"

    others = [other for other in range(len(arrays)) if other != rank]
    for other in others:
        write_arrays(letter(step, rank, other), [arrays[other]])
        letter(step - _STEPS_KEPT, rank, other).unlink(missing_ok=True)
    poll_until(lambda: all(letter(step, other, rank).exists() for other in others), folder)
    return [read_arrays(letter(step, j, rank))[0] if j != rank else arrays[j] for j in range(len(arrays))]
