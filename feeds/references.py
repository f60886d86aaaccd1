"""Values that are passed by reference, so that their bytes go only to the processes that use them."""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

T_co = TypeVar("T_co", covariant=True)


class Reference(Protocol[T_co]):
    """A value that may lie in another process, or still be in the making. Within one process, a `Future` is one."""

    def result(self) -> T_co:
        """Wait for the value. Its arrays may be read-only. Raises JobError if the process that had it is lost."""


@dataclass(frozen=True, eq=False)
class InMemory(Generic[T_co]):
    """A `Reference` to a value of this process."""

    value: T_co

    def result(self) -> T_co:
        return self.value
