"""Calls to a disk or an object store: which of their errors may pass, and retrying those for a bounded time."""

import contextlib
import errno
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from ...protos.errors import InputError, JobError

T = TypeVar("T")
ErrorKind = type[InputError] | type[JobError]

RETRY_SECONDS = 30.0  # from the first failure of a call
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 4.0
_QUIET_S = 2.0  # a shorter outage is not worth a notice

_TRANSIENT_ERRNOS = {
    errno.EAGAIN,
    errno.EBUSY,
    errno.ECONNABORTED,
    errno.ECONNREFUSED,
    errno.ECONNRESET,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.EINTR,
    errno.EIO,
    errno.ENETDOWN,
    errno.ENETRESET,
    errno.ENETUNREACH,
    errno.ENOTCONN,
    errno.ESTALE,
    errno.ETIMEDOUT,
}
# Arrow gives no errno for an object store's answer, only its text.
_TRANSIENT_ON_S3 = re.compile(
    r"AWS Error (NETWORK_CONNECTION|SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|THROTTLING|REQUEST_TIMEOUT"
    r"|UNKNOWN \(HTTP status (200|408|429|500|502|503|504)\))"
)
_LASTING = re.compile(
    r"denied|forbidden|authori[sz]|authenticat|no space|quota|not found|not exist|directory|regular file"
    r"|thrift|corrupt|unable to load",
    re.IGNORECASE,
)

_retrying = ContextVar("retrying", default=True)


class TransientError(JobError):
    """The storage failed in a way that may pass, such as a 503 or a lost connection."""


def call_storage(action: str, call: Callable[[], T], kind: ErrorKind = InputError) -> T:
    """Return the result of a call that is safe to repeat, retrying it while its error may pass.

    Raises `kind` with the message "cannot <action>: <cause>".
    """

    def attempt() -> T:
        with storage_errors(action, kind):
            return call()

    return retry(attempt, kind)


@contextlib.contextmanager
def storage_errors(action: str, kind: ErrorKind = InputError) -> Iterator[None]:
    """Raise an OSError as TransientError if it may pass, and else as `kind`."""
    try:
        yield
    except OSError as error:
        raised = TransientError if _may_pass(error) else kind
        raise raised(f"cannot {action}: {error.strerror or error}") from None


def retry(work: Callable[[], T], kind: ErrorKind = JobError) -> T:
    """Call `work` again after each TransientError, for up to RETRY_SECONDS, and then raise `kind`.

    Since `kind` is not retried, nested calls do not multiply the wait.
    """
    first_failure = None
    pause_s = _FIRST_PAUSE_S
    noticed = False
    while True:
        try:
            return work()
        except TransientError as error:
            if not _retrying.get():
                raise kind(str(error)) from None
            first_failure = first_failure or time.monotonic()
            waited_s = time.monotonic() - first_failure
            if waited_s >= RETRY_SECONDS:
                raise kind(f"{error} (still failing after {RETRY_SECONDS:g} s of retries)") from None
            if waited_s >= _QUIET_S and not noticed:
                logging.getLogger("rayps").warning("Retrying for up to %g s: %s", RETRY_SECONDS, error)
                noticed = True
        time.sleep(min(pause_s, RETRY_SECONDS - waited_s))
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


@contextlib.contextmanager
def best_effort() -> Iterator[None]:
    """Run a block that may be left undone, such as tidying. Its first storage error ends it, with no retry."""
    token = _retrying.set(False)
    try:
        with contextlib.suppress(InputError, JobError, OSError):
            yield
    finally:
        _retrying.reset(token)


def _may_pass(error: OSError) -> bool:
    """Return whether an error is worth retrying, by its errno or else by its text."""
    if error.errno is not None:
        return error.errno in _TRANSIENT_ERRNOS
    if "AWS Error" in str(error):
        return bool(_TRANSIENT_ON_S3.search(str(error)))
    without_paths = re.sub(r"'[^' ]*'", "", str(error))
    return not _LASTING.search(without_paths)
