"""A command's standard output, which may be a full disk or a closed pipe."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from ...protos.credentials import redacted
from ...protos.errors import JobError


def print_result(text: str) -> None:
    """Print a line, without the credentials of any address in it."""
    with _writing():
        print(redacted(text), flush=True)


def write_result(data: Any) -> None:
    """Write bytes to standard output, all of them, and flush."""
    with _writing():
        rest = memoryview(data)
        while rest:  # under `python -u`, one call may write only a part
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()


def flush_output() -> None:
    """Flush what other code has printed, such as a user's layer."""
    if sys.stdout is not None:
        with _writing():
            sys.stdout.flush()


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    """Guard a write: raise BrokenPipeError if the reader has left, and JobError for any other failure."""
    if sys.stdout is None:
        raise JobError("cannot write to standard output: it is closed")
    try:
        yield
    except OSError as error:
        # Python flushes again at exit, and would report the same failure with a traceback.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise JobError(f"cannot write to standard output: {error.strerror or error}") from None
