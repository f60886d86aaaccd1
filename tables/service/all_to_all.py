"""A shard's side of an all-to-all among a group's workers. The messages wait in files beside its tables."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ..memory.array_files import poll_until, read_arrays, write_arrays
from .requests import AllToAllRequest

_STEPS_KEPT = 4  # a restarted worker repeats the last steps, and must find their messages


def all_to_all(folder: Path, request: AllToAllRequest) -> list[NDArray[Any]]:
    """Leave a worker's arrays for the others, wait for theirs, and return those in the order of rank."""
    group, rank, step, round, arrays = request

    def message(step: int, sender: int, receiver: int) -> Path:
        return folder / f"message-{group}-{step}-{round}-{sender}-{receiver}"

    others = [other for other in range(len(arrays)) if other != rank]
    for other in others:
        write_arrays(message(step, rank, other), [arrays[other]])
        message(step - _STEPS_KEPT, rank, other).unlink(missing_ok=True)
    poll_until(lambda: all(message(step, other, rank).exists() for other in others), folder)
    return [read_arrays(message(step, j, rank))[0] if j != rank else arrays[j] for j in range(len(arrays))]
