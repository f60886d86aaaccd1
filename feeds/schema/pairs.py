"""Looking at a sample of LIBSVM or libffm lines for labels and values that a model would learn badly."""

from __future__ import annotations

import numpy as np

from ...protos.input_pb2 import Column, InputProto
from ..detection.file_format import FileFormat
from ..formats.libsvm import PairParser
from ..values.tokens import padded
from .slots import MERGED_CLASSES

_LARGE = 4.0  # the root mean square past which an index's values swamp those of 1
_MOST_SCALED = 10_000  # indices, since each is written into the job


def check_pairs(
    spec: InputProto, file_format: FileFormat, columns: list[Column], lines: list[str], *, rescale: bool
) -> None:
    """Warn, in place, of labels with both -1 and 0, and of large values. With `rescale`, also give those divisors."""
    as_numbers = InputProto(format=file_format.format, column=columns, regression=True)
    text = padded("\n".join(lines).encode(errors="replace"))
    batch, _ = PairParser(as_numbers, labelled=not spec.unlabelled).parse(text, file_format)
    if batch.labels is not None and not spec.regression and {-1, 0} <= set(batch.labels.tolist()) <= {-1, 0, 1}:
        columns[0].warning.append(MERGED_CLASSES)
    if batch.values is None:
        return
    slots = np.tile(np.arange(batch.slots), len(batch)).repeat(batch.counts().ravel())
    for slot, column in enumerate(column for column in columns if column.role == Column.category):
        keys, index = np.unique(batch.keys[slots == slot], return_inverse=True)
        sizes = abs(batch.values[slots == slot].astype(np.float64))
        largest = np.zeros(len(keys))
        np.maximum.at(largest, index, sizes)
        is_large = np.bincount(index, sizes**2) > _LARGE**2 * np.bincount(index)
        if not is_large.any():
            continue
        found = f"has unscaled values, up to {largest.max():g}"
        if rescale and is_large.sum() <= _MOST_SCALED:
            column.scaled_index.extend(keys[is_large].tolist())
            column.divisor.extend(largest[is_large].tolist())
            column.warning.append(f"{found}; each index that has them is divided by its largest in the sample")
        else:
            column.warning.append(f"{found}; a model learns better if you scale them to about 1")
