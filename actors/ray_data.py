"""Ray Data datasets as streams of tables."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ray
from ray.data import Dataset
from ray.exceptions import RayError, UserCodeException

from ..feeds.sources import TableStream
from ..protos.errors import InputError
from ..workers.spec import JobInputs
from .runtime.ray_internals import copy_dataset, through_client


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


def materialised_if_needed(data: JobInputs, *, trainers: int, holds_out: bool) -> JobInputs:
    """Run the datasets' pipelines now, where they cannot run beside the job. Call it before the trainers are placed.

    A pipeline would wait for ever for a CPU that the trainers hold, and may shuffle held-out rows into training.
    """
    if not holds_out and ray.available_resources().get("CPU", 0) >= trainers + 1:
        return data
    return data._replace(train=list(map(_materialised, data.train)), test=list(map(_materialised, data.test)))


def _materialised(part: Any) -> Any:
    if not (isinstance(part, TableStream) and isinstance(part.tables, _Blocks)):
        return part
    with _as_bad_input():
        return replace(part, tables=_Blocks(part.tables.dataset.materialize()))


@contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except (RayError, UserCodeException) as error:
        raise InputError(f"the Ray Data dataset cannot be read: {error}") from None
