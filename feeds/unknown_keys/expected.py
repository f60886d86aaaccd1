"""How many unknown keys the training data leads one to expect."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...protos.input_pb2 import Column, InputProto
from ..batch import Batch
from ..schema.columns import schema

_EARLIER_SHARE = 0.8


def fit_unseen_shares(spec: InputProto, splits: Sequence[Batch]) -> None:
    """Set each category's `unseen_share`, in place, from splits whose rows are in the order of the data.

    Comparing later rows with earlier ones allows for ids that come and go, such as those of sessions. A sample has
    fewer keys than the whole, so the share is too high if anything.
    """
    cuts = [int(_EARLIER_SHARE * len(split)) for split in splits]
    earlier = Batch.join([split.slice(0, cut) for split, cut in zip(splits, cuts, strict=True)])
    later = Batch.join([split.slice(cut, len(split)) for split, cut in zip(splits, cuts, strict=True)])
    for slot, column in key_columns(spec).items():
        seen = np.sort(slot_keys(earlier, slot))
        keys = slot_keys(later, slot)
        unseen = np.count_nonzero(seen.searchsorted(keys) == seen.searchsorted(keys, side="right"))
        column.unseen_share = float(f"{(unseen + 0.5) / (len(keys) + 0.5):.2g}")


def key_columns(spec: InputProto) -> dict[int, Column]:
    """Return the columns whose values are their keys, by their slot."""
    slots = {name: slot for slot, name in enumerate(schema(spec).slots)}
    categories = (column for column in spec.column if column.role == Column.category and not column.floats)
    return {slots[column.name]: column for column in categories if column.name in slots}


def slot_keys(batch: Batch, slot: int) -> np.ndarray:
    """Return the keys of one slot, row by row."""
    if batch.offsets is None:
        return batch.keys[slot :: batch.slots]
    starts = batch.offsets[slot : -1 : batch.slots]
    counts = batch.offsets[slot + 1 :: batch.slots] - starts
    return batch.keys[np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())]
