"""Ray's object references as the lower floors see them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError

from ...tables.service.remote import Call
from .channel import translate_ray_error


@dataclass(frozen=True)
class ObjectReference:
    """A `Reference` to a value in Ray's object store. Errors call its maker by a name."""

    reference: Any
    name: str

    def result(self) -> Any:
        try:
            return ray.get(self.reference)
        except RayError as error:
            raise translate_ray_error(error, self.name) from None


class ReferenceChannel:
    """A channel whose replies are `ObjectReference`s, so that their values stay where they are made.

    `submit` starts a call, and returns Ray's reference.
    """

    def __init__(self, submit: Callable[[Call], Any], name: str) -> None:
        self._submit = submit
        self._name = name

    def call(self, method: str, *arguments: Any) -> Any:
        return ObjectReference(self._submit(Call(method, arguments)), self._name)


def share(value: Any) -> ObjectReference:
    """Put a value in the object store, for as long as this process lives and anything refers to it."""
    return ObjectReference(ray.put(value), "the job's data")
