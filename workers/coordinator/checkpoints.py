"""A run's folder: its checkpoints, and its finished model. Each holds the tables, the job and the position."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...protos.errors import InputError, JobError
from ...tables.files.manifest import MANIFEST
from ...tables.filesystem.path import StoragePath
from ...tables.filesystem.retries import best_effort
from ...tables.saved import Manifest, read_manifest, save_tables
from ...tables.saved.published import PublishedFolder
from ..model.evaluator import split_by_param
from ..singa.checkpoint_files import write_params
from ..spec import DENSE
from .geo_checkpoint import save_local_tables
from .resizing import Handover
from .worker_group import WorkerGroup

MODEL = "model"
CHECKPOINTS = "checkpoints"

_NAME = re.compile(r"\d{6,}-step-\d+")


def newest_in(folder: str) -> str | None:
    """Find the folder of the newest tables, given a run, a checkpoint, an export or a published folder."""
    place = StoragePath(folder)
    if os.path.isfile(place.address):
        return None
    if place.has_file(MANIFEST):
        return place.address
    published = PublishedFolder(folder)
    version = published.latest()
    return Checkpoints(folder).latest() if version is None else published.folder_of(version).address


class Checkpoints:
    """Finds, saves and prunes one run's checkpoints and its model.

    Saves are numbered in order, the model among them. A folder without a manifest is a save that never finished.

    A storage error is raised, and never taken to mean that a save is absent.
    """

    def __init__(self, run: str) -> None:
        self._run = StoragePath(run)
        self._model = self._run.join(MODEL)
        self._folder = self._run.join(CHECKPOINTS)
        self.base: str | None = None  # the last save of the live tables, which the next may build on
        self._since_full = 0
        self._writer = secrets.token_hex(4)  # tells this run's saves from those of another in the same folder
        self._earlier_model_id: str | None = None  # of the model that a resumed run may replace

    def whole(self) -> list[str]:
        """List the finished checkpoints' folders, oldest first."""
        places = [self._folder.join(name) for name in self._names()]
        return [place.address for place in places if place.has_file(MANIFEST)]

    def latest(self) -> str | None:
        """Return the newest save, be it a checkpoint or the model. `save` may replace the model that this has seen."""
        model = self._model_manifest()
        self._earlier_model_id = model.id if model else None
        for name in reversed(self._names()):
            if model and _serial_of(name) <= model.extra.get("serial", 0):
                break
            if (place := self._folder.join(name)).has_file(MANIFEST):
                return place.address
        return self._model.address if model else None

    def save(self, workers: WorkerGroup | Handover, state: Mapping[str, Any], *, final: bool = False) -> str:
        """Save a checkpoint, or the model if `final`, and prune old checkpoints. Returns the save's folder.

        Raises JobError if the storage fails. If another run has put its model in the folder meanwhile, this saves
        beside it and raises JobError too.
        """
        spec = workers.spec
        with _failing_as_a_save():
            model = self._model_manifest()
            serial = 1 + max([model.extra.get("serial", 0) if model else 0, *map(_serial_of, self._names())])
        extra = {"job": spec.text, "shapes": dict(spec.model.shapes), "serial": serial, "writer": self._writer}
        extra |= state
        if model and model.id != self._earlier_model_id and model.extra.get("writer") != self._writer:
            beside = self._run.join(f"{MODEL}-{self._writer}")
            _save_tables(workers, beside, extra, base=None)
            raise JobError(
                f"another run has saved its model in {self._run} meanwhile, so this one has stopped; "
                f"what it had learned is in {beside}. Give each run an --out of its own"
            )
        place = self._model if final else self._folder.join(f"{serial:06}-step-{workers.step}")
        incremental = bool(self.base) and not final and self._since_full + 1 < spec.checkpoints.full_every
        _save_tables(workers, place, extra, base=self.base if incremental else None)
        self.base = None if final else place.address
        self._since_full = self._since_full + 1 if incremental else 0
        if spec.model.reads_records:
            values = workers.dense.pull(DENSE, served=True)
            write_params(self._run.address, workers.step, split_by_param(spec.dense_table, values))
        with best_effort():  # the next save prunes what is left
            self._prune(spec.checkpoints.kept)
        return place.address

    def _names(self) -> list[str]:
        return _oldest_first(self._folder.names())

    def _model_manifest(self) -> Manifest | None:
        return read_manifest(self._model.address) if self._model.has_file(MANIFEST) else None

    def _prune(self, keep: int) -> None:
        """Remove all but the last `keep` checkpoints and those that they build on. Raises at the first failure.

        The newest go first, so an increment never outlasts its base.
        """
        tree = set(self._folder.tree())
        names = _oldest_first([path.removesuffix("/") for path in tree if path.endswith("/")])
        whole = [name for name in names if f"{name}/{MANIFEST}" in tree]
        first = max(len(whole) - keep, 0)
        while 0 < first < len(whole) and _may_need_an_older(self._folder.join(whole[first])):
            first -= 1
        for name in reversed(names):
            if name in whole[first:]:
                continue
            if name in whole:
                self._folder.remove(f"{name}/{MANIFEST}")  # first, so that what is left is not taken for a save
            rest = {path for path in tree if path.startswith(f"{name}/")} - {f"{name}/{MANIFEST}"}
            # Each folder follows its contents. On an object store it is a marker, which would otherwise stay.
            for path in sorted(rest, reverse=True):
                self._folder.remove(path)


def _save_tables(
    workers: WorkerGroup | Handover, place: StoragePath, extra: Mapping[str, Any], *, base: str | None
) -> None:
    with _failing_as_a_save():
        save_local_tables(workers, place.address)
        save_tables(place.address, workers.sparse, workers.dense, workers.spec.tables, extra=extra, base=base)


@contextlib.contextmanager
def _failing_as_a_save() -> Iterator[None]:
    try:
        yield
    except (InputError, JobError) as error:
        if isinstance(error, JobError) and type(error) is not JobError:  # such as a lost node, which is recovered from
            raise
        raise JobError(
            f"{error}. The save failed; earlier ones are unharmed, and --resume goes on from the last"
        ) from None


def _serial_of(name: str) -> int:
    return int(name.partition("-")[0])


def _oldest_first(names: Sequence[str]) -> list[str]:
    """Return the names that are a checkpoint's, in the order of saving."""
    return sorted(filter(_NAME.fullmatch, names), key=_serial_of)


def _may_need_an_older(checkpoint: StoragePath) -> bool:
    try:
        return read_manifest(checkpoint.address).base is not None
    except InputError:  # it is damaged, or cannot be read just now
        return True
