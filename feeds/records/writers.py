"""What the kRecordOutput and kCSVOutput layers write."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from numpy.typing import NDArray

from ...protos.errors import InputError
from ...protos.net_pb2 import StoreProto
from ...protos.records_pb2 import RecordProto
from .stores import opened, write_kvfile


class RowWriter:
    """Writes rows as records or as CSV lines: to a kvfile if `keyed`, and else to a text file."""

    def __init__(self, file: IO[bytes], csv: bool, separator: str, keyed: bool) -> None:
        self._file = file
        self._csv = csv
        self._separator = separator
        self._keyed = keyed
        self.rows = 0

    def write(self, values: NDArray[Any], labels: NDArray[Any] | None = None) -> None:
        """Add a record for each row of `values`, which is [rows, ...], with its class if there are `labels`."""
        rows = values.reshape(len(values), math.prod(values.shape[1:])).tolist()
        classes = [None] * len(rows) if labels is None else [int(label) for label in labels]
        encoded = [self._encoded(row, label) for row, label in zip(rows, classes, strict=True)]
        if self._keyed:
            write_kvfile(self._file, ((b"%d" % number, value) for number, value in enumerate(encoded, self.rows)))
        else:
            self._file.writelines(value + b"\n" for value in encoded)
        self.rows += len(rows)

    def _encoded(self, row: list[float], label: int | None) -> bytes:
        if not self._csv:
            return RecordProto(data=row, label=label).SerializeToString()
        fields = [f"{x:.6f}" for x in row]
        if label is not None:
            fields.insert(0, str(label))
        return self._separator.join(fields).encode()


@contextmanager
def open_output(conf: StoreProto, *, csv: bool = False) -> Iterator[RowWriter]:
    """Open the file of a kRecordOutput layer or, with `csv`, of a kCSVOutput layer. It replaces any earlier one."""
    backends = ("textfile", "kvfile") if csv else ("kvfile",)
    backend = conf.backend or backends[0]
    if not conf.path:
        raise InputError("an output layer needs store_conf.path, the file to write")
    if backend not in backends:
        raise InputError(f"{conf.path}: this output layer writes the backend {' or '.join(backends)}, not {backend!r}")
    with open_atomic(conf.path) as file:
        yield RowWriter(file, csv, conf.separator[:1] or ",", backend == "kvfile")


@contextmanager
def open_atomic(path: str) -> Iterator[IO[bytes]]:
    """Open a file for writing, which gets its name only if the block ends without an error.

    A kvfile that stops between two entries would look sound.
    """
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder; name the file to write")
    with suppress(OSError):  # opening the file says what is wrong
        os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{path}.partial"
    try:
        with opened(partial, "wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.remove(partial)
