"""Emptying a queue that another thread fills."""

from collections import deque
from typing import TypeVar

T = TypeVar("T")


def take_all(queue: deque[T]) -> list[T]:
    """Remove and return what a queue holds, while another thread may add to it."""
    return [queue.popleft() for _ in range(len(queue))]
