"""Applying `--share` and `--sequence` to a job's columns."""

from __future__ import annotations

from collections.abc import Sequence

from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ..detection.file_format import GENERAL_FORMATS, FileFormat
from ..values.column_names import ColumnNames, key_name


def apply_features(
    spec: InputProto, file_format: FileFormat, columns: list[Column], known: Sequence[Column] = ()
) -> None:
    """Mark, in place, the columns that share rows and those that are sequences. Raises InputError if they cannot."""
    if (spec.share or spec.sequence) and file_format.format not in GENERAL_FORMATS:
        flag = "--share" if spec.share else "--sequence"
        raise InputError(f"{flag} is for tables, but {file_format.path} is in the {file_format.format} format")
    if spec.sequence_length < 1:
        raise InputError(f"input.sequence_length is {spec.sequence_length}; set it to 1 or more")
    names = ColumnNames([column.name for column in columns], file_format.path)
    for name in spec.sequence:
        columns[names.index(name)].sequence_length = spec.sequence_length
    trained = {column.name for column in known if column.role == Column.category}
    taken: set[str] = set()
    for shared in spec.share:
        members = [columns[names.index(name)] for name in shared.column]
        for column in members:
            if column.name in taken:
                raise InputError(f"--share names {column.name!r} twice; list all the columns that share its rows once")
            taken.add(column.name)
        # The first in the alphabet, so that the order in which they are named changes no key. Trained rows come first.
        owner = min(map(key_name, [column for column in members if column.name in trained] or members))
        for column in members:
            column.shares = owner
