"""How a table's rows travel to and from a shard on another node. None stands for plain float32."""

from ...protos.table_pb2 import SparseTableProto
from ..kernels.float16 import HalfCodec


def value_codec(table: SparseTableProto) -> HalfCodec | None:
    return HalfCodec.of(table, table.wire_precision)


def gradient_codec(table: SparseTableProto) -> HalfCodec | None:
    """Choose the codec of gradients. It is never float16, in which the gradient of a rare key is often zero."""
    codec = value_codec(table)
    return codec and codec._replace(is_bfloat16=True)
