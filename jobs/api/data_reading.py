"""Reading the data that a trained model is given, and warning of what may be wrong with it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...feeds.batch import Batch
from ...feeds.detection.file_format import FileFormat
from ...feeds.detection.inspect import inspect_files
from ...feeds.empty_rows import EmptyRows
from ...feeds.reader import Reader
from ...feeds.schema.columns import describe, schema
from ...feeds.schema.coverage import absent_columns, shorter_rows
from ...feeds.sources import is_piped
from ...feeds.splitting.splits import Split, splits
from ...feeds.unknown_keys.check import FEWEST_ROWS, RISE, KeyCheck
from ...feeds.unknown_keys.tally import FEWEST_UNKNOWN, UnknownKeys
from ...feeds.values.column_names import folded
from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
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
        self._usual_unknown: dict[int, float] = {}  # by slot: the highest share of unknown keys that drew no warning

    def separator_in(self, data: Any, name: str, spec: InputProto) -> str:
        """Find what divides the lists in a column that the model was not trained on."""
        sources = sources_in(option_parsers.data(data), spec.header, counted=False)
        formats = inspect_files(sources, spec)
        if not any(each.rows for each in formats):
            return ","
        others = [other for each in formats for other in each.columns if folded(other) != folded(name)]
        asked = InputProto(
            unlabelled=True, multi_valued=[name], ignore=others, header=spec.header, separator=spec.separator
        )
        describe(asked, inspected=list(zip(sources, formats, strict=True)))
        return next(column.separator for column in asked.column if column.role == Column.category)

    def looks_usual(self, rows: Batch, known: NDArray[np.bool_]) -> bool:
        """Tell whether rows of one key a slot have so few unknown keys that `parsed` would find nothing to say."""
        unknown = (~known).reshape(len(rows), rows.slots).sum(0).tolist()
        usual = self._usual_unknown
        return len(rows) < FEWEST_ROWS or all(
            count < FEWEST_UNKNOWN or count / len(rows) <= usual.get(slot, -1) + RISE
            for slot, count in enumerate(unknown)
        )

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
        files = list(formats.values())
        misread = unknown.warnings(spec, "this data")
        for line in (*absent_columns(spec, files), *shorter_rows(spec, files), *misread.values(), *empty.warnings()):
            logger.warning(line)
        for slot, name in enumerate(schema(spec).slots):
            if name in check.harmless and name not in misread:
                self._usual_unknown[slot] = max(check.harmless[name], self._usual_unknown.get(slot, 0))
