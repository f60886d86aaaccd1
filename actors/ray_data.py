"""Ray Data datasets as streams of tables, or as blocks that trainers take by reference."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.data import Dataset
from ray.data.dataset import MaterializedDataset
from ray.exceptions import RayError, UserCodeException

from ..feeds.sources import SharedTable, TableStream
from ..protos.errors import InputError
from ..workers.spec import JobInputs
from .runtime.ray_internals import copy_dataset, through_client
from .runtime.references import ObjectReference

_SHARE_OF_STORE = 0.5  # that a job's datasets may fill


class _Blocks:
    """Each call runs the dataset's pipeline again, and holds a few blocks at a time."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def __call__(self) -> Iterator[Any]:
        with _as_bad_input():
            yield from self.dataset.iter_batches(batch_size=None, batch_format="pyarrow")


def stream_of(dataset: Any, *, counted: bool) -> TableStream:
    """Counting reads the dataset once, unless it knows its size, as one from Parquet files does."""
    if not isinstance(dataset, Dataset):
        raise InputError(f"cannot read Ray Data's {type(dataset).__name__}; pass the Dataset itself")
    if through_client():
        raise InputError("Ray Data does not work through Ray Client; pass paths or a frame, or use `ray job submit`")
    ordered = copy_dataset(dataset)
    ordered.context.execution_options.preserve_order = True
    ordered.context.enable_progress_bars = ordered.context.print_on_execution_start = False  # rayps shows its own
    with _as_bad_input():
        return TableStream(_Blocks(ordered), ordered.count() if counted else 0)


def materialised_if_possible(data: JobInputs, *, trainers: int, holds_out: bool) -> JobInputs:
    """Run the datasets' pipelines now, so that trainers take their blocks by reference. Call it before they are placed.

    One that would fill the object store is left to be streamed, if it can run beside the job. It would wait for ever
    for a CPU that the trainers hold, and may shuffle held-out rows into training.
    """
    can_stream = not holds_out and ray.available_resources().get("CPU", 0) >= trainers + 1
    datasets = [part for part in data.parts if _is_dataset(part)]
    room = ray.cluster_resources().get("object_store_memory", 0) * _SHARE_OF_STORE
    if can_stream and sum(map(_estimated_bytes, datasets)) > room:
        return data
    return data.mapped(_materialised)


def _is_dataset(part: Any) -> bool:
    return isinstance(part, TableStream) and isinstance(part.tables, _Blocks)


def _estimated_bytes(stream: Any) -> float:
    """Return how much room a dataset needs, judged by its first rows. One that is materialised needs no more."""
    if isinstance(stream.tables.dataset, MaterializedDataset):
        return 0
    _, rows, size = stream.first
    return float(size / max(rows, 1) * stream.rows)


def _materialised(part: Any) -> Any:
    if not _is_dataset(part):
        return part
    with _as_bad_input():
        dataset = part.tables.dataset.materialize()
        sizes = [block for bundle in dataset.iter_internal_ref_bundles() for block in bundle.metadata]
        blocks = dataset.to_arrow_refs()
        distinct = list(set(blocks))
        ray.wait(distinct, num_returns=len(distinct), fetch_local=False)  # converting from pandas takes a CPU too
    parts = [
        (ObjectReference(block, "the Ray Data dataset"), size.num_rows, size.size_bytes)
        for block, size in zip(blocks, sizes, strict=True)
    ]
    shared = SharedTable.of_parts(parts, part.first[0])
    return TableStream(shared.tables, part.rows, shared)


@contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except (RayError, UserCodeException) as error:
        raise InputError(f"the Ray Data dataset cannot be read: {error}") from None
