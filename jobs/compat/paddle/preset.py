"""Dividing a preset's one sparse table into Paddle's several, by the slots that each names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ....feeds.schema.columns import schema
from ....protos import net_pb2 as pb
from ....protos.errors import InputError
from ....protos.job_pb2 import JobProto
from ....protos.trainer_pb2 import TableParameter
from .names import listed
from .rows import row_layout, sparse_tables
from .sparse import check_keys, embeddings, table_name

_OTHERS = "other_slots"
# the preset's layers
_DEEP = "embedding"
_LINEAR = "linear_slots"
_FM = "fm"


class _TableLayout(NamedTuple):
    """One of the net's tables: the slots that read it, and what a row holds."""

    table: str
    slots: Sequence[str]
    weights: int
    cvm: bool


def divide_preset(job: JobProto, preset: pb.NetProto, notices: list[str], *, dim_chosen: bool) -> pb.NetProto:
    """Rebuild the preset over the trainer's sparse tables, or return it as it is if there are none.

    Their value names are of Paddle's program, and play no part. Widths that the model overrules change in place.
    """
    tables = sparse_tables(job.trainer)
    slots = schema(job.input).slots
    confs = {layer.name: layer.sparse_embedding_conf for layer in embeddings(preset.layer)}
    if not (tables and confs):
        return preset
    usual = max(conf.first_column + conf.dim for conf in confs.values())
    named = {key for table in tables for key in table.sparse_key_name}
    others = [slot for slot in slots if slot not in named]
    layouts = []
    for table in tables:
        check_keys(table, slots)
        table_slots = list(dict.fromkeys(table.sparse_key_name))
        if not table_slots:
            table_slots = others
            others = []
        if not table_slots:
            raise InputError(f"no slot is left for sparse_table {table.table_id}; give it a sparse_key_name")
        counts_clicks = bool(table.label_var_name) and 0 < table.emb_dim == table.fea_dim
        rows = row_layout(table, job.trainer, cvm_if_unsaid=counts_clicks)
        if rows.cvm and _DEEP not in confs:
            raise InputError(f"{job.model} has no hidden layer to show counters to; choose another model, or no_cvm")
        weights = usual if dim_chosen or confs.keys() == {_LINEAR} else rows.weights or usual
        if rows.weights not in (None, weights):
            notices.append(f"sparse_table {table.table_id}: the model's own width overrules emb_dim and fea_dim.")
            _widen(table, weights - (rows.weights or 0))
        layouts.append(_TableLayout(table_name(table, tables), table_slots, weights, rows.cvm))
    if others:
        notices.append(f"No sparse_table names the slots {listed(others)}; they go to the table {_OTHERS!r}.")
        layouts.append(_TableLayout(_OTHERS, others, usual, False))
    return _DividedNet(preset, layouts).net


def reads_alike(one: pb.NetProto, other: pb.NetProto, slots: Sequence[str]) -> bool:
    """Tell whether two nets give the same slots to the same tables."""

    def reads(net: pb.NetProto) -> set[tuple[str, str]]:
        confs = [layer.sparse_embedding_conf for layer in embeddings(net.layer)]
        return {(conf.table, slot) for conf in confs for slot in conf.slots or slots}

    return reads(one) == reads(other)


def _widen(table: TableParameter, by: int) -> None:
    for name in ("emb_dim", "fea_dim"):
        if getattr(table, name) > 0:
            setattr(table, name, getattr(table, name) + by)


class _DividedNet:
    """Builds a preset's net again, with an embedding layer for each table where it had one for all.

    As in Paddle's rows, and so in an imported table, the first-order weight comes before the vector.
    """

    def __init__(self, preset: pb.NetProto, layouts: Sequence[_TableLayout]) -> None:
        self.net = pb.NetProto()
        self._layouts = layouts
        self._has_linear = any(layer.name == _LINEAR for layer in preset.layer)
        self._replacements: dict[str, list[str]] = {}  # by a layer of the preset, those that stand in its place
        for layer in preset.layer:
            if layer.name == _FM:
                self._replacements[_FM] = self._fm(over_slots=layer.type == pb.kFM)
            elif layer.name == _LINEAR:
                self._replacements[_LINEAR] = [
                    self._read(_LINEAR, layout, dim=1, first_column=0, join_slots=True) for layout in layouts
                ]
            elif layer.name == _DEEP:
                self._replacements[_DEEP] = [
                    self._read(_DEEP, layout, **{"cvm": True} if layout.cvm else {}) for layout in layouts
                ]
            else:
                self.net.layer.append(layer)
                sources = [source for name in layer.srclayers for source in self._replacements.get(name, [name])]
                self.net.layer[-1].srclayers[:] = sources

    def _dim(self, layout: _TableLayout) -> int:
        return max(layout.weights - self._has_linear, 1)

    def _add(self, name: str, kind: pb.LayerType, sources: Sequence[str], **fields: Any) -> str:
        self.net.layer.add(name=name, type=kind, srclayers=sources, **fields)
        return name

    def _read(self, name: str, layout: _TableLayout, **conf: Any) -> str:
        vector = {"dim": self._dim(layout), "first_column": layout.weights - self._dim(layout)}
        conf = {"table": layout.table, "slots": layout.slots, **vector, **conf}
        layer_name = name if len(self._layouts) == 1 else f"{name}.{layout.table}"
        return self._add(layer_name, pb.kSparseEmbedding, ["data"], sparse_embedding_conf=conf)

    def _fm(self, *, over_slots: bool) -> list[str]:
        """Add the FM terms, one for each width, since only vectors of one width can be multiplied."""
        terms = []
        dims = sorted(set(map(self._dim, self._layouts)))
        for dim in dims:
            alike = [(at, layout) for at, layout in enumerate(self._layouts) if self._dim(layout) == dim]
            if over_slots:
                vectors = [
                    self._read("vectors", layout) if layout.cvm else self._replacements[_DEEP][at]
                    for at, layout in alike
                ]
            else:  # the pairs within each table, and then those across tables
                terms += [self._read("pairs", layout, pooling="PAIRS", join_slots=True) for _, layout in alike]
                vectors = [self._read("vectors", layout, join_slots=True) for _, layout in alike if len(alike) > 1]
            name = _FM if len(dims) == 1 else f"{_FM}.{dim}"
            if len(vectors) > 1:
                vectors = [self._add(f"{name}.vectors", pb.kConcate, vectors, concate_conf={"concate_dim": 1})]
            if vectors:
                terms.append(self._add(name, pb.kFM, vectors))
        return terms
