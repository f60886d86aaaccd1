"""The two errors that users see, defined on the lowest floor so that every floor can raise them."""


class InputError(ValueError):
    """A file, flag or field is wrong. The message names the place and the remedy."""


class JobError(RuntimeError):
    """A job that was rightly described could not be finished. The message gives the cause."""
