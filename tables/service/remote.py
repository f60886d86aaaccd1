"""Typed calls to an object that may live in another process, without knowing about Ray.

A `Channel` carries calls by name. Nothing else names a method by a string: callers use a `Stub`, which lists the
methods that may be called, and takes their signatures from the class that serves them, so that mypy checks each call.

    class TrainerStub(Stub):
        train = remote(Trainer.train)

    reply = TrainerStub(channel).train(request).result()
"""

import inspect
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class Channel(Protocol):
    """Carries calls, by the method's name, to one object."""

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Start a call. The future raises what the method raised, or JobError if its process is lost."""


class ShardLocation(NamedTuple):
    """How to reach a shard: a channel to it, and what a process on its node needs to map its memory instead."""

    channel: Channel
    node: str
    job_id: str
    serial: int | None = None  # that names its process and its folder; by default, its number among the shards


class InProcess:
    """A channel to an object of this process. The call is over when it returns, and raises at once."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(getattr(self.target, method)(*arguments))
        return future


class Call(NamedTuple):
    """A call that a remote object passes on to an object that it holds."""

    method: str
    arguments: tuple[Any, ...]

    def on(self, target: Any) -> Any:
        return getattr(target, self.method)(*self.arguments)


class Via:
    """A channel to an object inside a remote one. `forward` is the remote method that passes calls on to it."""

    def __init__(self, forward: Callable[[Call], Future[Any]]) -> None:
        self._forward = forward

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        return self._forward(Call(method, arguments))


class Stub:
    """The caller's side of a remote object. A subclass lists its methods with `remote` or `blocking`."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel


class _StubMethod(Generic[P, R]):
    """One method of a `Stub`, with the parameters `P` of the method that serves it."""

    def __init__(self, method: Callable[..., Any], *, waits: bool) -> None:
        self._name = method.__name__
        self._signature = inspect.signature(method)
        self._waits = waits
        # Ray adds a private keyword of its own to the methods that an actor inherits.
        own = [parameter for name, parameter in self._signature.parameters.items() if not name.startswith("_")]
        if any(parameter.kind is parameter.KEYWORD_ONLY for parameter in own):
            raise TypeError(f"{method.__qualname__} has a keyword-only parameter, which a channel cannot carry")

    def __get__(self, stub: Stub, owner: type | None = None) -> Callable[P, R]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if keywords:  # a channel takes only positional arguments
                bound = self._signature.bind(None, *arguments, **keywords)
                bound.apply_defaults()
                arguments = bound.args[1:]
            future = stub.channel.call(self._name, *arguments)
            return future.result() if self._waits else future

        return call


def remote(method: Callable[Concatenate[Any, P], R]) -> _StubMethod[P, Future[R]]:
    """Make a stub's method that starts the call and returns its future."""
    return _StubMethod(method, waits=False)


def blocking(method: Callable[Concatenate[Any, P], R]) -> _StubMethod[P, R]:
    """Make a stub's method that waits for the result."""
    return _StubMethod(method, waits=True)
