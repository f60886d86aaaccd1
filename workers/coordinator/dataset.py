"""A job's files or tables as numbered leases, the same whenever and wherever they are cut."""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from ...feeds.addresses import is_address
from ...feeds.sources import file_size
from ...feeds.splitting.splits import Subset, splits
from ...nets.metrics import Metrics
from ...tables.filesystem.retries import best_effort, call_storage
from ..messages import Lease
from ..spec import Plan
from .worker_group import WorkerGroup

_END_BYTES = 4096


class Dataset:
    def __init__(self, plan: Plan, parts: Sequence[Any]) -> None:
        self._job = plan.job
        self.parts = parts
        self._inline = False

    def fingerprint(self) -> str:
        """Tells whether a saved position is in this data. The folder is left out, so that the files may move."""
        spec = self._job.input
        signs = [_signs_of(part) for part in self.parts]
        return hashlib.sha256(repr((signs, spec.shuffle, spec.holdout, self._job.seed)).encode()).hexdigest()[:16]

    def meet(self, crew: WorkerGroup) -> None:
        """Trainers that do not see the same files as the coordinator are sent the bytes."""
        files = {part: file_size(part) for part in self.parts if isinstance(part, str) and not is_address(part)}
        self._inline = bool(files) and not all(crew.ask_trainers("visit", _sees, files))

    def leases(self, pass_number: int = 0, *, shuffled: bool = False, part: Subset = Subset.ALL) -> Iterator[Lease]:
        job = self._job
        cuts = splits(
            self.parts,
            job.input,
            shuffle_seed=job.seed * 1_000_003 + pass_number if shuffled else None,
            inline=self._inline,
            pipe_command=job.trainer.data_desc.pipe_command,
            part=part,
        )
        return (Lease(pass_number, number, split) for number, split in enumerate(cuts))

    def measure(self, crew: WorkerGroup, part: Subset = Subset.ALL) -> tuple[Metrics, int]:
        """Test on every row of the part. Also return how many were bad."""
        total = Metrics()
        skipped = 0
        for metrics, bad in crew.spread("measure", self.leases(part=part)):
            total.merge(metrics)
            skipped += bad
        return total, skipped


def _signs_of(part: Any) -> tuple[Any, ...]:
    """Another day's data often has the same name or number of rows, so its first and last rows count too."""
    if not isinstance(part, str):
        ends = (
            [part.slice(start, 8).to_pylist() for start in (0, max(len(part) - 8, 0))]
            if isinstance(part, pa.Table)
            else []
        )
        return part.shape, ends
    size = file_size(part)
    ends = [] if is_address(part) else call_storage(f"read {part}", lambda: _checksums_of_ends(part, size))
    return os.path.basename(part), size, ends


def _checksums_of_ends(path: str, size: int) -> list[int]:
    with open(path, "rb") as file:
        return [zlib.crc32(os.pread(file.fileno(), _END_BYTES, start)) for start in (0, max(size - _END_BYTES, 0))]


def _sees(_trainer: object, files: dict[str, int]) -> bool:
    """Whether a trainer can read these files itself. After an error it is sent their bytes, which is always safe."""
    with best_effort():
        return all(file_size(path) == size for path, size in files.items())
    return False
