"""`--pretrained`: finding each table of ids and vectors, and describing how it is read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...feeds.detection.file_format import GENERAL_FORMATS
from ...feeds.detection.inspect import inspect_files
from ...feeds.schema.columns import describe, schema
from ...feeds.values.column_names import ColumnNames, is_unnamed, key_name
from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from ...protos.job_pb2 import JobProto
from ...workers.spec import Pretrained
from ..compiler.spec import model_of
from ..inputs import sources_in
from ..options import Options


def find_pretrained(job: JobProto, options: Options) -> list[Pretrained]:
    """Describe the vectors of a job whose columns are described, and write their files into it.

    Raises InputError if a column is no category, or its table is not one of ids and vectors.
    """
    spec = job.input
    listed: dict[str, list[Any]] = {}
    for each in spec.pretrained:
        if not each.path and "pretrained" not in options:
            raise InputError(f"the first vectors of {each.column!r} were a frame; give it again with pretrained=")
        listed.setdefault(each.column, []).append(each.path)
    spec.ClearField("pretrained")
    names = ColumnNames([column.name for column in spec.column], "the training data")
    found = []
    for name, given in options.get("pretrained", listed).items():
        try:
            column = spec.column[names.index(name)]
            sources = sources_in(given)
            found.append(Pretrained(column.name, sources, _reading(column, sources)))
        except InputError as error:
            raise InputError(f"--pretrained {name}: {error}") from None
        for source in sources:
            spec.pretrained.add(column=column.name, path=source if isinstance(source, str) else None)
    return found


def width_of(pretrained: Pretrained) -> int:
    return sum(width for _, width in schema(pretrained.input).numbers)


def check_widths(job: JobProto, found: Sequence[Pretrained]) -> None:
    """Raise InputError unless the job's net reads vectors of each table's width for its column."""
    for each in found:
        place = model_of(job).vector_columns(each.column)
        width = place[1].stop - place[1].start if place else 0
        if width != width_of(each):
            raise InputError(
                f"--pretrained {each.column}: its vectors have {width_of(each)} values, and the model reads {width} "
                f"for that column; use a model with embeddings, and --dim {width_of(each)}"
            )


def _reading(column: Column, sources: Sequence[Any]) -> InputProto:
    """Describe a table of vectors. Its ids are in the column of the same name, or else in the first."""
    if column.role != Column.category:
        raise InputError("that column is not read as a category; name it in --category")
    formats = inspect_files(sources)
    names = [name for name in formats[0].names if not is_unnamed(name)] if formats else []
    if len(names) < 2 or formats[0].format not in GENERAL_FORMATS:
        raise InputError("it needs a CSV file with a header, Parquet or a frame, with a column of ids and then vectors")
    known = ColumnNames(names, formats[0].path)
    ids = names[known.index(column.name) if column.name in known else 0]
    numbers = [name for name in names if name != ids]
    spec = InputProto(unlabelled=True, category=[ids], dense=numbers, ignore=[name for name, _ in formats[0].partition])
    describe(spec, inspected=list(zip(sources, formats, strict=True)))
    for each in spec.column:
        if each.name == ids:
            each.CopyFrom(Column(name=ids, role=Column.category, shares=key_name(column), key_rule=column.key_rule))
        each.ClearField("scaling")
    return spec
