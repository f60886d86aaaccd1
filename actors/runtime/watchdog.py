"""Noticing actors that have stopped answering. Ray itself takes over a minute to, and never ends a frozen process."""

from __future__ import annotations

import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import ray

from . import ray_internals

PING_GROUP = "ping"  # a thread of each actor that does nothing else, so that a busy actor still answers
SILENCE_S = 20

_PING_EVERY_S = 2
_KILLING_S = 5


@dataclass
class _Watched:
    """One actor, and the ping and the requests that it has not answered."""

    actor: Any
    node: str
    heard_at: float = field(default_factory=time.monotonic)
    ping: Any = None  # the one that is unanswered
    has_started: bool = False
    is_reported: bool = False
    requests: deque[Future[Any]] = field(default_factory=deque)  # that should each take seconds at most, oldest first
    working_since: float | None = None  # on the oldest of those; None once that has been reported

    @property
    def is_silent(self) -> bool:
        return self.ping is not None and time.monotonic() - self.heard_at >= SILENCE_S


class Watchdog:
    """Pings a job's actors for as long as someone calls `poll`. Any thread may call it."""

    def __init__(self) -> None:
        self._watched: dict[str, _Watched] = {}
        self._lock = threading.Lock()

    def watch(self, name: str, actor: Any, node: str) -> None:
        """Watch an actor, instead of any earlier one of that name."""
        with self._lock:
            self._watched[name] = _Watched(actor, node)

    def forget(self, name: str) -> None:
        with self._lock:
            self._watched.pop(name, None)

    def expect(self, name: str, request: Future[Any]) -> None:
        """Also name the actor if it is alive but spends too long on this request. It takes its requests in order."""
        with self._lock:
            if (watched := self._watched.get(name)) is None:
                return
            _drop_answered(watched)
            if not watched.requests:
                watched.working_since = time.monotonic()
            watched.requests.append(request)

    def poll(self) -> list[str]:
        """Send the pings that are due. Returns a line for each actor that has fallen silent or come back since."""
        with self._lock:
            pings = [watched.ping for watched in self._watched.values() if watched.ping is not None]
            answered = set(ray.wait(pings, num_returns=len(pings), timeout=0)[0]) if pings else set()
            lines = [_update(name, watched, watched.ping in answered) for name, watched in self._watched.items()]
            # While one is frozen, the others may only be waiting for it.
            if all(time.monotonic() - watched.heard_at < SILENCE_S / 2 for watched in self._watched.values()):
                lines.append(self._name_the_stuck())
        return [line for line in lines if line]

    def kill_silent(self, only: str | None = None) -> list[str]:
        """End the processes of the silent actors, or of that one, which frees their locks. Returns their names."""
        with self._lock:
            silent = {name: actor for name, actor in self._watched.items() if actor.is_silent and only in (None, name)}
            for watched in silent.values():
                watched.heard_at = time.monotonic()  # its successor gets time to start
                watched.is_reported = False
        kills = []
        for watched in silent.values():
            if process := ray_internals.actor_process(watched.actor):
                kills.append(ray_internals.kill_process(*process))
            else:
                ray.kill(watched.actor)
        if kills:
            ray.wait(kills, num_returns=len(kills), timeout=_KILLING_S)
        return list(silent)

    def close(self) -> None:
        """Kill the silent actors, which would otherwise outlive their job, and watch no more."""
        self.kill_silent()
        with self._lock:
            self._watched.clear()

    def _name_the_stuck(self) -> str | None:
        stuck = []
        for name, watched in self._watched.items():
            _drop_answered(watched)
            if watched.requests and watched.working_since and time.monotonic() - watched.working_since >= SILENCE_S:
                watched.working_since = None
                stuck.append(name)
        if not stuck:
            return None
        return f"Still running, but without an answer to one request for {SILENCE_S} s: {', '.join(stuck)}."


def _drop_answered(watched: _Watched) -> None:
    while watched.requests and watched.requests[0].done():
        watched.requests.popleft()
        watched.working_since = time.monotonic()


def _update(name: str, watched: _Watched, has_answered: bool) -> str | None:
    """Take in the answers that have come.

    An error counts as an answer too: a death reaches the coordinator through its own calls.
    """
    now = time.monotonic()
    if has_answered:
        was_reported = watched.is_reported
        is_back = was_reported and watched.has_started and _succeeded(watched.ping)
        watched.ping = None
        watched.heard_at = now
        watched.has_started = True
        watched.is_reported = False
        return f"{name.capitalize()} answers again." if is_back else None
    if watched.ping is None and (now - watched.heard_at >= _PING_EVERY_S or not watched.has_started):
        watched.heard_at = max(watched.heard_at, now - _PING_EVERY_S)  # time without a poll is not its fault
        watched.ping = ray_internals.ping(watched.actor, concurrency_group=PING_GROUP)
    if watched.is_silent and not watched.is_reported:
        watched.is_reported = True
        trouble = "has not answered for" if watched.has_started else "is still starting after"
        return f"{name.capitalize()}, on node {watched.node[:12]}, {trouble} {SILENCE_S} s. The job waits for it."
    return None


def _succeeded(call: Any) -> bool:
    try:
        ray.get(call)
    except ray.exceptions.RayError:
        return False
    return True
