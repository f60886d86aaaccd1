"""What `emb_dim`, `fea_dim` and the CVM switches say about the rows of one of Paddle's sparse tables."""

from __future__ import annotations

from typing import NamedTuple

from ....protos.counters import COUNTERS
from ....protos.errors import InputError
from ....protos.trainer_pb2 import TableParameter, TrainerDesc


class RowLayout(NamedTuple):
    """What a row of a sparse table holds."""

    weights: int | None  # trained columns; None leaves it to the net
    counters: bool
    cvm: bool  # the net sees the counters


def sparse_tables(trainer: TrainerDesc) -> list[TableParameter]:
    """List the trainer's sparse tables. `use_cvm` by itself speaks of every table, and counts as one unnamed."""
    tables = list(trainer.downpour_param.sparse_table)
    return [TableParameter()] if trainer.use_cvm and not tables else tables


def row_layout(table: TableParameter, trainer: TrainerDesc, *, cvm_if_unsaid: bool) -> RowLayout:
    """Work out a table's rows from its widths. Raises InputError if they leave no room for weights.

    The 2019 form has neither `use_cvm` nor `no_cvm`, so there equal widths may mean either: `cvm_if_unsaid` decides.
    """
    seen = max(table.emb_dim, 0)
    whole = max(table.fea_dim, 0)
    cvm = trainer.use_cvm or (cvm_if_unsaid and not trainer.no_cvm and not 0 < seen < whole)
    plain = trainer.no_cvm or 0 < seen == whole or not (whole or table.label_var_name)
    counters = cvm or not plain
    if not (seen or whole):
        return RowLayout(None, counters, cvm)
    weights = whole - COUNTERS * counters if whole else seen - COUNTERS * cvm
    if weights < 1:
        raise InputError(
            f"sparse_table {table.table_id}: a row of {whole or seen} has no room for weights beside show and click; "
            "raise emb_dim and fea_dim, or set no_cvm"
        )
    return RowLayout(weights, counters, cvm)
