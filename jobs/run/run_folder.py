"""A run's folder, as the driver keeps it: never written over by accident, and holding the job and its stats."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import tempfile
import time
from typing import Any, NamedTuple

from ...protos.credentials import redacted
from ...protos.errors import InputError, JobError
from ...protos.job_pb2 import JobProto
from ...protos.reading import job_text
from ...tables.filesystem.folder_lock import FolderLock
from ...tables.filesystem.path import StoragePath
from ...tables.filesystem.retries import best_effort, storage_errors
from ...tables.saved import read_manifest
from ...workers.coordinator.checkpoints import CHECKPOINTS, MODEL, Checkpoints
from ...workers.coordinator.events import Event
from ..report.diagnostics import logger
from ..report.page import page
from ..saves import job_in, parsed_job

JOB = "resolved.conf"
METRICS = "metrics.jsonl"
RESULT = "result.json"
REPORT = "report.html"

_RUN_FILES = (JOB, METRICS, RESULT, REPORT, MODEL, CHECKPOINTS)
_RAY_WORKING_DIR = "/runtime_resources/working_dir_files/"  # where `ray job submit` runs its command
_MOST_EVENTS = 20_000  # beyond, every other one of the older half goes, so that a stream can run for ever
_POINTS_A_DOUBLING = 200  # of progress, so that a run of months has a file of thousands of lines


class _Contents(NamedTuple):
    """What a run found in its folder."""

    names: set[str]  # of the files and folders that a run writes
    job: bytes | None = None  # the text of resolved.conf, in a run to resume
    latest: str | None = None  # the save to resume from
    latest_id: str | None = None


class RunFolder:
    """Holds the lock on a run's folder until `close`. Raises InputError if the run may not use the folder.

    A SINGA job's workspace also holds other files, and may be used again: the earlier run is then moved aside.
    """

    def __init__(self, out: str | None, *, workspace: str = "", resume: bool = False) -> None:
        if resume and not (out or workspace):
            raise InputError("--resume needs --out, the folder of the run to go on with")
        default = os.path.join("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
        self.place = StoragePath(out or workspace or default)
        self.events: list[Event] = []
        self._is_workspace = not out
        self._resume = resume
        self._written_job: bytes | None = None
        self._last_progress_s = 0.0
        self._lock = FolderLock(self.place)
        try:
            self._found = self._checked_contents()
        except BaseException:
            self.close()
            raise
        self.latest = self._found.latest

    def saved_job(self) -> JobProto | None:
        """Return the job of the run that is being resumed, if there is one."""
        if self.latest:
            return job_in(read_manifest(self.latest), self.latest)
        return None if self._found.job is None else parsed_job(self._found.job.decode())

    def warnings(self) -> list[str]:
        """Return a warning if Ray will delete the folder after the job."""
        if _RAY_WORKING_DIR not in os.path.realpath(self.place.address) or "://" in self.place.address:
            return []
        return [
            f"Warning: {self.place} is inside Ray's temporary copy of the working directory, which Ray deletes after "
            "the job. To keep the model, give --out an absolute path or an object store's address."
        ]

    def begin(self, job: JobProto) -> None:
        """Write the job. Raises InputError if, for want of a lock, another run has used the folder since the check."""
        if not self._lock.held and self._checked_contents() != self._found:
            raise InputError(f"another run has used {self.place} while this one was starting; name another folder")
        self.place.create()
        if not self._resume and self._found.names:
            self._move_aside(self._found.names)
        saved = JobProto.FromString(job.SerializeToString())
        saved.ClearField("resume")
        # Without a lock, only this tells our file from that of another run of the same job.
        signature = "" if self._lock.held else f"# run {secrets.token_hex(4)}\n"
        self._written_job = (job_text(saved) + signature).encode()
        self.place.write_atomic(JOB, self._written_job)
        if self.place.has_file(METRICS):
            lines = self.place.read(METRICS).splitlines(keepends=True)
            self.events = [json.loads(line) for line in lines if line.endswith(b"\n")]
        self._write_events()

    def record(self, event: Event) -> None:
        """Add an event to `events` and metrics.jsonl, thinning out those of progress. A failure to write is ignored."""
        if event["event"] in ("line", "end"):
            return
        if event["event"] == "progress":
            is_early = event["seconds"] < self._last_progress_s * 2 ** (1 / _POINTS_A_DOUBLING)
            if is_early and not event.get("caught_up"):  # after which there may be none for a long time
                return
            self._last_progress_s = event["seconds"]
        self.events.append(event)
        if len(self.events) > _MOST_EVENTS:
            del self.events[1 : _MOST_EVENTS // 2 : 2]
            with best_effort():
                self._write_events()
        elif self.place.is_local:
            with contextlib.suppress(OSError), open(os.path.join(self.place.path, METRICS), "a") as file:
                print(as_json(event), file=file)
        elif event["event"] == "checkpoint":  # an object store cannot append
            with best_effort():  # `finish` writes them all again
                self._write_events()

    def finish(self, job: JobProto, stats: dict[str, Any]) -> dict[str, Any]:
        """Write the report, of a stopped run too, and result.json. Returns the stats that make the result."""
        result = {name: value for name, value in stats.items() if name != "curves"}
        self._write_events()
        self.place.write_atomic(REPORT, page(job, stats, self.events).encode())
        if "stopped_at" in stats:
            self.place.delete([RESULT])  # of the run that this one went on from
        else:
            self.place.write_atomic(RESULT, as_json(result).encode())
        return result

    def withdraw(self) -> None:
        """Remove this run's own files after a failure that began no save, so that the name is free for a new try."""
        if self._written_job is None or (self._resume and self._found.names):
            return
        with best_effort():
            names = {*self.place.names()}
            if not names & {MODEL, CHECKPOINTS} and (JOB not in names or self.place.read(JOB) == self._written_job):
                self.place.delete([METRICS, f"{METRICS}.draft", f"{JOB}.draft", JOB])

    def close(self) -> None:
        """Unlock the folder, and remove it if this run made it and left nothing in it."""
        self._lock.release()

    def _checked_contents(self) -> _Contents:
        """Return what the folder holds. Raises InputError if that is not this run's to write over or resume."""
        names = {name for name in self.place.names() if not name.endswith(".draft")}
        holds_a_run = JOB in names or CHECKPOINTS in names  # a job that was given up may still have ended its save
        if names and not self._is_workspace:
            if not self._resume:
                raise InputError(
                    f"--out {self.place} is not empty; name another folder, or add --resume to go on with its run"
                )
            if not holds_a_run:
                raise InputError(f"--out {self.place} holds other files than a run's, so there is nothing to resume")
        names &= {*_RUN_FILES}
        if not (self._resume and holds_a_run):
            return _Contents(names)
        job = self.place.read(JOB) if JOB in names else None
        latest = Checkpoints(self.place.address).latest()
        return _Contents(names, job, latest, read_manifest(latest).id if latest else None)

    def _move_aside(self, names: set[str]) -> None:
        """Move an earlier run's files into a new subfolder. SINGA's own checkpoints stay, since job files name them."""
        if not self.place.is_local:
            raise InputError(f"the workspace {self.place} holds an earlier run; name a new folder with --out")
        with storage_errors(f"move the earlier run in {self.place} aside", JobError):
            aside = tempfile.mkdtemp(prefix=f"earlier-{time.strftime('%Y%m%d-%H%M%S')}-", dir=self.place.path)
            for name in names:
                os.rename(os.path.join(self.place.path, name), os.path.join(aside, name))
        logger.warning(f"The workspace's earlier run has been moved to {aside}")

    def _write_events(self) -> None:
        self.place.write_atomic(METRICS, "".join(f"{as_json(event)}\n" for event in self.events).encode())


def as_json(value: Any) -> str:
    """Return one line of JSON, without credentials. JSON has no NaN, so a number that is not finite becomes null."""
    return json.dumps(redacted(json.loads(json.dumps(value), parse_constant=lambda _: None)))
