"""A Ray actor as the lower floors see it: calls give plain futures, and failures are rayps's own errors."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any

from ray.exceptions import RayError, RayTaskError

from ...protos.errors import InputError, JobError
from ...workers.runtime.launcher import ActorLostError


class ActorChannel:
    """A `Channel` to a Ray actor, which errors call by a name."""

    def __init__(self, actor: Any, name: str) -> None:
        self.actor = actor
        self._name = name

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        answer: Future[Any] = Future()

        def pass_on(done: Future[Any]) -> None:
            if (error := done.exception()) is None:
                answer.set_result(done.result())
            else:
                answer.set_exception(translate_ray_error(error, self._name))

        getattr(self.actor, method).remote(*arguments).future().add_done_callback(pass_on)
        return answer


def translate_ray_error(error: BaseException, name: str) -> BaseException:
    """Return what an actor raised, if it is meant for users. Otherwise a JobError that carries the cause."""
    if isinstance(error, RayTaskError):
        if isinstance(error.cause, InputError | JobError):
            return error.cause
        return JobError(f"{name} failed:\n{error}")
    if isinstance(error, RayError):
        return ActorLostError(
            name, next((line for line in reversed(str(error).splitlines()) if line.strip()), "it died").strip()
        )
    return error
