"""What a user's module is given."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor


class ModuleBatch(Mapping[str, Tensor]):
    """Some rows, by column. It lists the categories and sequences first, and then the numbers.

    A category is its row of the table, [rows, dim], and a list is the sum of its items' rows. A sequence is
    [rows, length, dim], oldest first and followed by zeros. A number is scaled, [rows, 1], and so is a vector,
    [rows, width].
    """

    def __init__(self, columns: dict[str, Tensor], lengths: Mapping[str, Tensor]) -> None:
        self._columns = columns
        self._lengths = lengths
        self.weights: Tensor | None = None  # for a loss: how much each row counts, [rows], if the job has `weight`

    def mask(self, sequence: str) -> Tensor:
        """Return booleans that mark a sequence's items, and not the zeros after them, [rows, length]."""
        if sequence not in self._lengths:
            raise KeyError(f"{sequence!r} is not a sequence, so it has no mask; name it in sequence=")
        lengths = self._lengths[sequence]
        return torch.arange(self._columns[sequence].shape[1], device=lengths.device) < lengths[:, None]

    def __getitem__(self, column: str) -> Tensor:
        if column not in self._columns:
            raise KeyError(f"the batch has no column {column!r}; it has {', '.join(self._columns)}")
        return self._columns[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)
