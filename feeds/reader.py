"""A split to a batch, in whichever process trains on it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..protos.errors import InputError
from ..protos.input_pb2 import Column, InputProto
from .batch import Batch
from .cuts import Split
from .faults import BadText
from .layout import ARROW_FORMATS, Layout
from .sources import open_bytes
from .tokens import PADDING, Text, ended, padded


class Reader:
    """Reads the splits of a described job, for one thread. Unless `labelled`, labels are neither needed nor checked."""

    def __init__(self, spec: InputProto, *, labelled: bool = True) -> None:
        if labelled and not any(column.role == Column.label for column in spec.column):
            raise InputError("no slot is named click or label; name the label's slot with --label")
        self.skipped_rows = 0
        self._spec, self._labelled = spec, labelled
        self._parsers: dict[str, Any] = {}
        self._room = np.empty(0, np.uint8)  # kept, because touching fresh pages costs as much as parsing them

    def warm(self) -> None:
        """Load the kernels, so that the first split does not wait for them."""
        names = tuple(column.name for column in self._spec.column)
        layout = Layout("", "csv" if self._spec.format in ARROW_FORMATS else self._spec.format, names=names)
        self._parser(layout.format).parse(padded(b""), layout)

    def read(self, split: Split) -> Batch:
        """The split's rows. A bad one is an InputError or, with `skip_bad_rows`, is counted and left out."""
        layout = split.layout
        rows = self._content(split)
        try:
            batch, bad = self._parser(layout.format).parse(rows, layout)
        except BadText as fault:
            raise InputError(f"{layout.path}, {_place(split, rows, fault.place)}: {fault.reason}") from None
        if bad is not None:
            if not self._spec.skip_bad_rows:
                raise InputError(f"{layout.path}, {_place(split, rows, bad.place)}: {bad.reason}")
            self.skipped_rows += bad.count
        return batch  # type: ignore[no-any-return]

    def _parser(self, format: str) -> Any:
        if format not in self._parsers:
            self._parsers[format] = _parser_class(format)(self._spec, self._labelled)
        return self._parsers[format]

    def _content(self, split: Split) -> Any:
        if split.layout.format in ARROW_FORMATS:
            from .frames import table_of

            return table_of(split.data or b"")
        size = split.stop - split.start
        if len(self._room) <= size + PADDING:
            self._room = np.empty(size + size // 4 + PADDING + 1, np.uint8)
        text = ended(self._room, size)
        if split.data is not None:
            text[:size] = np.frombuffer(split.data, np.uint8)
            return text
        with open_bytes(split.layout.path) as file:
            file.seek(split.start)
            if file.readinto(text[:size]) != size:  # type: ignore[attr-defined]
                raise InputError(f"{split.layout.path} became shorter while it was being read")
        return text


def _parser_class(format: str) -> Any:
    """Imported on demand: a job that reads no tables never waits for Arrow."""
    if format == "criteo":
        from .criteo import CriteoParser

        return CriteoParser
    if format == "multislot":
        from .multislot import MultiSlotParser

        return MultiSlotParser
    if format == "csv" or format in ARROW_FORMATS:
        from .delimited import CsvParser
        from .frames import TableParser

        return CsvParser if format == "csv" else TableParser
    from .pairs import PairParser

    return PairParser


def _place(split: Split, text: Text, place: int) -> str:
    if split.layout.format in ARROW_FORMATS:
        return f"row {split.start + place + 1}"
    before = split.lines_before
    if before is None:
        try:
            with open_bytes(split.layout.path) as file:
                step = 1 << 20
                before = sum(file.read(min(step, left)).count(b"\n") for left in range(split.start, 0, -step))
        except InputError:  # this node was sent the bytes, and cannot see the file
            return f"byte {split.start + place}"
    lines = text[:place].tobytes().count(b"\n")
    return f"line {before + lines + 1}"
