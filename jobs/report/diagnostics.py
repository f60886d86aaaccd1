"""The `rayps` logger, which takes all notices and warnings, and by default prints them on standard error."""

import contextlib
import logging
import sys
from collections.abc import Callable

from ...protos.credentials import redacted


class _StderrHandler(logging.Handler):
    """Prints each message on the current `sys.stderr`. A line that cannot be written there is dropped."""

    def __init__(self) -> None:
        super().__init__()
        # A progress bar replaces this while it is shown, so as to make room for each line.
        self.around_line: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext

    def emit(self, record: logging.LogRecord) -> None:
        if sys.stderr is not None:
            with contextlib.suppress(OSError, ValueError), self.around_line():
                sys.stderr.write(f"{self.format(record)}\n")  # in one call, so that an interrupt cannot split it
                sys.stderr.flush()


def _redact(record: logging.LogRecord) -> bool:
    """Remove the credentials of any address from a record, in place, before any handler sees it."""
    record.msg = redacted(record.getMessage())
    record.args = ()
    return True


stderr_handler = _StderrHandler()
logger = logging.getLogger("rayps")
logger.addFilter(_redact)
# This module is imported at the first use of rayps, so the program may have configured the logger already.
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)
if not logger.handlers:
    logger.addHandler(stderr_handler)
    logger.propagate = False  # a handler of the root logger would print each line again
