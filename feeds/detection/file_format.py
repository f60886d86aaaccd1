"""How one file is written."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

FORMATS = ("criteo", "csv", "parquet", "libsvm", "libffm", "multislot", "slot")
TABLE = "table"  # the format of a frame in memory
ARROW_FORMATS = ("parquet", TABLE)
GENERAL_FORMATS = ("csv", *ARROW_FORMATS)  # in which a column may have any role
CRITEO_NUMBERS = tuple(f"I{i}" for i in range(1, 14))
CRITEO_CATEGORIES = tuple(f"C{i}" for i in range(1, 27))
CRITEO_COLUMNS = ("label", *CRITEO_NUMBERS, *CRITEO_CATEGORIES)


@dataclass(frozen=True)
class FileFormat:
    """How one file or table is written, and about how large it is. Files of one job may differ in all of this."""

    path: str
    format: str
    start: int = 0  # bytes before the first row: a byte order mark, titles, a header
    separator: str = "\t"
    names: tuple[str, ...] = ()  # the columns, where the file decides them
    decimal_commas: tuple[int, ...] = ()  # the columns in which 1.234,5 is a number
    streamed: bool = False  # is read only from its start
    rows: int = 0  # an estimate, and 0 only if there are none
    row_bytes: float = 1.0  # where rows are shortest
    size: int = 0  # of a text file as it is stored, in bytes
    gzipped: bool = False
    row_groups: tuple[int, ...] = ()  # the rows in each, for Parquet
    types: tuple[Any, ...] = ()  # the Arrow type of each of `names`; none for text, and none in a lease

    @property
    def dialect(self) -> tuple[object, ...]:
        """What files must have in common for their rows to be parsed together."""
        return self.format, self.separator, self.names, self.decimal_commas
