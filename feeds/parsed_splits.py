"""Keeping the rows of a small input parsed, for a job that reads them in every pass."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

from .batch import Batch
from .splitting.splits import Split
from .splitting.text_blocks import Block

MOST_BYTES = 1 << 27


class Parsed(NamedTuple):
    """All the good rows of a split, whatever its subset, and how many bad ones were left out."""

    batch: Batch
    skipped_rows: int


class ParsedSplits:
    """Remembers the rows of each split. Once they pass `most_bytes` it forgets them for good: few would come again."""

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._kept: dict[Hashable, Parsed] = {}

    def get(self, split: Split, parse: Callable[[Split], Parsed]) -> Parsed:
        """Return what `parse` gives for a split. The caller must not write to its arrays."""
        if self._room <= 0:
            return parse(split)
        key = tuple(map(_identity, split.blocks))
        if key in self._kept:
            return self._kept[key]
        parsed = self._kept[key] = parse(split)
        self._room -= parsed.batch.nbytes
        if self._room <= 0:
            self._kept.clear()
        return parsed


def _identity(block: Block) -> Hashable:
    """A block that carries its bytes goes by them, since a command or a dataset may give others in the next pass."""
    return replace(block, data=block.data and hashlib.sha256(block.data).digest(), table=None)
