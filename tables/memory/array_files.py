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

_FIRST_NAP_S = 2e-5
_LONGEST_NAP_S = 2e-3
_ABORTED = "aborted"


def write_arrays(path: Path, arrays: Sequence[NDArray[Any]]) -> None:
    """The file appears whole or not at all. It is not .npy, whose reader is not safe among Python 3.11's threads."""
    draft = path.with_name(f"{path.name}.{threading.get_native_id()}")
    try:
        with draft.open("wb") as file:
            leave_room_for_ray(file.fileno(), sum(array.nbytes for array in arrays))
            file.write(json.dumps([(array.dtype.str, array.shape) for array in arrays]).encode() + b"\n")
            file.writelines(np.ascontiguousarray(array).reshape(-1).data for array in arrays)
    except OSError as error:
        raise OutOfMemory(
            f"cannot write to {path.parent}: {error.strerror}. Make room there, or set RAYPS_TMPDIR."
        ) from None
    draft.replace(path)


def read_arrays(path: Path) -> list[NDArray[Any]]:
    with path.open("rb") as file:
        layout = [(np.dtype(kind), shape) for kind, shape in json.loads(file.readline())]
        return [np.frombuffer(file.read(k.itemsize * math.prod(shape)), k).reshape(shape) for k, shape in layout]


def poll_until(condition: Callable[[], object], folder: Path) -> None:
    """Waiters are in several processes, any of which may be killed, so they poll."""
    nap = _FIRST_NAP_S
    while not condition():
        if not folder.exists() or (folder / _ABORTED).exists():
            raise JobError("the job ended while a trainer was waiting for the others")
        time.sleep(nap)
        nap = min(1.5 * nap, _LONGEST_NAP_S)


def abort(folder: Path) -> None:
    """Free the trainers that wait for one that has failed."""
    (folder / _ABORTED).touch()
