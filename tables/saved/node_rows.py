"""One copy of a served model's rows for all the processes of a node."""

from __future__ import annotations

import hashlib
import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...protos.errors import InputError
from ..files.chain import SavedFolder, read_chain
from ..files.manifest import read_manifest
from ..filesystem.path import StoragePath
from ..memory.cleaner import start_cleaner
from ..memory.mapped_file import MappedFile
from ..memory.shm_dir import ShmDir
from ..storage.sparse import SparsePartition
from .inference import Holding, Snapshot
from .layered_rows import LayeredRows, open_layer

_LAYER = "layer"


class NodeRows:
    """Keeps the layers of a model's newest snapshot in the node's shared memory. All who give one `name` share them.

    The first to ask for a version reads it, and notes its layers for the others to map. Layers never change, and the
    memory of one that is no longer noted is freed when the last process lets go of it.
    """

    def __init__(self, name: str) -> None:
        owner = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:12]
        self._hold = start_cleaner(owner, with_coordinator=True)
        self._folder = ShmDir(owner, "served")
        self._note = self._folder.path / "newest.json"
        self._lock = MappedFile(self._folder.path / "newest", ".lock")
        self._holding = Holding(new_stem=lambda: self._folder.path / f"{_LAYER}{secrets.token_hex(8)}")
        self._snapshot: Snapshot | None = None
        self._layers: dict[str, SparsePartition] = {}  # of that snapshot, by name

    def newest(self, find: Callable[[], str]) -> Snapshot:
        """Return the snapshot of the folder that `find` names, which is asked once nobody else is reading one."""
        with self._lock:
            folder = find()
            snapshot = self._noted()
            if snapshot is None:
                snapshot = Snapshot(read_chain(folder), holding=self._holding)
            elif snapshot.manifest.id != read_manifest(folder).id:
                snapshot = snapshot.updated(folder)
            self._keep(snapshot)
        return snapshot

    def _noted(self) -> Snapshot | None:
        """Return the node's snapshot, unless there is none or its save has gone."""
        if not self._note.exists():
            return None
        note: dict[str, Any] = json.loads(self._note.read_text())
        if self._snapshot and self._snapshot.manifest.id == note["id"]:
            return self._snapshot
        with suppress(InputError):
            manifest = read_manifest(note["folder"])
            if manifest.id == note["id"]:
                rows = {
                    table.name: LayeredRows([self._layer(name, table.dim) for name in note["layers"][table.name]])
                    for table in manifest.sparse
                }
                return Snapshot([SavedFolder(StoragePath(note["folder"]), manifest)], holding=self._holding, rows=rows)
        return None

    def _layer(self, name: str, dim: int) -> SparsePartition:
        return self._layers[name] if name in self._layers else open_layer(dim, self._folder.path / name)

    def _keep(self, snapshot: Snapshot) -> None:
        """Note a snapshot as the node's, and remove the files of all other layers."""
        layers = {name: snapshot.rows(name).layers for name in snapshot.manifest.sparse_tables}
        self._snapshot = snapshot
        self._layers = {_name_of(layer): layer for of_table in layers.values() for layer in of_table}
        names = {table: list(map(_name_of, of_table)) for table, of_table in layers.items()}
        draft = self._note.with_suffix(".draft")
        draft.write_text(json.dumps({"folder": snapshot.folder.address, "id": snapshot.manifest.id, "layers": names}))
        draft.replace(self._note)
        for path in self._folder.path.glob(f"{_LAYER}*"):
            if path.stem not in self._layers:
                path.unlink()


def _name_of(layer: SparsePartition) -> str:
    return Path(layer.rows.stem or "").name
