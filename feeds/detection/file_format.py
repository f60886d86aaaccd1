"""How one file is written."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..partitions import Partition, partition_of

FORMATS = ("criteo", "csv", "jsonl", "parquet", "libsvm", "libffm", "multislot", "slot")
TABLE = "table"  # the format of a frame in memory
ARROW_FORMATS = ("parquet", TABLE)
GENERAL_FORMATS = ("csv", "jsonl", *ARROW_FORMATS)  # in which a column may have any role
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
    fields: tuple[Any, ...] = ()  # the Arrow field of each of `names`; none for text, and none in a lease

    @property
    def partition(self) -> Partition:
        """The values that its folders' names give to columns which the file itself lacks."""
        values = partition_of(self.path)
        own = set(map(str.casefold, self.names)) if values else ()
        return tuple((name, value) for name, value in values if name.casefold() not in own)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of all that a job can read from it."""
        return self.names + tuple(name for name, _ in self.partition if self.format in GENERAL_FORMATS)

    @property
    def dialect(self) -> tuple[object, ...]:
        """What files must have in common for their rows to be parsed together."""
        partition = self.partition if self.format in ("csv", "jsonl") else ()  # each Parquet block has its own added
        return self.format, self.separator, self.names, self.decimal_commas, partition
