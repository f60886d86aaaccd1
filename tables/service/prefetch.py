"""Pulls that are started early, and kept up to date with the pushes that this process makes meanwhile."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..kernels.unique import UniqueKeys
from .clients import ShardFuture, SparseClient

Floats = NDArray[np.float32]

# A prefetch that nobody claims is forgotten.
MAX_WAITING = 256
MAX_PUSHES = 8


@dataclass(eq=False)
class _Prefetch:
    """A pull that has been started and not yet used."""

    keys: NDArray[np.uint64]
    create: bool
    distinct: UniqueKeys
    pending: ShardFuture
    patches: list[tuple[NDArray[np.bool_], Floats]] = field(default_factory=list)  # one for each push since


class Prefetcher:
    """One process's pulls and pushes of one sparse table."""

    def __init__(self, client: SparseClient, name: str) -> None:
        self._client = client
        self._name = name
        self._waiting: deque[_Prefetch] = deque(maxlen=MAX_WAITING)

    def prefetch(self, keys: NDArray[np.uint64], create: bool) -> None:
        self._waiting.append(self._start(keys.copy(), create))

    def pull(self, keys: NDArray[np.uint64], create: bool) -> tuple[UniqueKeys, Floats]:
        """Return the rows of these keys, from a prefetch if there is one for them."""
        pull = next((p for p in self._waiting if p.create == create and np.array_equal(p.keys, keys)), None)
        if pull is None:
            pull = self._start(keys, create)
        else:
            self._waiting.remove(pull)
        rows = pull.pending.values()[self._name]
        for changed, fresh in pull.patches:
            rows[changed] = fresh
        return pull.distinct, rows

    def push(self, distinct: UniqueKeys, grads: Floats) -> None:
        """Push gradients. The same call brings back the rows that it changes under a prefetch."""
        push = {self._name: (distinct, grads)}
        # What a pull without `create` reads may be an average, which the call that pushes cannot bring.
        kept = [pull for pull in self._waiting if pull.create and len(pull.patches) < MAX_PUSHES]
        self._waiting.clear()
        if not kept:
            self._client.push_pull(push, {}).results()
            return
        places = [_places(pull.distinct.keys, distinct.keys) for pull in kept]
        changed = [place[place >= 0] for place in places]
        again = self._client.unique_keys(distinct.keys[np.concatenate(changed)])
        fresh = self._client.push_pull(push, {self._name: again}).values()[self._name][again.inverse]
        for pull, place, rows in zip(kept, places, np.split(fresh, np.cumsum([*map(len, changed)])), strict=False):
            pull.patches.append((place >= 0, rows))
        self._waiting.extend(kept)

    def forget(self) -> None:
        """Drop the prefetches, whose rows have been replaced."""
        self._waiting.clear()

    def _start(self, keys: NDArray[np.uint64], create: bool) -> _Prefetch:
        distinct = self._client.unique_keys(keys)
        pulls = {self._name: distinct}
        pending = self._client.push_pull({}, pulls, create=pulls if create else (), served=not create)
        return _Prefetch(keys, create, distinct, pending)


def _places(keys: NDArray[np.uint64], among: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Where each key is among some distinct ones, or -1."""
    both = UniqueKeys.of(np.concatenate([among, keys]), 1)
    places = np.full(len(both.keys), -1)
    places[both.inverse[: len(among)]] = np.arange(len(among))
    return places[both.inverse[len(among) :]]
