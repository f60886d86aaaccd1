"""Arrays that wait in a shard's folder for another process, and the waiting itself."""

from __future__ import annotations

import json
import math
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...protos.errors import JobError
from .mapped_file import OutOfMemory
from .object_store import leave_room_for_ray

_FIRST_DELAY_S = 2e-5
_LONGEST_DELAY_S = 2e-3
_ABORTED = "aborted"


def write_arrays(path: Path, arrays: Sequence[NDArray[Any]]) -> None:
    """Write arrays to a file that appears whole or not at all. Raises OutOfMemory if it cannot be written.

    The format is not .npy, whose reader is not safe among Python 3.11's threads.
    """
    temporary = path.with_name(f"{path.name}.{threading.get_native_id()}")
    try:
        with temporary.open("wb") as file:
            leave_room_for_ray(file.fileno(), sum(array.nbytes for array in arrays))
            file.write(json.dumps([(array.dtype.str, array.shape) for array in arrays]).encode() + b"\n")
            file.writelines(np.ascontiguousarray(array).reshape(-1).data for array in arrays)
    except OSError as error:
        raise OutOfMemory(
            f"cannot write to {path.parent}: {error.strerror}. Make room there, or set RAYPS_TMPDIR."
        ) from None
    temporary.replace(path)


def read_arrays(path: Path) -> list[NDArray[Any]]:
    """Return the arrays that `write_arrays` wrote, read-only."""
    with path.open("rb") as file:
        return [
            np.frombuffer(file.read(np.dtype(dtype).itemsize * math.prod(shape)), dtype).reshape(shape)
            for dtype, shape in json.loads(file.readline())
        ]


def poll_until(condition: Callable[[], object], folder: Path) -> None:
    """Wait until `condition()` is true. Raises JobError if `folder` is removed or aborted first.

    Waiters are in several processes, any of which may be killed, so they poll.
    """
    delay = _FIRST_DELAY_S
    while not condition():
        if not folder.exists() or (folder / _ABORTED).exists():
            raise JobError("the job ended while a trainer was waiting for the others")
        time.sleep(delay)
        delay = min(1.5 * delay, _LONGEST_DELAY_S)


def abort(folder: Path) -> None:
    """Make every `poll_until` on this folder raise, to free the trainers that wait for one that has failed."""
    (folder / _ABORTED).touch()
