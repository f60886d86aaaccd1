"""An actor whose calls and replies travel as bytes, so that they pass through Ray Client.

Ray Client's server unpickles every class, argument and result that passes through it, and it may lack rayps.
So a proxy's class is made on the spot and pickled by value, and all else travels as bytes.
"""

from __future__ import annotations

import pickle
import traceback
from concurrent.futures import Future
from typing import Any

import ray
from ray import cloudpickle

from ...protos.errors import InputError, JobError
from ..runtime.channel import ActorChannel


def start_proxy(kind: type, *arguments: Any, **options: Any) -> Any:
    """Start an actor with these options, named after `kind`, that holds `kind(*arguments)`."""

    def begin(self: Any, sealed: bytes) -> None:
        self.answer, kind, arguments = pickle.loads(sealed)
        self.target = kind(*arguments)

    def ask(self: Any, sealed: bytes) -> Any:
        return self.answer(self.target, sealed)

    actor: Any = ray.remote(type(kind.__name__, (), {"__init__": begin, "ask": ask, "__module__": __name__}))
    return actor.options(**options).remote(cloudpickle.dumps((_answer, kind, arguments)))


class ProxyChannel:
    """A channel to an actor from `start_proxy`. Errors call it `name`."""

    def __init__(self, actor: Any, name: str) -> None:
        self.actor = actor
        self._name = name

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        answer: Future[Any] = Future()

        def unseal(done: Future[bytes]) -> None:
            try:
                value, error = pickle.loads(done.result())
            except Exception as failure:
                value = None
                error = failure
            answer.set_result(value) if error is None else answer.set_exception(error)

        ActorChannel(self.actor, self._name).call("ask", cloudpickle.dumps((method, arguments))).add_done_callback(
            unseal
        )
        return answer


def _answer(target: Any, sealed: bytes) -> bytes:
    try:
        method, arguments = pickle.loads(sealed)
        return bytes(cloudpickle.dumps((getattr(target, method)(*arguments), None)))
    except (InputError, JobError) as error:
        return pickle.dumps((None, error))
    except Exception:
        return pickle.dumps((None, JobError(f"the {type(target).__name__} failed:\n{traceback.format_exc()}")))
