"""A run's folder: its checkpoints, and its finished model. Each holds the tables, the job and the position."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from typing import Any

from ..protos.errors import InputError
from ..protos.reading import job_text
from ..tables.saved import read_manifest, save_tables
from ..tables.saved.manifest import MANIFEST
from ..tables.saved.place import Place
from .crew import Crew
from .geo_state import save_copies
from .plan import DENSE
from .scorer import split_by_param
from .singa_files import write_params

MODEL, CHECKPOINTS = "model", "checkpoints"

_NAME = re.compile(r"(?P<serial>\d{6,})-step-\d+")


def newest_in(folder: str) -> str | None:
    """Where the tables are, given a run, a checkpoint or an export."""
    place = Place(folder)
    if os.path.isfile(place.address):
        return None
    return place.address if place.holds(MANIFEST) else Checkpoints(folder).latest()


class Checkpoints:
    """Saves are numbered in order, the model among them. A folder without a manifest is a save that never finished."""

    def __init__(self, run: str) -> None:
        self._model, self._folder = Place(run).follow(MODEL), Place(run).follow(CHECKPOINTS)
        self._run = run
        self.base: str | None = None  # the last save of the live tables, which the next may build on
        self._since_full = 0

    def whole(self) -> list[str]:
        """The checkpoints' folders, oldest first."""
        return [place.address for _, place in self._places() if place.holds(MANIFEST)]

    def latest(self) -> str | None:
        """The newest save, be it a checkpoint or the model."""
        return max(self._serials(), default=(0, None))[1]

    def save(self, crew: Crew, progress: Mapping[str, Any], *, final: bool = False) -> str:
        job = crew.plan.job
        serial = 1 + max([0, *(number for number, _ in (*self._serials(), *self._places()))])
        place = self._model if final else self._folder.follow(f"{serial:06}-step-{crew.step}")
        incremental = bool(self.base) and not final and self._since_full + 1 < job.full_checkpoint_every
        extra = {"job": job_text(job), "shapes": dict(crew.plan.shapes), "serial": serial, **progress}
        tables: list[Any] = [*crew.plan.sparse_tables, crew.plan.dense_table]
        base = self.base if incremental else None
        save_copies(crew, place.address)
        save_tables(place.address, crew.sparse, crew.dense, tables, extra=extra, base=base)
        self.base, self._since_full = None if final else place.address, self._since_full + 1 if incremental else 0
        if crew.plan.reads_records:
            values = crew.dense.exchange(pulls=[DENSE], served=True).values()[DENSE]
            write_params(self._run, crew.step, split_by_param(crew.plan, values))
        self._prune(job.keep_checkpoints)
        return place.address

    def _places(self) -> list[tuple[int, Place]]:
        matches = filter(None, map(_NAME.fullmatch, self._folder.names()))
        return sorted(((int(m["serial"]), self._folder.follow(m[0])) for m in matches), key=lambda pair: pair[0])

    def _serials(self) -> list[tuple[int, str]]:
        found = [(number, place.address) for number, place in self._places() if place.holds(MANIFEST)]
        if self._model.holds(MANIFEST):
            found.append((read_manifest(self._model.address).extra.get("serial", 0), self._model.address))
        return found

    def _prune(self, keep: int) -> None:
        """Keep the last few, and those that they build on. The newest go first, so no chain is ever left broken."""
        whole = self.whole()
        first = max(len(whole) - keep, 0)
        while 0 < first < len(whole) and _needs_an_older(whole[first]):
            first -= 1
        for _, place in reversed(self._places()):
            if place.address not in whole[first:]:
                _remove(place)


def _needs_an_older(checkpoint: str) -> bool:
    try:
        return read_manifest(checkpoint).base is not None
    except InputError:  # a damaged old save must not end a healthy run
        return True


def _remove(place: Place) -> None:
    place.delete([MANIFEST])  # first, so that what a kill leaves is not taken for a save
    for name in place.names():
        _remove(place.follow(name)) if name.startswith("trainer-") else place.delete([name])
    with contextlib.suppress(OSError):  # an object store has no folders
        os.rmdir(place.address)
