"""Reading the data that a trained model is given, and warning of what may be wrong with it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from ...feeds.batch import Batch
from ...feeds.detection.file_format import FileFormat
from ...feeds.empty_rows import EmptyRows
from ...feeds.reader import Reader
from ...feeds.schema.coverage import absent_columns
from ...feeds.sources import is_piped
from ...feeds.splitting.splits import Split, splits
from ...feeds.unknown_keys.check import KeyCheck
from ...feeds.unknown_keys.tally import UnknownKeys
from ...protos.errors import InputError
from ...protos.input_pb2 import InputProto
from ...workers.model.evaluator import Evaluator
from .. import option_parsers
from ..inputs import sources_in
from ..report.diagnostics import logger


class DataReading:
    """Parses users' data for one model, from any thread. `evaluator` lends one out, to ask which keys it knows."""

    def __init__(
        self, pipe_command: str, allow_pipe_command: bool, evaluator: Callable[[], AbstractContextManager[Evaluator]]
    ) -> None:
        self._pipe_command = pipe_command
        self._allow_pipe_command = allow_pipe_command
        self._evaluator = evaluator

    def splits(self, data: Any, spec: InputProto) -> Iterator[Split]:
        """Cut the data, in order. The splits hold the columns that `spec` reads. Raises InputError for a bad path."""
        command = self._pipe_command
        if is_piped(command) and not self._allow_pipe_command:
            raise InputError(
                f"this model reads its files through {command!r}; if you trust it, add --allow-pipe-command"
            )
        return splits(sources_in(option_parsers.data(data), spec.header, counted=False), spec, pipe_command=command)

    def parsed(self, cut: Iterator[Split], spec: InputProto, *, labelled: bool) -> Iterator[tuple[Split, Batch]]:
        """Yield each split with its rows. After the last, warn of absent or misread columns, and of unscored rows."""
        spec = InputProto.FromString(spec.SerializeToString())
        spec.skip_bad_rows &= labelled  # a skipped row would shift every later score
        reader = Reader(spec, labelled=labelled)
        check = KeyCheck(spec)
        unknown = UnknownKeys()
        empty = EmptyRows()
        formats: dict[str, FileFormat] = {}
        for split in cut:
            rows = reader.read(split)
            formats |= {block.file_format.path: block.file_format for block in split.blocks}
            with self._evaluator() as evaluator:
                unknown.merge(check.count(split, rows, evaluator.knows))
            if not labelled:
                empty.add(split, len(rows))
            yield split, rows
        absent = absent_columns(spec, list(formats.values()))
        for line in (*absent, *unknown.warnings(spec, "this data").values(), *empty.warnings()):
            logger.warning(line)
