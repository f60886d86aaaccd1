"""The click models that cross whole embeddings: DCN-V2 (Wang and others, 2021) and DLRM (Naumov and others, 2019)."""

from __future__ import annotations

from ...feeds.batch import Schema
from ...protos import net_pb2 as pb
from .click import ClickNet
from .layers import DATA, param
from .preset import NetOptions, Preset

_WIDEST_FULL_RANK = 256  # a full matrix's cost grows as the square of this
_RANK = 64


class DcnV2(Preset):
    """A cross network of matrices beside an MLP, both over all the embeddings and numbers."""

    has_first_order = False

    def net(self, schema: Schema, options: NetOptions) -> pb.NetProto:
        writer = ClickNet(schema, dim=options.dim, hidden=options.hidden, deep=True)
        width = writer.width
        rank = _RANK if width > _WIDEST_FULL_RANK else 0
        params = [param("cross.down", width**-0.5)] if rank else []
        params += [param("cross.weight", (rank or width) ** -0.5), param("cross.bias")]
        crossed = writer.add("cross", pb.kMatrixCross, writer.features, matrix_cross_conf={"rank": rank}, param=params)
        return writer.finish(writer.dense("crossed", crossed, 1, std=width**-0.5) + writer.deep(), options)


class Dlrm(Preset):
    """An MLP over the dot products of all pairs of embeddings. A bottom MLP makes the numbers one more of those."""

    has_first_order = False
    row_bound = 0.1  # the products of smaller values have next to no gradient

    def net(self, schema: Schema, options: NetOptions) -> pb.NetProto:
        dim = options.dim
        writer = ClickNet(schema, dim=dim, hidden=options.hidden, deep=True)
        bottom = []
        if writer.numbers:
            bottom = writer.mlp([DATA], writer.numbers, options.hidden[:1], "bottom", dim, prefix="bottom_")
        vectors = bottom + writer.vectors
        count = len(bottom) + writer.slots
        if count == 1:  # there is no pair, as in a LIBSVM file
            top = vectors
            width = dim
        else:
            top = bottom + writer.add("dots", pb.kDotInteraction, vectors)
            width = len(bottom) * dim + count * (count - 1) // 2
        return writer.finish(writer.mlp(top, width, options.hidden, "deep", 1), options)
