"""A run's folder, as the driver keeps it: never written over by accident, and holding the job and its figures."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import time
from typing import Any

from google.protobuf import text_format

from ..protos.errors import InputError
from ..protos.job_pb2 import JobProto
from ..protos.reading import job_text
from ..tables.saved import Manifest, read_manifest
from ..tables.saved.manifest import MANIFEST
from ..tables.saved.place import Place
from ..workers.checkpoints import Checkpoints
from ..workers.tally import Event

JOB, METRICS, RESULT, REPORT = "job.conf", "metrics.jsonl", "result.json", "report.html"

_POINTS_A_DOUBLING = 200  # of progress, so that a run of months has a file of thousands of lines


def job_in(manifest: Manifest, folder: str) -> JobProto:
    if "job" not in manifest.extra:
        raise InputError(f"{Place(folder)} holds a Cluster's tables, not a model; open them with Cluster.load")
    return text_format.Parse(manifest.extra["job"], JobProto(), allow_unknown_extension=True)


def saved_in(folder: str) -> str:
    """Where the tables are, given a run, a checkpoint or an export."""
    place = Place(folder)
    found = place.address if place.holds(MANIFEST) else Checkpoints(folder).latest() if place.names() else None
    if found is None:
        raise InputError(
            f"{place} holds no model; name the --out folder of a run, one of its checkpoints, or an export"
        )
    return found


class RunFolder:
    def __init__(self, out: str | None, *, resume: bool) -> None:
        if resume and out is None:
            raise InputError("--resume needs --out, the folder of the run to go on with")
        self.place = Place(out or os.path.join("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"))
        self.events: list[Event] = []
        self._existed, self._kept_at = os.path.exists(self.place.address), 0.0
        try:
            names = self.place.names()
        except OSError as error:
            raise InputError(f"--out {self.place} cannot be a folder: {error}") from None
        if names and not resume:
            raise InputError(
                f"--out {self.place} is not empty; name another folder, or add --resume to go on with its run"
            )
        if names and JOB not in names:
            raise InputError(f"--out {self.place} holds other files than a run's, so there is nothing to resume")
        self._fresh = not names
        self.latest = Checkpoints(self.place.address).latest() if names else None

    def saved_job(self) -> JobProto | None:
        return job_in(read_manifest(self.latest), self.latest) if self.latest else None

    def begin(self, job: JobProto) -> None:
        self.place.create()
        self.place.publish(JOB, job_text(job).encode())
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

    def finish(self, figures: dict[str, Any]) -> None:
        self._write_events()
        self.place.publish(RESULT, as_json(figures).encode())

    def withdraw(self) -> None:
        """After a failure that saved nothing, leave the name free for the next try."""
        if self._fresh and not Checkpoints(self.place.address).latest():
            self.place.delete([JOB, METRICS])
            if not self._existed:
                with contextlib.suppress(OSError):
                    os.rmdir(self.place.address)

    def _write_events(self) -> None:
        self.place.publish(METRICS, "".join(f"{as_json(event)}\n" for event in self.events).encode())


def as_json(value: Any) -> str:
    """JSON has no NaN, so a figure that is not finite becomes null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))
