"""Counting the empty rows that a reader skips, so that whoever matches scores with rows can be told of them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .detection.file_format import ARROW_FORMATS, FileFormat
from .splitting.splits import Split
from .splitting.text_blocks import bytes_of, line_at
from .values.quoting import row_starts
from .values.tokens import padded

_MOST_NAMED = 5


class EmptyRows:
    """The skipped lines that could have been rows whose values are all missing.

    In a table of several columns those have their separators, so a blank line is none of them.
    """

    def __init__(self) -> None:
        self._count = 0
        self._places: list[str] = []

    def add(self, split: Split, rows: int) -> None:
        """Look at a split, from which so many rows have been parsed."""
        blocks = [block for block in split.blocks if block.file_format.format not in (*ARROW_FORMATS, "jsonl")]
        texts = list(map(bytes_of, blocks))
        if len(blocks) == len(split.blocks) and sum(text.count(b"\n", 0, -1) + 1 for text in texts) == rows:
            return
        for block, text in zip(blocks, texts, strict=True):
            for offset in _empty_rows(text, block.file_format):
                self._count += 1
                if self._count <= _MOST_NAMED:
                    self._places.append(f"{block.file_format.path}, {line_at(block, text[:offset])}")

    def warnings(self) -> list[str]:
        """Return a line that names the first of them, if there were any."""
        if not self._count:
            return []
        places = "; ".join(self._places) + ("; ..." if self._count > _MOST_NAMED else "")
        rows = "1 empty row has" if self._count == 1 else f"{self._count:,} empty rows have"
        return [f"{rows} no score: {places}. To match scores with rows, have rayps predict --keep an id."]


def _empty_rows(text: bytes, file_format: FileFormat) -> Iterator[int]:
    """Yield the offset of each."""
    has_separators = file_format.format in ("csv", "criteo") and len(file_format.names) > 1
    separator = file_format.separator.encode()
    pattern = rb'^(?:%s|""(?!")|[ \t\r])*+$' % re.escape(separator)
    lines = [line for line in re.finditer(pattern, text, re.MULTILINE) if line.start() < len(text)]
    offsets = [line.start() for line in lines if separator in line[0] or not has_separators]
    if offsets and file_format.format == "csv" and b'"' in text:  # some may lie within a quoted cell
        starts = set(row_starts(padded(text), file_format.separator, text.count(b"\n") + 1).tolist())
        return (offset for offset in offsets if offset in starts)
    return iter(offsets)
