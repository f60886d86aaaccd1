"""Where a stream's rows come from: files that appear in folders, or tables that the driver hands over."""

from __future__ import annotations

import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any, Protocol

from ...feeds.arrivals import FileState, Settling, list_files, state_of
from ...protos.errors import InputError
from ...tables.filesystem.files import is_address
from ...tables.filesystem.path import StoragePath
from ..spec import JobSpec
from .dataset import Dataset
from .finished_files import FinishedFiles

_WAIT_S = 0.2
_LISTING_SHARE = 0.05  # of the time, at most
_ROUND_FILES = 64
_ROUND_BYTES = 1 << 28
_WATCHED_FILES = 256  # the last finished, which must not change
_WAITING_TABLES = 16
_WAITING_ROWS = 1 << 18


class Feed(Protocol):
    """Gives a stream its rounds. A round is some files or tables, which are trained together."""

    @property
    def has_ended(self) -> bool: ...

    def take(self, *, wait: bool) -> list[Any]:
        """Return the unfinished round, or else the next, or else nothing. It may `wait` a short while for one."""

    def finish_round(self) -> None: ...

    def position(self) -> dict[str, Any]:
        """Return what a resumed run needs, as JSON."""

    def holds_round_of(self, position: Mapping[str, Any]) -> bool:
        """Whether `take` gives the round that was in hand at a saved position."""


class FolderFeed:
    """The `Feed` of `--follow`. It looks in the folders whenever it has no file left, and gives the oldest first."""

    has_ended = False

    def __init__(self, spec: JobSpec, position: Mapping[str, Any], warn: Callable[[str], None]) -> None:
        self._list = partial(list_files, list(spec.input.train), [spec.checkpoints.out, spec.publishing.folder])
        self._warn = warn
        self._settling = Settling(spec.input.settle_seconds)
        self._finished = FinishedFiles(position.get("finished_files", {}))
        self._waiting: dict[str, FileState] = {}
        self._watched: deque[tuple[str, int]] = deque(maxlen=_WATCHED_FILES)
        self._look_at = 0.0
        self._last_problem = ""
        self._was_empty = False
        listed = self._list()
        # While the job runs it knows each finished file that is still there, so no time can mislead it.
        self._known = self._recognise(listed)
        by_name = {str(StoragePath(path)) if is_address(path) else path: path for path in listed}
        in_hand = [by_name[name] for name in position.get("round", ()) if name in by_name]
        self._round = {path: state for path in in_hand if (state := state_of(path))}
        self._known.difference_update(self._round)
        if "files" in position:
            self._adopt(spec, listed, position)

    def take(self, *, wait: bool) -> list[Any]:
        if not (self._round or self._waiting):
            if wait:
                time.sleep(min(max(self._look_at - time.monotonic(), 0), _WAIT_S))
            if time.monotonic() >= self._look_at:
                self._look()
        if not self._round:
            size = 0
            for path in list(islice(self._waiting, _ROUND_FILES)):
                if size < _ROUND_BYTES:
                    state = self._waiting.pop(path)
                    if state_of(path) == state:  # else it has gone, or the next look will find it again
                        self._round[path] = state
                        size += state.size
        return list(self._round)

    def finish_round(self) -> None:
        oldest_waiting = next((state.time_ns for state in self._waiting.values()), math.inf)
        self._finished.add(self._round, oldest_waiting)
        self._known.update(self._round)
        self._watched.extend((path, state.size) for path, state in self._round.items() if not is_address(path))
        self._round = {}

    def position(self) -> dict[str, Any]:
        in_hand = [str(StoragePath(path)) if is_address(path) else path for path in self._round]
        return {"round": in_hand, "finished_files": self._finished.state()}

    def holds_round_of(self, position: Mapping[str, Any]) -> bool:
        return bool(position.get("round"))

    def _recognise(self, listed: set[str]) -> set[str]:
        """Return those of the files that the saved run had finished."""
        named = set(filter(self._finished.by_name, listed))
        if changed := self._changed(named):
            self._warn(
                f"{len(changed):,} trained files, such as {StoragePath(min(changed))}, have changed while the job was "
                "down, and are not read again. To have one trained, give it a new name."
            )
        others = listed - named if self._finished.earlier else ()
        old = {path for path in others if (state := state_of(path)) and self._finished.by_time(path, state)}
        if len(old) > self._finished.earlier:
            self._warn(
                f"{len(old) - self._finished.earlier:,} files have come with times older than those of finished files, "
                "and cannot be told from them. To have one trained, touch it and give it a new name."
            )
        return named | old

    def _changed(self, paths: set[str]) -> set[str]:
        return {path for path in paths if (state := state_of(path)) and self._finished.has_changed(path, state)}

    def _adopt(self, spec: JobSpec, listed: set[str], position: Mapping[str, Any]) -> None:
        """Take over from a run that did not follow its folders, and knew its files by their contents."""
        trained = {*position["trained_files"], *(position["files"] if position["finished"] else ())}
        paths = sorted(listed)
        digests = zip(paths, Dataset(spec, paths).digests(), strict=True)
        files = {path: state for path, digest in digests if digest in trained and (state := state_of(path))}
        unfinished = (state.time_ns for state in map(state_of, listed.difference(files)) if state)
        self._finished.add(files, min(unfinished, default=math.inf))
        self._known.update(files)

    def _look(self) -> None:
        began = time.monotonic()
        try:
            listed = self._list()
            self._forget_removed(listed)
            self._waiting = self._settling.whole(listed - self._known)
        except InputError as error:  # the storage may come back, and the job has no other work
            if str(error) != self._last_problem:
                self._warn(f"{error}. The job goes on looking.")
            self._last_problem = str(error)
        else:
            self._last_problem = ""
            self._finished.expect(self._waiting)
            self._check_watched()
        self._look_at = began + max((time.monotonic() - began) / _LISTING_SHARE, _WAIT_S)

    def _forget_removed(self, listed: set[str]) -> None:
        """Free the names of files that have gone. An empty folder may only be a disk that is not mounted."""
        if listed:
            replaced = self._changed(self._known & listed) if self._was_empty else set()
            removed = (self._known - listed) | replaced
            self._finished.forget(removed)
            self._known -= removed
        self._was_empty = not listed

    def _check_watched(self) -> None:
        for path, size in list(self._watched):
            state = state_of(path)
            if state is None or state.size != size:
                self._watched.remove((path, size))
            if state and state.size != size:
                self._warn(
                    f"{path} has changed since it was trained, and is not read again. "
                    "Write each file under a temporary name and rename it, or raise input.settle_seconds."
                )


class TableFeed:
    """The `Feed` of an iterable, which outlasts the job's attempts. One thread may `offer` while another trains."""

    def __init__(self) -> None:
        self.finished_tables = 0
        self._id = secrets.token_hex(8)  # a resumed run has another, since its tables may come in other rounds
        self._changed = threading.Condition()
        self._waiting: list[Any] = []
        self._round: list[Any] = []
        self._is_closed = False

    @property
    def has_ended(self) -> bool:
        with self._changed:
            return self._is_closed and not (self._waiting or self._round)

    def offer(self, table: Any) -> bool:
        """Add a table, and wait until there is room for another. Returns whether more are wanted."""
        with self._changed:
            self._waiting.append(table)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._is_closed or self._has_room())
            return not self._is_closed

    def close(self) -> None:
        """Take no more tables."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def take(self, *, wait: bool) -> list[Any]:
        with self._changed:
            if not self._round:
                self._changed.wait_for(lambda: self._waiting or self._is_closed, _WAIT_S if wait else 0)
                self._round = self._waiting
                self._waiting = []
                self._changed.notify_all()
            return self._round

    def finish_round(self) -> None:
        with self._changed:
            self.finished_tables += len(self._round)
            self._round = []

    def position(self) -> dict[str, Any]:
        return {"tables_in_hand": [self._id, self.finished_tables]}

    def holds_round_of(self, position: Mapping[str, Any]) -> bool:
        return position.get("tables_in_hand") == [self._id, self.finished_tables]

    def _has_room(self) -> bool:
        return len(self._waiting) < _WAITING_TABLES and sum(each.shape[0] for each in self._waiting) < _WAITING_ROWS
