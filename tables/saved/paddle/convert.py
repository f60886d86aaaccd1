"""PaddlePaddle's saved sparse tables, with their optimizer state, turned into the saved form."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....protos import updater_pb2 as pb
from ....protos.counters import COUNTERS
from ....protos.errors import InputError
from ....protos.table_pb2 import SparseTableProto
from ...files.columns import batch_of_cells, row_schema
from ...files.manifest import Manifest, SavedStore, SavedTable, write_manifest
from ...filesystem.path import StoragePath
from ...filesystem.retries import retry
from ...optim.config import updater_for
from ...storage.index import KeyIndex
from ...storage.sparse import sparse_optimizer
from ...storage.store import TableClock
from ..new_folder import writing_new_folder
from .text import Lines, find_tables, read_lines, read_meta

Floats = NDArray[np.float32]

_MEAN = pb.PARAMETER_MOMENTUM
_SQUARES = pb.PARAMETER_SECOND_MOMENTUM
_SUM = pb.PARAMETER_GRADIENT_SQURESUM
_FIRST = pb.PARAMETER_BETA1_CORRECTION
_SECOND = pb.PARAMETER_BETA2_CORRECTION
_BETAS: dict[int, float] = {_FIRST: 0.9, _SECOND: 0.999}
_BLOCKS_OF_2_0 = {"Param": pb.PARAMETER_VALUE, "Moment1": _MEAN, "Moment2": _SQUARES}
_POWERS_OF_2_0 = {"Beta1Pow": _FIRST, "Beta2Pow": _SECOND}
_BEFORE_SHOW = 3  # slot, unseen_days, delta_score
_INIT: Any = {"type": "kUniform", "low": -1e-4, "high": 1e-4}


class _Rule(NamedTuple):
    """One of Paddle's sparse rules: the updater that matches it, and the state that it saves after the weights."""

    updater: pb.UpdaterProto
    state: tuple[tuple[int, bool], ...]  # in saved order: a ParameterType, and whether each weight has its own

    def state_width(self, weights: int) -> int:
        return sum(weights if per_weight else 1 for _, per_weight in self.state)


_POWERS = ((_FIRST, False), (_SECOND, False))
PADDLE_RULES = {
    "SparseNaiveSGDRule": _Rule(updater_for("sgd", 0.05), ()),
    "SparseAdaGradSGDRule": _Rule(updater_for("ctr"), ((_SUM, False),)),
    "StdAdaGradSGDRule": _Rule(updater_for("adagrad", 0.05 * 3**0.5, delta=3), ((_SUM, True),)),
    "SparseAdamSGDRule": _Rule(updater_for("adam"), ((_MEAN, True), (_SQUARES, True), *_POWERS)),
    "SparseSharedAdamSGDRule": _Rule(updater_for("adam"), ((_MEAN, False), (_SQUARES, False), *_POWERS)),
}

_Rows = Iterator[tuple[Lines, NDArray[np.bool_], Floats]]  # which of the lines are rows, and every line's cells


def import_paddle(
    source: str | Sequence[str],
    out: str,
    *,
    name: str | None = None,
    embedx_dim: int | None = None,
    rule: str = "SparseAdaGradSGDRule",
    embed_rule: str | None = None,
    counters: bool = True,
    extra: Mapping[str, Any] = {},
) -> Manifest:
    """Write the sparse tables that Paddle saved at or below `source` to the new folder `out`, for `load_tables`.

    `name` renames the only table. Files of 2.3 and later (part-000-00000) have no header, so they need `embedx_dim`,
    the `rule` of embedx, and `embed_rule` if that of the first weight differs. Without `counters` their shows and
    clicks are left out, as a SparseAccessor does.
    """
    found = find_tables([source] if isinstance(source, str) else source)
    target = StoragePath(out)
    if name is not None:
        if len(found) > 1:
            raise InputError(f"there are the tables {', '.join(found)}: to give one a name, import its own folder")
        found = {name: next(iter(found.values()))}

    def import_table(number: int, table_name: str, files: Sequence[Path]) -> SavedTable:
        if files[0].suffix == ".txt":
            table, rows = _with_meta(table_name, files)
        else:
            rules = _rule_named(embed_rule or rule), _rule_named(rule)
            table, rows = _in_parts(table_name, files, embedx_dim, *rules, counters)
        return _write(target, f"sparse-{number}.parquet", table, rows)

    manifest = Manifest(extra=dict(extra))
    with writing_new_folder(target):
        for number, (table_name, files) in enumerate(found.items()):
            manifest.sparse_tables[table_name] = retry(partial(import_table, number, table_name, files))
        write_manifest(target, manifest)
    return manifest


def _rule_named(name: str) -> _Rule:
    for known, rule in PADDLE_RULES.items():
        if known.lower() == name.lower():
            return rule
    raise InputError(f"Paddle has no sparse rule {name!r}: use one of {', '.join(PADDLE_RULES)}")


def _write(target: StoragePath, file_name: str, table: SparseTableProto, rows: _Rows) -> SavedTable:
    """Write imported rows as one file. Raises InputError for a key that comes twice."""
    optimizer = sparse_optimizer(table)
    seen = KeyIndex(None)

    def batches() -> Iterator[pa.RecordBatch]:
        for lines, kept, cells in rows:
            repeated = np.ones(len(cells), np.bool_)
            firsts = np.unique(lines.keys, return_index=True)[1]
            repeated[firsts] = seen.find(lines.keys[firsts]) >= 0
            lines.refuse(repeated, "its key has come before: import one save at a time")
            seen.insert(lines.keys, np.zeros(len(cells), np.int64))
            yield batch_of_cells(lines.keys[kept], cells[kept], optimizer)

    file = target.write_parquet(file_name, row_schema(optimizer), batches())
    return SavedTable(table, {"rows": [SavedStore(file.rows, TableClock(), file)]})


def _with_meta(name: str, files: Sequence[Path]) -> tuple[SparseTableProto, _Rows]:
    """Return the description and the rows of a table that Paddle 2.0 saved.

    A line has `count unseen_days is_entry`, which some files lack, and then the blocks that the meta file names.
    """
    metas = [read_meta(path) for path in files]
    blocks = metas[0].blocks
    meta_path = files[0].with_suffix(".meta")
    dim = blocks.get("Param", 0)
    is_adam = "Moment1" in blocks
    expected = dict.fromkeys(_BLOCKS_OF_2_0, dim) | dict.fromkeys(_POWERS_OF_2_0, 1) if is_adam else {"Param": dim}
    if blocks not in (expected, expected | {"LearningRate": 1}):
        raise InputError(f"{meta_path}: the blocks {blocks} are not those of Paddle's sum, sgd or adam")
    for path, meta in zip(files, metas, strict=True):
        if list(meta.blocks.items()) != list(blocks.items()):
            raise InputError(f"{path.with_suffix('.meta')} names other blocks than {meta_path}")
    ends = dict(zip(blocks, itertools.accumulate(blocks.values()), strict=True))
    width = sum(blocks.values())

    def columns(lines: Lines) -> tuple[NDArray[np.bool_], dict[str, Floats]]:
        lines.refuse(
            ~np.isin(lines.lengths, (width, width + 3)), f"{meta_path.name} says that a row has {width} values"
        )
        numbers = lines.matrix(width + 3)
        counted = lines.lengths > width
        values = np.where(counted[:, None], numbers[:, 3:], numbers[:, :width])
        return ~counted | (numbers[:, 2] != 0), {b: values[:, end - blocks[b] : end] for b, end in ends.items()}

    plain_rule = "sgd" if "LearningRate" in blocks else "sum"
    updater = updater_for("adam" if is_adam else plain_rule)
    if "LearningRate" in blocks:
        first = (columns(lines) for path in files for lines in read_lines(path))
        rates = (given["LearningRate"][entered] for entered, given in first if entered.any())
        updater.learning_rate.base_lr = next((float(some[0, 0]) for some in rates), updater.learning_rate.base_lr)
    table = SparseTableProto(name=name, dim=dim, updater=updater, init=_INIT)
    optimizer = sparse_optimizer(table)

    def rows() -> _Rows:
        for path, meta in zip(files, metas, strict=True):
            count = 0
            for lines in read_lines(path):
                entered, given = columns(lines)
                cells = np.zeros((len(lines.keys), optimizer.cells), np.float32)
                for block in _BLOCKS_OF_2_0.keys() & given.keys():
                    cells[:, optimizer.buffers[_BLOCKS_OF_2_0[block]]] = given[block]
                for block in _POWERS_OF_2_0.keys() & given.keys():
                    cells[:, optimizer.block_buffers[_POWERS_OF_2_0[block]]] = 1 - given[block]
                count += len(cells)
                yield lines, entered, cells
            if count != meta.count:
                raise InputError(f"{path} has {count} rows, but its meta file says {meta.count}: it is damaged")

    return table, rows()


def _in_parts(
    name: str, files: Sequence[Path], embedx_dim: int | None, embed: _Rule, embedx: _Rule, counters: bool
) -> tuple[SparseTableProto, _Rows]:
    """Return the description and the rows of a table that Paddle 2.3 or later saved.

    A line has `slot unseen_days delta_score show click embed_w state`, and perhaps `embedx_w state`.
    """
    if embedx_dim is None or embedx_dim < 0:
        raise InputError(f"{files[0]} has no header: give the table's embedx_dim (Paddle's default is 8) and its rule")
    short = _BEFORE_SHOW + 3 + embed.state_width(1)
    long = short + embedx_dim + embedx.state_width(embedx_dim)
    first = COUNTERS if counters else 0
    updater = (embedx if embedx_dim else embed).updater
    table = SparseTableProto(name=name, dim=first + 1 + embedx_dim, counters=counters, updater=updater, init=_INIT)
    optimizer = sparse_optimizer(table)

    def fill(cells: Floats, given: Floats, rule: _Rule, weights: slice, block: int) -> None:
        """Copy a block's weights into `cells`, and its state too if its rule is the table's."""
        width = weights.stop - weights.start
        cells[:, weights] = given[:, :width]
        if rule.updater != updater:
            return
        at = width
        for kind, per_weight in rule.state:
            size = width if per_weight else 1
            state = given[:, at : at + size]
            at += size
            if kind in _BETAS:  # Paddle's power is one update ahead; it is 0 in a part that the line lacks
                state = np.where(given[:, width:].any(axis=1, keepdims=True), 1 - state / _BETAS[kind], 0).clip(0, 1)
            if kind in optimizer.buffers:
                cells[:, optimizer.buffers[kind]][:, weights] = state
            else:
                cells[:, optimizer.block_buffers[kind]][:, block] = state[:, 0]

    def rows() -> _Rows:
        for lines in (lines for path in files for lines in read_lines(path)):
            wrong = ~np.isin(lines.lengths, (short, long))
            lines.refuse(
                wrong,
                f"it has {lines.lengths[wrong.argmax()] + 1} numbers, where embedx_dim {embedx_dim} and these rules "
                f"make {short + 1} or {long + 1}: check both",
            )
            numbers = lines.matrix(long)
            cells = np.zeros((len(lines.keys), optimizer.cells), np.float32)
            cells[:, :first] = numbers[:, _BEFORE_SHOW : _BEFORE_SHOW + first]
            fill(cells, numbers[:, _BEFORE_SHOW + 2 : short], embed, slice(first, first + 1), 0)
            if embedx_dim:
                fill(cells, numbers[:, short:], embedx, slice(first + 1, table.dim), -1)
            yield lines, np.ones(len(cells), np.bool_), cells

    return table, rows()
