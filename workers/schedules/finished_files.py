"""The record of the files that a followed job has finished, which stays small however many they are."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from ...feeds.arrivals import FileState

KEPT = 2048  # files that are known by name


class FinishedFiles:
    """Knows the last files by a digest of their paths, and the earlier ones by a time that none of them is later than.

    Files are trained oldest first, so that time usually parts the finished from the others. One that turns up with an
    older time is `late`, and is known by its digest until it is finished.
    """

    def __init__(self, saved: Mapping[str, Any]) -> None:
        self._recent: dict[str, int] = dict(saved.get("recent", {}))  # each digest's time
        self._late: set[str] = set(saved.get("late", ()))
        self._until_ns: int = saved.get("until_ns", -1)
        self.earlier: int = saved.get("earlier", 0)  # how many are known only by that time

    def state(self) -> dict[str, Any]:
        return {"recent": self._recent, "late": sorted(self._late), "until_ns": self._until_ns, "earlier": self.earlier}

    def by_name(self, path: str) -> bool:
        return _digest(path) in self._recent

    def has_changed(self, path: str, state: FileState) -> bool:
        """Whether a finished file now has another time than it had, as far as the record can tell."""
        known = self._recent.get(_digest(path))
        return state.time_ns > self._until_ns if known is None else state.time_ns != known

    def by_time(self, path: str, state: FileState) -> bool:
        return state.time_ns <= self._until_ns and _digest(path) not in self._late

    def expect(self, files: Mapping[str, FileState]) -> None:
        """Note unfinished files, in case their times say otherwise."""
        self._late.update(_digest(path) for path, state in files.items() if state.time_ns <= self._until_ns)

    def add(self, files: Mapping[str, FileState], unfinished_from_ns: float) -> None:
        """Note finished files. Apart from the late ones, no file that waits is older than `unfinished_from_ns`."""
        for path, state in files.items():
            self._recent[_digest(path)] = state.time_ns
            self._late.discard(_digest(path))
        times = sorted(self._recent.values())
        if len(times) > KEPT:
            self._until_ns = max(self._until_ns, int(min(times[-KEPT], unfinished_from_ns)) - 1)
            self._recent = {digest: time for digest, time in self._recent.items() if time > self._until_ns}
            self.earlier += len(times) - len(self._recent)

    def forget(self, paths: Iterable[str]) -> None:
        """Forget files that have been removed, so that their names may be used again."""
        for path in paths:
            if self._recent.pop(_digest(path), None) is None:
                self.earlier = max(self.earlier - 1, 0)


def _digest(path: str) -> str:
    """Leave out an address's options and login, which may change between runs."""
    plain = path.partition("?")[0].rpartition("@")[2] if "://" in path else path
    return hashlib.blake2b(plain.encode(errors="surrogateescape"), digest_size=8).hexdigest()
