"""Parsing a split into a batch, in whichever process trains on it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from ..protos.errors import InputError
from ..protos.input_pb2 import Column, InputProto
from ..tables.kernels.hashing import GOLDEN
from .bad_rows import TOO_LONG, BadText
from .batch import Batch
from .detection.file_format import ARROW_FORMATS, FileFormat
from .limits import LINE_BYTES
from .schema.columns import schema
from .sources import open_bytes
from .splitting.splits import Split, Subset
from .splitting.text_blocks import Block, became_shorter, line_at
from .values.tokens import LINE_FEED, PADDING, Text, ended, padded
from .weights import divide_counts, scaled, weight_column


class Reader:
    """Parses splits into batches, by a spec that `describe` has filled in. It is not thread-safe.

    Unless `labelled`, labels are neither needed nor checked. `skipped_rows` counts the bad rows left out so far.
    """

    def __init__(self, spec: InputProto, *, labelled: bool = True) -> None:
        labelled &= not spec.unlabelled
        if labelled and not any(column.role == Column.label for column in spec.column):
            raise InputError("no slot is named click or label; name the label's slot with --label")
        self.skipped_rows = 0
        self._spec = spec
        self._labelled = labelled
        self._parsers: dict[str, Any] = {}
        self._buffer = np.empty(0, np.uint8)  # kept, because touching fresh pages costs as much as parsing them

    def warm(self) -> None:
        """Load the kernels, so that the first split does not wait for them."""
        self.no_rows()

    def no_rows(self) -> Batch:
        """Return an empty batch of the job's schema."""
        names = tuple(column.name for column in self._spec.column)
        file_format = FileFormat("", self._spec.format, names=names)
        nothing = padded(b"")
        if file_format.format in ARROW_FORMATS:
            from .formats.arrow import empty_table

            nothing = empty_table(names)
        return self._parser(file_format.format).parse(nothing, file_format)[0]  # type: ignore[no-any-return]

    def read(self, split: Split) -> Batch:
        """Return the split's rows, in new arrays.

        A bad row raises InputError with its file and line or, with `skip_bad_rows`, is counted and left out.
        """
        skipped = self.skipped_rows
        batch = self.subset_of(split, self.read_all(split))
        if not split.subset.counts_bad_rows:
            self.skipped_rows = skipped
        return batch

    def read_all(self, split: Split) -> Batch:
        """Do as `read` does, but for all the split's rows, whatever its subset."""
        if not split.blocks:
            return self.no_rows()
        batch = Batch.join([self._parse(blocks, rows) for blocks, rows in self._read_runs(split.blocks)])
        column = weight_column(self._spec)
        return scaled(batch, column) if column and self._labelled else batch

    def subset_of(self, split: Split, batch: Batch) -> Batch:
        """Return the rows of a split's subset, from all of them."""
        if split.subset is Subset.ALL or not split.blocks:
            return batch
        column = weight_column(self._spec)
        if column and column.mean_count:
            trained, kept_back = divide_counts(batch, column, self._spec.holdout, split.blocks[0].start)
            return kept_back if split.subset is Subset.HELD_OUT else trained
        # Multiples of the golden ratio spread evenly, so even a short run of rows gives up just its share.
        spread = (np.arange(len(batch), dtype=np.uint64) + np.uint64(split.blocks[0].start + 1)) * GOLDEN
        held_out = spread < np.uint64(self._spec.holdout * 2.0**64)
        return batch.take(np.flatnonzero(held_out == (split.subset is Subset.HELD_OUT)))

    def _parse(self, blocks: Sequence[Block], rows: Any) -> Batch:
        """Parse the text or table of a run of blocks. An error names the file and line of the block at fault."""
        file_format = blocks[0].file_format
        try:
            if file_format.format not in ARROW_FORMATS and any(block.size > LINE_BYTES for block in blocks):
                _check_lines(rows)
            batch, bad = self._parser(file_format.format).parse(rows, file_format)
            if bad is not None and not self._spec.skip_bad_rows:
                raise BadText(bad.offset, bad.reason)
        except BadText as fault:
            if len(blocks) > 1:  # one at a time, to tell which holds the fault
                return Batch.join([self._parse(*each) for block in blocks for each in self._read_runs([block])])
            raise InputError(f"{file_format.path}, {_locate(blocks[0], rows, fault.offset)}: {fault.reason}") from None
        if bad is not None:
            self.skipped_rows += bad.count
        if self._labelled and self._spec.group and batch.groups is None:
            batch = _with_groups(batch, schema(self._spec).slots.index(self._spec.group))
        return batch  # type: ignore[no-any-return]

    def _parser(self, format: str) -> Any:
        if format not in self._parsers:
            self._parsers[format] = _parser_class(format)(self._spec, self._labelled)
        return self._parsers[format]

    def _read_runs(self, blocks: Sequence[Block]) -> Iterator[tuple[list[Block], Any]]:
        """Yield each run of blocks that are written alike, with its rows as one text or table."""
        for _, alike in groupby(blocks, lambda block: block.file_format.dialect):
            run = list(alike)
            if run[0].file_format.format in ARROW_FORMATS:
                from .splitting.arrow_blocks import joined_tables

                yield from joined_tables(run)
            else:
                yield run, self._read_text(run)

    def _read_text(self, blocks: Sequence[Block]) -> Text:
        """Read the blocks end to end into the reader's buffer. The result is valid until the next call."""
        capacity = sum(block.size + 1 for block in blocks)
        if len(self._buffer) <= capacity + PADDING:
            self._buffer = np.empty(capacity + capacity // 4 + PADDING + 1, np.uint8)
        size = 0
        for path, run in groupby(blocks, lambda block: block.file_format.path if block.data is None else None):
            with open_bytes(path) if path else nullcontext() as file:
                for block in run:
                    if size and self._buffer[size - 1] != LINE_FEED:
                        self._buffer[size] = LINE_FEED
                        size += 1
                    _fill(self._buffer[size : size + block.size], block, file)
                    size += block.size
        return ended(self._buffer, size)


def _fill(buffer: Text, block: Block, file: Any) -> None:
    """Copy a block's bytes into `buffer`: those that it carries, or else from `file`."""
    if block.data is not None:
        buffer[:] = np.frombuffer(block.data, np.uint8)
        return
    file.seek(block.start)
    if file.readinto(buffer) != len(buffer):
        raise became_shorter(block.file_format)


def _check_lines(text: Text) -> None:
    """Raise BadText at the first line that is past the limit."""
    starts = np.append(0, np.flatnonzero(text == LINE_FEED) + 1)
    too_long = np.diff(starts) > LINE_BYTES
    if too_long.any():
        raise BadText(int(starts[too_long.argmax()]), TOO_LONG)


def _with_groups(batch: Batch, slot: int) -> Batch:
    """Give each row the first key of `slot` as its group. Rows with no key there are one group."""
    firsts = np.arange(len(batch)) * batch.slots + slot
    if batch.offsets is not None:
        firsts = np.where(batch.counts()[:, slot] > 0, batch.offsets[firsts], -1)
    return replace(batch, groups=np.append(batch.keys, GOLDEN)[firsts])


def _parser_class(format: str) -> Any:
    """Import a format's parser on demand, so that a job that reads no tables never waits for Arrow.

    A parser is made from `(spec, labelled)`. Its `parse(rows, file_format)` takes padded text or an Arrow table, and
    returns a batch of the good rows and a `BadRows` or None.
    """
    if format == "criteo":
        from .formats.criteo import CriteoParser

        return CriteoParser
    if format == "multislot":
        from .formats.multislot import MultiSlotParser

        return MultiSlotParser
    if format == "csv":
        from .formats.csv import CsvParser

        return CsvParser
    if format == "jsonl":
        from .formats.jsonl import JsonLinesParser

        return JsonLinesParser
    if format in ARROW_FORMATS:
        from .formats.arrow import TableParser

        return TableParser
    from .formats.libsvm import PairParser

    return PairParser


def _locate(block: Block, text: Text, offset: int) -> str:
    """Name the row or line that lies at an offset in a block, for an error."""
    if block.file_format.format in ARROW_FORMATS:
        return f"row {block.start + offset + 1}"
    return line_at(block, text[:offset].tobytes())
