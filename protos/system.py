"""The one operating system that rayps runs on."""

import sys

from .errors import JobError


def require_linux() -> None:
    """Raise JobError elsewhere. Call it before importing the tables, which rely on Linux's mapped files and locks."""
    if sys.platform != "linux":
        raise JobError(
            f"rayps runs only on Linux, and this is {sys.platform}. Use a Linux container or WSL 2, "
            "or send the job to a Linux cluster with `ray job submit`"
        )
