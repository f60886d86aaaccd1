"""How a table's rows travel to and from a shard on another node. None stands for plain float32."""

from ..protos.table_pb2 import SparseTableProto
from .halves import Packing


def value_packing(table: SparseTableProto) -> Packing | None:
    return Packing.of(table, table.wire_precision)


def gradient_packing(table: SparseTableProto) -> Packing | None:
    """Always bfloat16: in float16 the gradient of a rare key is often zero."""
    packing = value_packing(table)
    return packing and packing._replace(brain=True)
