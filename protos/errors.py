"""The two errors that users see, defined on the lowest floor so that every floor can raise them."""

import sys

from .credentials import redacted


class _RedactedError(Exception):
    """Removes credentials from its message, and from the errors being handled, which Python will chain to it."""

    def __init__(self, *args: object) -> None:
        super().__init__(*redacted(args))
        earlier = sys.exception()
        while earlier is not None:
            earlier.args = tuple(redacted(arg) if isinstance(arg, str) else arg for arg in earlier.args)
            if isinstance(earlier, OSError) and earlier.filename:
                earlier.filename = redacted(earlier.filename)
            earlier = earlier.__context__


class InputError(_RedactedError, ValueError):
    """A file, flag or field is wrong. The message names the place and the remedy."""


class JobError(_RedactedError, RuntimeError):
    """A job that was rightly described could not be finished. The message gives the cause."""
