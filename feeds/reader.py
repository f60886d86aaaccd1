"""A split to a batch, in whichever process trains on it."""

from __future__ import annotations

from ..protos.errors import InputError
from ..protos.input_pb2 import InputProto
from .batch import Batch
from .criteo import CriteoParser
from .layout import Layout
from .sources import open_bytes
from .splits import Split
from .tokens import Text, blank_text, padded


class Reader:
    """Reads the splits of a described job. Unless `labelled`, labels are neither needed nor checked."""

    def __init__(self, spec: InputProto, *, labelled: bool = True) -> None:
        self.skipped_rows = 0
        self._spec = spec
        self._parser = CriteoParser(spec, labelled)

    def warm(self) -> None:
        """Load the kernels, so that the first split does not wait for them."""
        self._parser.parse(padded(b""), Layout("", self._spec.format))

    def read(self, split: Split) -> Batch:
        """The split's rows. A bad one is an InputError or, with `skip_bad_rows`, is counted and left out."""
        text = _text(split)
        batch, bad = self._parser.parse(text, split.layout)
        if bad is not None:
            if not self._spec.skip_bad_rows:
                raise InputError(f"{split.layout.path}, {_line(split, text, bad.place)}: {bad.reason}")
            self.skipped_rows += bad.count
        return batch


def _text(split: Split) -> Text:
    if split.data is not None:
        return padded(split.data)
    size = split.stop - split.start
    text = blank_text(size)
    with open_bytes(split.layout.path) as file:
        file.seek(split.start)
        if file.readinto(text[:size]) != size:  # type: ignore[attr-defined]
            raise InputError(f"{split.layout.path} became shorter while it was being read")
    return text


def _line(split: Split, text: Text, place: int) -> str:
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
