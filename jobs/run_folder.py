"""A run's folder, as the driver keeps it: never written over by accident, and holding the job and its figures."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import secrets
import tempfile
import time
from typing import Any

from ..protos.errors import InputError
from ..protos.job_pb2 import JobProto
from ..protos.reading import job_text
from ..tables.saved import read_manifest
from ..tables.saved.place import Place
from ..workers.checkpoints import CHECKPOINTS, MODEL, Checkpoints
from ..workers.tally import Event
from .progress import say
from .report import page
from .saves import job_in, parsed_job

JOB, METRICS, RESULT, REPORT = "resolved.conf", "metrics.jsonl", "result.json", "report.html"

_OF_A_RUN = (JOB, METRICS, RESULT, REPORT, MODEL, CHECKPOINTS)
_TEMPORARY = "/runtime_resources/working_dir_files/"  # where `ray job submit` runs its command
_POINTS_A_DOUBLING = 200  # of progress, so that a run of months has a file of thousands of lines


class RunFolder:
    """A SINGA job's workspace also holds other files, and may be used again: the earlier run is then moved aside."""

    def __init__(self, out: str | None, *, workspace: str = "", resume: bool = False) -> None:
        if resume and not (out or workspace):
            raise InputError("--resume needs --out, the folder of the run to go on with")
        new = os.path.join("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
        self.place = Place(out or workspace or new)
        self.events: list[Event] = []
        self._lock: int | None = None
        self._existed, self._begun, self._kept_at = os.path.exists(self.place.address), False, 0.0
        try:
            names = [name for name in self.place.names() if not name.endswith(".draft")]
        except OSError as error:
            raise InputError(f"--out {self.place} cannot be a folder: {error}") from None
        if out and names and not resume:
            raise InputError(
                f"--out {self.place} is not empty; name another folder, or add --resume to go on with its run"
            )
        holds_a_run = JOB in names or CHECKPOINTS in names  # a job that was given up may still have ended its save
        if out and names and not holds_a_run:
            raise InputError(f"--out {self.place} holds other files than a run's, so there is nothing to resume")
        self._in_the_way = [] if resume else [name for name in _OF_A_RUN if name in names]
        self._fresh = not (resume and holds_a_run)
        self.latest = None if self._fresh else Checkpoints(self.place.address).latest()

    def saved_job(self) -> JobProto | None:
        if self.latest:
            return job_in(read_manifest(self.latest), self.latest)
        return None if self._fresh or not self.place.holds(JOB) else parsed_job(self.place.read(JOB).decode())

    def warnings(self) -> list[str]:
        if _TEMPORARY not in os.path.realpath(self.place.address) or "://" in self.place.address:
            return []
        return [
            f"Warning: {self.place} is inside Ray's temporary copy of the working directory, which Ray deletes after "
            "the job. To keep the model, give --out an absolute path or an object store's address."
        ]

    def begin(self, job: JobProto) -> None:
        self.place.create()
        if os.path.isdir(self.place.address):
            self._lock = os.open(self.place.address, os.O_RDONLY)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another run is using {self.place}; end it, or name another folder") from None
            except OSError:  # some network disks have no locks
                pass
        if self._in_the_way:
            self._move_aside()
        self._begun = True
        saved = JobProto.FromString(job.SerializeToString())
        saved.ClearField("resume")
        self.place.publish(JOB, job_text(saved).encode())
        if self.place.holds(METRICS):
            lines = self.place.read(METRICS).splitlines(keepends=True)
            self.events = [json.loads(line) for line in lines if line.endswith(b"\n")]
        self._write_events()

    def record(self, event: Event) -> None:
        if event["event"] in ("line", "end"):
            return
        if event["event"] == "progress":
            if event["seconds"] < self._kept_at * 2 ** (1 / _POINTS_A_DOUBLING):
                return
            self._kept_at = event["seconds"]
        self.events.append(event)
        if os.path.isdir(self.place.address):
            with contextlib.suppress(OSError), open(os.path.join(self.place.address, METRICS), "a") as file:
                print(as_json(event), file=file)
        elif event["event"] == "checkpoint":  # an object store cannot append
            self._write_events()

    def finish(self, job: JobProto, figures: dict[str, Any]) -> dict[str, Any]:
        """Write the report, of a stopped run too, and return the figures that make the result."""
        result = {name: value for name, value in figures.items() if name != "curves"}
        self._write_events()
        self.place.publish(REPORT, page(job, figures, self.events).encode())
        if "stopped_at" in figures:
            self.place.delete([RESULT])  # of the run that this one went on from
        else:
            self.place.publish(RESULT, as_json(result).encode())
        return result

    def withdraw(self) -> None:
        """After a failure that began no save, leave the name free for the next try."""
        if self._fresh and self._begun and not {MODEL, CHECKPOINTS} & {*self.place.names()}:
            self.place.delete([JOB, METRICS])
            if not self._existed:
                with contextlib.suppress(OSError):
                    os.rmdir(self.place.address)

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)

    def _move_aside(self) -> None:
        """SINGA's own checkpoints stay, since job files name them."""
        if not os.path.isdir(self.place.address):
            raise InputError(f"the workspace {self.place} holds an earlier run; name a new folder with --out")
        aside = tempfile.mkdtemp(prefix=f"earlier-{time.strftime('%Y%m%d-%H%M%S')}-", dir=self.place.address)
        for name in self._in_the_way:
            os.rename(os.path.join(self.place.address, name), os.path.join(aside, name))
        say(f"The workspace's earlier run has been moved to {aside}")

    def _write_events(self) -> None:
        self.place.publish(METRICS, "".join(f"{as_json(event)}\n" for event in self.events).encode())


def as_json(value: Any) -> str:
    """JSON has no NaN, so a figure that is not finite becomes null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))
