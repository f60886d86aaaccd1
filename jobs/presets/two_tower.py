"""The retrieval model, whose query and item towers each make a vector, and whose score is their cosine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...feeds.batch import Schema
from ...feeds.values.column_names import ColumnNames, chosen_roles
from ...feeds.values.scaling import bucket_slot
from ...protos import net_pb2 as pb
from ...protos.errors import InputError
from ...protos.input_pb2 import Column, InputProto
from .layers import DATA, NetWriter
from .preset import TINY_ROWS, NetOptions, Preset, Workload


class _Columns(NamedTuple):
    """One tower's slots, and its numbers with their widths."""

    slots: list[str]
    numbers: dict[str, int]


class TwoTower(Preset):
    """Each tower adds up a vector for each of its columns, and scales the sum to a length of 1.

    A list gives the mean of its rows, a sequence a mean that is weighted by age, and the numbers a linear map.
    An MLP over all of those adds one more vector. It lets an item lead to another that does not lead back to it.
    """

    dim = 64
    searching_dim = 128
    hidden = (128,)
    unused_options = ("no_bias",)
    has_first_order = False
    takes_paddle_tables = False
    # A validation ranks all the items, and so takes few rows. Training again to win those back is not worth its time.
    held_out_rows = 4_000
    refits = False
    most_passes = 12

    def batch(self, rows: int) -> int:
        """Choose a larger batch than a click model's, since its items are the negatives."""
        return 64 if rows < TINY_ROWS else 512

    def sparse_rate(self, work: Workload) -> float:
        return 0.2 if work.stops_early else 0.05

    def before_columns(self, spec: InputProto) -> None:
        if not spec.item:
            raise InputError("two_tower needs the item's columns; name them as in --item item_id,genres")
        if not spec.column:
            spec.unlabelled = not spec.label

    def after_columns(self, spec: InputProto) -> None:
        """Give `item` its columns' exact names, and take a column with a label's usual name as the label."""
        names = ColumnNames([column.name for column in spec.column], "the data")
        items = [names.index(name) for name in spec.item]
        spec.item[:] = [spec.column[index].name for index in items]
        label = names.usual_label()
        if spec.unlabelled and label is not None and label not in (*items, *chosen_roles(spec, names)):
            spec.label = spec.column[label].name
            spec.column[label].CopyFrom(Column(name=spec.label, role=Column.label))
        spec.unlabelled = not any(column.role == Column.label for column in spec.column)

    def net(self, schema: Schema, options: NetOptions) -> pb.NetProto:
        if options.regression:
            raise InputError("two_tower predicts no number; leave --regression out, and weigh the rows with --weight")
        towers = _columns_by_tower(schema, options.item)
        writer = NetWriter()
        writer.add(DATA, pb.kSlotInput)
        for tower, columns in towers.items():
            _write_tower(writer, tower, columns, dict(schema.sequences), options)
        item = dict.fromkeys([*options.item, *towers["item"].slots])
        writer.add("loss", pb.kRetrievalLoss, [*towers, DATA], retrievalloss_conf={"item": list(item)})
        return writer.net


def _write_tower(
    writer: NetWriter, tower: str, columns: _Columns, sequences: dict[str, int], options: NetOptions
) -> None:
    dim = options.dim
    pooled = [slot for slot in columns.slots if slot not in sequences]
    vectors = writer.embedding(f"{tower}_embedding", dim=dim, slots=pooled, pooling="MEAN") if pooled else []
    for slot in columns.slots:
        if slot in sequences:
            vectors += writer.recency_pooling(slot, writer.sequence(slot, dim))
    if columns.numbers:
        numbers = writer.add(f"{tower}_data", pb.kSlotInput, slot_input_conf={"numbers": list(columns.numbers)})
        vectors += writer.dense(f"{tower}_numbers", numbers, dim, std=0.01 * sum(columns.numbers.values()) ** -0.5)
    if options.hidden:
        width = (len(columns.slots) + bool(columns.numbers)) * dim
        vectors = vectors + writer.mlp(vectors, width, options.hidden, f"{tower}_deep", dim, prefix=f"{tower}_")
    writer.add(tower, pb.kNormalize, writer.add(f"{tower}_sum", pb.kAdd, vectors))


def _columns_by_tower(schema: Schema, item: Sequence[str]) -> dict[str, _Columns]:
    """Divide the columns between the query and the item. A number's buckets go with it."""
    numbers = dict(schema.numbers)
    known = [*schema.slots, *numbers]
    for name in item:
        if name not in known:
            raise InputError(f"the data has no column {name!r} for the item tower; it has {', '.join(known)}")
    buckets = (bucket_slot(name, i, numbers[name]) for name in item for i in range(numbers.get(name, 0)))
    of_item = {*item, *buckets}
    towers = {}
    for tower, is_item in (("query", False), ("item", True)):
        slots = [name for name in schema.slots if (name in of_item) == is_item]
        towers[tower] = _Columns(slots, {name: numbers[name] for name in numbers if (name in of_item) == is_item})
        if not any(towers[tower]):
            raise InputError(f"each tower needs a column, and the {tower} tower has none")
    return towers


def two_tower_net(
    schema: Schema, *, items: Sequence[str], dim: int, hidden: Sequence[int], temperature: float = 0.1, topk: int = 10
) -> pb.NetProto:
    """Build two plain MLP towers under a kContrastiveLoss, which unlike the preset also run through PyTorch.

    A tower's last width, or else `dim`, is that of its vectors: the layers `query` and `item`.
    """
    NetOptions(dim, hidden)  # which checks them
    writer = NetWriter()
    for tower, (slots, numbers) in _columns_by_tower(schema, items).items():
        data = f"{tower}_data"
        writer.add(data, pb.kSlotInput, slot_input_conf={"numbers": list(numbers)})
        sources = [data] if numbers else []
        if slots:
            sources += writer.embedding(f"{tower}_embedding", data, dim=dim, slots=slots, pooling="MEAN")
        width = len(slots) * dim + sum(numbers.values())
        writer.mlp(sources, width, hidden[:-1], tower, hidden[-1] if hidden else dim, prefix=f"{tower}_")
    loss = {"temperature": temperature, "topk": topk}
    writer.add("loss", pb.kContrastiveLoss, ["query", "item"], contrastiveloss_conf=loss)
    return writer.net
