"""Keeping a model at the newest version of a published folder."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable

from ...tables.saved.published import PublishedFolder
from ..report.diagnostics import logger

_POLL_S = 0.2


class Follower:
    """A thread that calls the method `catch_up` whenever the folder's newest version is not the one that it returned.

    The thread ends with `stop`, or with the method's object. A failure is a warning, and the call is made again.
    """

    def __init__(self, folder: str, version: int | None, catch_up: Callable[[], int | None]) -> None:
        self._stopping = threading.Event()
        arguments = PublishedFolder(folder), version, weakref.WeakMethod(catch_up)  # type: ignore[arg-type]
        threading.Thread(target=self._follow, args=arguments, name="rayps follower", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _follow(self, folder: PublishedFolder, version: int | None, method: weakref.WeakMethod) -> None:
        last_problem = ""
        while not self._stopping.wait(5 * _POLL_S if last_problem else _POLL_S) and method():
            try:
                if folder.latest() not in (None, version) and (catch_up := method()):
                    version = catch_up()
                last_problem = ""
            except Exception as error:  # whatever it is, a dead thread would leave the model stale with no word
                if str(error) != last_problem:
                    logger.warning(f"Version {version} stays in use, since a later one cannot be read: {error}")
                last_problem = str(error)
            catch_up = None
