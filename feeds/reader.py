"""A split to a batch, in whichever process trains on it."""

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
from .splitting.text_blocks import Block
from .values.tokens import LINE_FEED, PADDING, Text, ended, padded


class Reader:
    """Reads the splits of a described job, for one thread. Unless `labelled`, labels are neither needed nor checked."""

    def __init__(self, spec: InputProto, *, labelled: bool = True) -> None:
        labelled &= not spec.unlabelled
        if labelled and not any(column.role == Column.label for column in spec.column):
            raise InputError("no slot is named click or label; name the label's slot with --label")
        self.skipped_rows = 0
        self._spec = spec
        self._labelled = labelled
        self._parsers: dict[str, Any] = {}
        self._room = np.empty(0, np.uint8)  # kept, because touching fresh pages costs as much as parsing them

    def warm(self) -> None:
        """Load the kernels, so that the first split does not wait for them."""
        names = tuple(column.name for column in self._spec.column)
        layout = FileFormat("", self._spec.format, names=names)
        nothing = padded(b"")
        if layout.format in ARROW_FORMATS:
            from .formats.arrow import empty_table

            nothing = empty_table(names)
        self._parser(layout.format).parse(nothing, layout)

    def read(self, split: Split) -> Batch:
        """The split's rows. A bad one is an InputError or, with `skip_bad_rows`, is counted and left out."""
        skipped = self.skipped_rows
        batch = Batch.join([self._parse(pieces, rows) for pieces, rows in self._contents(split.pieces)])
        if split.part is Subset.ALL:
            return batch
        if split.part is Subset.HELD_OUT:
            self.skipped_rows = skipped  # training counts them
        # Multiples of the golden ratio spread evenly, so even a short run of rows gives up just its share.
        places = (np.arange(len(batch), dtype=np.uint64) + np.uint64(split.pieces[0].start + 1)) * GOLDEN
        held_out = places < np.uint64(self._spec.holdout * 2.0**64)
        return batch.take(np.flatnonzero(held_out == (split.part is Subset.HELD_OUT)))

    def _parse(self, pieces: Sequence[Block], rows: Any) -> Batch:
        layout = pieces[0].layout
        try:
            if layout.format not in ARROW_FORMATS and any(piece.stop - piece.start > LINE_BYTES for piece in pieces):
                _check_lines(rows)
            batch, bad = self._parser(layout.format).parse(rows, layout)
            if bad is not None and not self._spec.skip_bad_rows:
                raise BadText(bad.place, bad.reason)
        except BadText as fault:
            if len(pieces) > 1:  # one at a time, to tell which holds the fault
                return Batch.join([self._parse(*each) for piece in pieces for each in self._contents([piece])])
            raise InputError(f"{layout.path}, {_place(pieces[0], rows, fault.place)}: {fault.reason}") from None
        self.skipped_rows += 0 if bad is None else bad.count
        if self._labelled and self._spec.group and batch.groups is None:
            batch = _grouped(batch, schema(self._spec).slots.index(self._spec.group))
        return batch  # type: ignore[no-any-return]

    def _parser(self, format: str) -> Any:
        if format not in self._parsers:
            self._parsers[format] = _parser_class(format)(self._spec, self._labelled)
        return self._parsers[format]

    def _contents(self, pieces: Sequence[Block]) -> Iterator[tuple[list[Block], Any]]:
        """Runs of pieces that are written alike, each with its rows as one text or table."""
        for _, alike in groupby(pieces, lambda piece: piece.layout.dialect):
            run = list(alike)
            if run[0].layout.format in ARROW_FORMATS:
                from .formats.arrow import joined_tables

                yield from joined_tables(run)
            else:
                yield run, self._text(run)

    def _text(self, pieces: Sequence[Block]) -> Text:
        most = sum(piece.stop - piece.start + 1 for piece in pieces)
        if len(self._room) <= most + PADDING:
            self._room = np.empty(most + most // 4 + PADDING + 1, np.uint8)
        size = 0
        for path, run in groupby(pieces, lambda piece: piece.layout.path if piece.data is None else None):
            with open_bytes(path) if path else nullcontext() as file:
                for piece in run:
                    if size and self._room[size - 1] != LINE_FEED:
                        self._room[size] = LINE_FEED
                        size += 1
                    _fill(self._room[size : (size := size + piece.stop - piece.start)], piece, file)
        return ended(self._room, size)


def _fill(room: Text, piece: Block, file: Any) -> None:
    if piece.data is not None:
        room[:] = np.frombuffer(piece.data, np.uint8)
        return
    file.seek(piece.start)
    if file.readinto(room) != len(room):
        raise InputError(f"{piece.layout.path} became shorter while it was being read")


def _check_lines(text: Text) -> None:
    starts = np.append(0, np.flatnonzero(text == LINE_FEED) + 1)
    for line in np.flatnonzero(np.diff(starts) > LINE_BYTES)[:1]:
        raise BadText(int(starts[line]), TOO_LONG)


def _grouped(batch: Batch, slot: int) -> Batch:
    """A row's group is the first key of that slot. Rows with none are one group."""
    firsts = np.arange(len(batch)) * batch.slots + slot
    if batch.offsets is not None:
        firsts = np.where(batch.counts()[:, slot] > 0, batch.offsets[firsts], -1)
    return replace(batch, groups=np.append(batch.keys, GOLDEN)[firsts])


def _parser_class(format: str) -> Any:
    """Imported on demand: a job that reads no tables never waits for Arrow."""
    if format == "criteo":
        from .formats.criteo import CriteoParser

        return CriteoParser
    if format == "multislot":
        from .formats.multislot import MultiSlotParser

        return MultiSlotParser
    if format == "csv":
        from .formats.csv import CsvParser

        return CsvParser
    if format in ARROW_FORMATS:
        from .formats.arrow import TableParser

        return TableParser
    from .formats.libsvm import PairParser

    return PairParser


def _place(piece: Block, text: Text, place: int) -> str:
    if piece.layout.format in ARROW_FORMATS:
        return f"row {piece.start + place + 1}"
    before = piece.lines_before
    if before is None:
        try:
            with open_bytes(piece.layout.path) as file:
                step = 1 << 20
                before = sum(file.read(min(step, left)).count(b"\n") for left in range(piece.start, 0, -step))
        except InputError:  # this node was sent the bytes, and cannot see the file
            return f"byte {piece.start + place}"
    lines = text[:place].tobytes().count(b"\n")
    return f"line {before + lines + 1}"
