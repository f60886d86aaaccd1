"""Counting the unknown keys in a sample of the rows that a model scores."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...protos.input_pb2 import Column, InputProto
from ..batch import Batch, offsets_of
from ..detection.file_format import ARROW_FORMATS, GENERAL_FORMATS
from ..splitting.splits import Split
from .expected import key_columns
from .tally import FEWEST_UNKNOWN, ColumnTally, Finding, UnknownKeys

Knows = Callable[[Batch], NDArray[np.bool_]]  # for each of a batch's keys, whether the model has learned a row for it

_SAMPLED_ROWS = 1024  # of each split
FEWEST_ROWS = 20
RISE = 0.02  # in a column's unknown share, after which its cause is looked for again


class KeyCheck:
    """Looks for columns that are written otherwise than in a model's training data. Any thread may call it."""

    def __init__(self, spec: InputProto) -> None:
        self._spec = spec
        self._columns = key_columns(spec)
        self.harmless: dict[str, float] = {}  # the highest unknown share of each column that had no cause

    def count(self, split: Split, rows: Batch, knows: Knows) -> UnknownKeys:
        """Tally a sample of the `rows` that were parsed from `split`, and look in its cells for what went wrong."""
        if len(rows) < FEWEST_ROWS or not self._columns:
            return UnknownKeys()
        sample = rows if len(rows) <= _SAMPLED_ROWS else rows.take(_spread_over(len(rows)))
        tallies = self._tallies(sample, knows(sample))
        suspects = {slot for slot, tally in tallies.items() if self._is_suspect(self._columns[slot], tally)}
        if suspects or any(block.file_format.format in ARROW_FORMATS for block in split.blocks):
            for slot, finding in self._findings(split, suspects, partial(_knows_in_slot, knows, sample.slots)):
                tallies[slot] = tallies[slot].joined(ColumnTally(finding=finding))
        for slot in suspects:
            cause = tallies[slot].finding
            if not (cause and cause.is_certain):
                self.harmless[self._columns[slot].name] = tallies[slot].share
        return UnknownKeys({self._columns[slot].name: tally for slot, tally in tallies.items()})

    def _tallies(self, sample: Batch, known: NDArray[np.bool_]) -> dict[int, ColumnTally]:
        counts = sample.counts()
        unknown_slots = np.tile(np.arange(sample.slots), len(sample)).repeat(counts.ravel())[~known]
        firsts = np.unique(sample.keys[~known] + unknown_slots.astype(np.uint64), return_index=True)[1]
        keys = counts.sum(axis=0).tolist()
        unknown = np.bincount(unknown_slots, minlength=sample.slots).tolist()
        distinct = np.bincount(unknown_slots[firsts], minlength=sample.slots).tolist()
        return {slot: ColumnTally(keys[slot], unknown[slot], distinct[slot]) for slot in self._columns}

    def _is_suspect(self, column: Column, tally: ColumnTally) -> bool:
        """Healthy data has unknown keys too, so a share that was found harmless is not looked into again."""
        has_risen = tally.share > self.harmless.get(column.name, -1) + RISE
        return tally.unknown >= FEWEST_UNKNOWN and (has_risen or tally.is_surprising(column))

    def _findings(
        self, split: Split, suspects: set[int], knows: Callable[[int, NDArray[np.uint64]], NDArray[np.bool_]]
    ) -> Iterator[tuple[int, Finding]]:
        """Diagnose the suspect columns, and those held as floats, whose rounded ids may well be known ones."""
        if all(block.file_format.format not in GENERAL_FORMATS for block in split.blocks):
            return
        from ..cells import tables_of  # here, so that a job that reads no tables never waits for Arrow
        from . import causes

        for _, table in tables_of(split):
            for slot, cells in causes.cells_to_diagnose(table, self._columns, suspects, _spread_over(len(table))):
                column = self._columns[slot]
                finding = causes.inexact_floats(column, cells)
                if finding is None and slot in suspects:
                    finding = causes.diagnose(column, cells, partial(knows, slot))
                if finding:
                    yield slot, finding


def _spread_over(rows: int) -> NDArray[np.int64]:
    """Return the numbers of the rows to sample. They are random, since even steps could follow a cycle in the data."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, _SAMPLED_ROWS), replace=False))


def _knows_in_slot(knows: Knows, slots: int, slot: int, keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Ask about keys as rows that have nothing but one of them, in this slot."""
    counts = np.zeros((len(keys), slots), np.int64)
    counts[:, slot] = 1
    return knows(Batch(np.empty((len(keys), 0), np.float32), keys, slots, offsets_of(counts)))
