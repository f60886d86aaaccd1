"""What rayps asks of the system that it runs on."""

import gc
import sys

from .errors import JobError


def require_linux() -> None:
    """Raise JobError elsewhere. Call it before importing the tables, which rely on Linux's mapped files and locks."""
    if sys.platform != "linux":
        raise JobError(
            f"rayps runs only on Linux, and this is {sys.platform}. Use a Linux container or WSL 2, "
            "or send the job to a Linux cluster with `ray job submit`"
        )


def postpone_full_collections() -> None:
    """Have Python look for old garbage a tenth as often. Call it only in a process that is rayps's alone.

    Imports make some hundred thousand lasting objects, and scanning them again and again takes a tenth of start-up.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 100)
