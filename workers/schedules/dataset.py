"""A job's files or tables as numbered leases, the same whenever and wherever they are cut."""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from ...feeds.splitting.splits import Subset, splits
from ...nets.metrics import Metrics
from ...tables.filesystem.files import file_size, is_address
from ...tables.filesystem.retries import call_storage
from ..coordinator.worker_group import WorkerGroup
from ..messages import Lease
from ..spec import JobSpec

_END_BYTES = 4096


class Dataset:
    """The training or the test data of a job, which it cuts into leases."""

    def __init__(self, spec: JobSpec, parts: Sequence[Any]) -> None:
        self._spec = spec
        self.parts = parts
        self._inline = False

    def fingerprint(self) -> str:
        """Return a digest of the data, for a saved position. It leaves the folder out, so that the files may move."""
        signs = [_signs_of(part) for part in self.parts]
        return hashlib.sha256(
            repr((signs, self._spec.input.shuffle, self._spec.input.holdout, self._spec.model.seed)).encode()
        ).hexdigest()[:16]

    def check_visibility(self, workers: WorkerGroup) -> None:
        """Find out whether every trainer sees the files. If not, leases carry their bytes."""
        files = {part: file_size(part) for part in self.parts if isinstance(part, str) and not is_address(part)}
        self._inline = bool(files) and not all(workers.call_trainers(lambda trainer: trainer.sees(files)))

    def leases(self, pass_number: int = 0, *, shuffled: bool = False, subset: Subset = Subset.ALL) -> Iterator[Lease]:
        """Cut one pass, or one subset of its rows, into leases."""
        cuts = splits(
            self.parts,
            self._spec.input,
            shuffle_seed=self._spec.model.seed * 1_000_003 + pass_number if shuffled else None,
            inline=self._inline,
            pipe_command=self._spec.pipe_command,
            subset=subset,
        )
        return (Lease(pass_number, number, split) for number, split in enumerate(cuts))

    def evaluate(self, workers: WorkerGroup, subset: Subset = Subset.ALL) -> tuple[Metrics, int]:
        """Test on every row of the subset. Also returns how many were bad."""
        total = Metrics()
        skipped = 0
        for metrics, bad in workers.map(lambda lease, trainer: trainer.evaluate(lease), self.leases(subset=subset)):
            total.merge(metrics)
            skipped += bad
        return total, skipped


def _signs_of(part: Any) -> tuple[Any, ...]:
    """What identifies a source. Another day's often has the same name or size, so its first and last rows count."""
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
