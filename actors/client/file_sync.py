"""The driver's side of a run whose cluster cannot see its files: they go up once, and each save comes down."""

from __future__ import annotations

import contextlib
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...protos.errors import InputError, JobError
from ...tables.files.manifest import MANIFEST
from ...tables.filesystem.files import file_size, is_address, local_files
from ...tables.filesystem.path import StoragePath
from ...tables.filesystem.ranges import map_paths
from ...tables.filesystem.retries import best_effort, call_storage, storage_errors
from ...workers.coordinator.checkpoints import CHECKPOINTS, MODEL, newest_in
from ...workers.coordinator.events import Event
from ...workers.runtime.local import ThreadChannel
from ...workers.service import CoordinatorStub
from ...workers.singa.records import RECORD_INPUTS, conf_of
from ...workers.spec import JobInputs, JobSpec
from ..runtime.connection import is_embedded
from .staging import CHUNK_BYTES, StagingStub, file_fingerprint


@contextlib.contextmanager
def with_file_sync(
    coordinator: CoordinatorStub, staging: StagingStub, spec: JobSpec, inputs: JobInputs, log: Callable[[str], None]
) -> Iterator[CoordinatorStub]:
    """Yield the coordinator or, if it cannot see the job's files, a stand-in that copies them both ways."""
    unseen, sees_out = ([], True) if is_embedded() else _unseen(staging, spec, inputs)
    if sees_out and not unseen:
        yield coordinator
        return
    shared = [*(spec.input.train if spec.input.follow else ()), spec.publishing.folder]
    if local := [folder for folder in shared if folder and not is_address(folder)]:
        raise InputError(
            f"the cluster cannot see this machine's files, and so cannot follow or publish to {local[0]}; "
            "put that folder and --out on a disk that the nodes share, or in an object store"
        )
    syncer = _FileSyncer(coordinator, staging, None if sees_out else spec.checkpoints.out)
    syncer.upload(unseen, log)
    threads = ThreadChannel(syncer, "file sync", 4)
    try:
        yield CoordinatorStub(threads)
    finally:
        threads.close(wait=False)


def _unseen(staging: StagingStub, spec: JobSpec, data: JobInputs) -> tuple[list[str], bool]:
    """Find the input files to copy, and whether the run's folder is shared. What cannot be copied is refused."""
    out = StoragePath(spec.checkpoints.out)
    marker = f"seen-{secrets.token_hex(8)}"
    inputs = [part for part in data.parts if isinstance(part, str)]
    fixed = _named_in_job(spec)
    paths = list(dict.fromkeys([*inputs, *fixed, probe := out.join(marker).address]))
    out.write_atomic(marker, marker.encode())
    try:
        theirs = staging.fingerprints(paths)
        ours = map_paths(file_fingerprint, paths)
        unseen = [path for path, here, there in zip(paths, ours, theirs.result(), strict=True) if here != there]
    finally:
        out.delete([marker])
    for path in unseen:
        if is_address(path):
            raise InputError(
                f"the cluster cannot reach {out if path == probe else StoragePath(path)}; "
                "give its nodes access, or use a path on this machine"
            )
        if path in fixed:
            raise InputError(
                f"the cluster cannot see {path}, which the job names; "
                "put it on a disk that the nodes share, or run with --local"
            )
    return [path for path in unseen if path != probe], probe not in unseen


def _named_in_job(spec: JobSpec) -> list[str]:
    """List a file of each store of records and of each save to start from."""
    stores = [Path(conf_of(layer).path) for layer in spec.model.neuralnet.layer if layer.type in RECORD_INPUTS]
    files = [str(next(filter(Path.is_file, (store, *sorted(store.glob("*")))), store)) for store in stores]
    saves = [
        StoragePath(found).join(MANIFEST) if (found := newest_in(save)) else StoragePath(save)
        for save in spec.checkpoints.warm_start
    ]
    return [*files, *(save.address for save in saves)]


class _FileSyncer:
    """Stands in for the coordinator, and puts the driver's paths back into what it says."""

    def __init__(self, coordinator: CoordinatorStub, staging: StagingStub, out: str | None) -> None:
        self._staging = staging
        self._moved: dict[str, str] = {}  # where the uploaded files, and the run's folder, are on the cluster
        self._coordinator = coordinator
        self._out = out
        self._lock = threading.Lock()
        self._pruned: list[str] = []  # files that are gone on the cluster and not yet here, in the order of removal

    def upload(self, inputs: list[str], log: Callable[[str], None]) -> None:
        """Copy these input files, and the run's saves, to the cluster."""
        saves = [os.path.join(self._out, name) for name in (MODEL, CHECKPOINTS) if self._out]
        # A save that was left out here would make the run resume from an older one.
        files = inputs + call_storage(
            f"list {self._out}", lambda: [path for save in saves for path in local_files(save)]
        )
        size = sum(map(file_size, files))
        self._root = self._staging.open(size)
        if files:
            log(f"The cluster cannot see this machine's files. Copying {len(files):,} to it ({size / 1e6:,.1f} MB).")
        for path in files:
            with storage_errors(f"read {path}"), open(path, "rb") as file:
                self._staging.append(path, b"")
                while chunk := file.read(CHUNK_BYTES):
                    self._staging.append(path, chunk)
        self._moved = {path: self._root + path for path in (*inputs, self._out) if path}

    def run(self, spec: JobSpec, inputs: JobInputs) -> dict[str, Any]:
        def moved(part: Any) -> Any:
            return self._moved.get(part, part) if isinstance(part, str) else part

        spec = replace(spec, checkpoints=replace(spec.checkpoints, out=moved(spec.checkpoints.out)))
        try:
            figures = self._coordinator.run(spec, inputs.mapped(moved)).result()
        except (InputError, JobError) as error:
            with contextlib.suppress(JobError):  # a failing job may have saved what it had learned
                self._download(last=True)
            kind = InputError if isinstance(error, InputError) else JobError
            raise kind(str(error).replace(self._root, "")) from None
        self._download(last=True)
        return self._as_here(figures)

    def listen(self) -> list[Event]:
        events = self._coordinator.listen().result()
        if any(event["event"] == "checkpoint" for event in events):
            self._download()
        return list(map(self._as_here, events))

    def stop(self) -> None:
        self._coordinator.stop()

    def finish(self) -> None:
        self._coordinator.finish()

    def offer(self, table: Any) -> bool:
        return self._coordinator.offer(table).result()

    def end_tables(self) -> None:
        self._coordinator.end_tables()

    def _as_here(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value.replace(self._root, "") if isinstance(value, str) else value for name, value in fields.items()
        }

    def _download(self, *, last: bool = False) -> None:
        """Download new files of saves, and delete pruned ones.

        A manifest is written after its data and deleted before it, so an interrupted download never leaves a save that
        only looks complete.
        """
        with self._lock:
            new, gone = self._staging.list_changes(self._out) if self._out else ((), ())
            for number, path in enumerate(new):
                call_storage(f"bring {path} from the cluster", partial(self._fetch, number, Path(path)), JobError)
            self._pruned = [path for path in (*self._pruned, *gone) if path not in new]
            self._remove_pruned()
            if last:
                self._out = None
                self._staging.close()

    def _remove_pruned(self) -> None:
        """Stop at the first failure, so that no save is left without its data. The next call goes on from there."""
        with best_effort():
            while self._pruned:
                Path(self._pruned[0]).unlink(missing_ok=True)
                folder = Path(self._pruned.pop(0)).parent
                with contextlib.suppress(OSError):  # it is not empty yet
                    folder.rmdir()

    def _fetch(self, number: int, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary := f"{path}.draft", "wb") as file:
            while file.write(self._staging.read(number, file.tell())) == CHUNK_BYTES:
                pass
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
