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
from .rows import rows_of, sparse_tables
from .sparse import check_keys, embeddings, table_name

_OTHERS = "other_slots"
# the preset's layers
_DEEP = "embedding"
_LINEAR = "linear_slots"
_FM = "fm"


class _Part(NamedTuple):
    table: str
    slots: Sequence[str]
    weights: int
    cvm: bool


def divide_preset(job: JobProto, preset: pb.NetProto, notices: list[str], *, dim_chosen: bool) -> pb.NetProto:
    """The preset over the trainer's tables. Their value names are of Paddle's program, and play no part."""
    tables = sparse_tables(job.trainer)
    slots = schema(job.input).slots
    confs = {layer.name: layer.sparse_embedding_conf for layer in embeddings(preset.layer)}
    if not (tables and confs):
        return preset
    usual = max(conf.first_column + conf.dim for conf in confs.values())
    named = {key for table in tables for key in table.sparse_key_name}
    others = [slot for slot in slots if slot not in named]
    parts = []
    for table in tables:
        check_keys(table, slots)
        own = list(dict.fromkeys(table.sparse_key_name))
        if not own:
            own = others
            others = []
        if not own:
            raise InputError(f"no slot is left for sparse_table {table.table_id}; give it a sparse_key_name")
        counts_clicks = bool(table.label_var_name) and 0 < table.emb_dim == table.fea_dim
        rows = rows_of(table, job.trainer, cvm_if_unsaid=counts_clicks)
        if rows.cvm and _DEEP not in confs:
            raise InputError(f"{job.model} has no hidden layer to show counters to; choose another model, or no_cvm")
        weights = usual if dim_chosen or confs.keys() == {_LINEAR} else rows.weights or usual
        if rows.weights not in (None, weights):
            notices.append(f"sparse_table {table.table_id}: the model's own width overrules emb_dim and fea_dim.")
            _widen(table, weights - (rows.weights or 0))
        parts.append(_Part(table_name(table, tables), own, weights, rows.cvm))
    if others:
        notices.append(f"No sparse_table names the slots {listed(others)}; they go to the table {_OTHERS!r}.")
        parts.append(_Part(_OTHERS, others, usual, False))
    return _Division(preset, parts).net


def reads_alike(one: pb.NetProto, other: pb.NetProto, slots: Sequence[str]) -> bool:
    """Whether two nets give the same slots to the same tables."""

    def reads(net: pb.NetProto) -> set[tuple[str, str]]:
        confs = [layer.sparse_embedding_conf for layer in embeddings(net.layer)]
        return {(conf.table, slot) for conf in confs for slot in conf.slots or slots}

    return reads(one) == reads(other)


def _widen(table: TableParameter, by: int) -> None:
    for name in ("emb_dim", "fea_dim"):
        if getattr(table, name) > 0:
            setattr(table, name, getattr(table, name) + by)


class _Division:
    """As in Paddle's rows, and so in an imported table, the first-order weight comes before the vector."""

    def __init__(self, preset: pb.NetProto, parts: Sequence[_Part]) -> None:
        self.net = pb.NetProto()
        self._parts = parts
        self._has_linear = any(layer.name == _LINEAR for layer in preset.layer)
        self._made: dict[str, list[str]] = {}  # by a layer of the preset, those that stand in its place
        for layer in preset.layer:
            if layer.name == _FM:
                self._made[_FM] = self._fm(over_slots=layer.type == pb.kFM)
            elif layer.name == _LINEAR:
                self._made[_LINEAR] = [self._read(_LINEAR, p, dim=1, first_column=0, join_slots=True) for p in parts]
            elif layer.name == _DEEP:
                self._made[_DEEP] = [self._read(_DEEP, part, **{"cvm": True} if part.cvm else {}) for part in parts]
            else:
                self.net.layer.append(layer)
                sources = [own for name in layer.srclayers for own in self._made.get(name, [name])]
                self.net.layer[-1].srclayers[:] = sources

    def _dim(self, part: _Part) -> int:
        return max(part.weights - self._has_linear, 1)

    def _add(self, name: str, kind: pb.LayerType, sources: Sequence[str], **fields: Any) -> str:
        self.net.layer.add(name=name, type=kind, srclayers=sources, **fields)
        return name

    def _read(self, name: str, part: _Part, **conf: Any) -> str:
        vector = {"dim": self._dim(part), "first_column": part.weights - self._dim(part)}
        conf = {"table": part.table, "slots": part.slots, **vector, **conf}
        own = name if len(self._parts) == 1 else f"{name}.{part.table}"
        return self._add(own, pb.kSparseEmbedding, ["data"], sparse_embedding_conf=conf)

    def _fm(self, *, over_slots: bool) -> list[str]:
        """Only vectors of one width can be multiplied."""
        terms = []
        dims = sorted(set(map(self._dim, self._parts)))
        for dim in dims:
            alike = [(at, part) for at, part in enumerate(self._parts) if self._dim(part) == dim]
            if over_slots:
                vectors = [self._read("vectors", p) if p.cvm else self._made[_DEEP][at] for at, p in alike]
            else:  # the pairs within each table, and then those across tables
                terms += [self._read("pairs", part, pooling="PAIRS", join_slots=True) for _, part in alike]
                vectors = [self._read("vectors", part, join_slots=True) for _, part in alike if len(alike) > 1]
            name = _FM if len(dims) == 1 else f"{_FM}.{dim}"
            if len(vectors) > 1:
                vectors = [self._add(f"{name}.vectors", pb.kConcate, vectors, concate_conf={"concate_dim": 1})]
            if vectors:
                terms.append(self._add(name, pb.kFM, vectors))
        return terms
