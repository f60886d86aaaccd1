"""Layers that pool a sequence into one vector, by weights that they learn."""

from __future__ import annotations

from ...protos.net_pb2 import PASS_GC
from ..blob import Buffer, Floats, Shape, flat
from ..kernels import sequences as kernels
from ..kernels.gemm import sum_rows
from ..layer import Layer, PassContext
from .embedding import SequenceEmbedding


class RecencyPooling(Layer):
    """The mean of a sequence's vectors, weighted by the softmax of a learned bias for each age. The newest has age 0.

    An empty sequence gives zeros.
    """

    skippable = False
    cpu_only = True

    def setup(self) -> Shape:
        sequence = self.source_layers[0]
        if not isinstance(sequence, SequenceEmbedding):
            raise self.error(f"its first source must be a kSequenceEmbedding layer, and {sequence.name!r} is not")
        self._sequence = sequence
        length, dim = self.sources[0].shape
        self.age_bias = self.add_param(length, role="bias for each age")
        self._weights = Buffer(())  # packed, as these are: one for each item that is not padding
        self._score_grads = Buffer(())
        return (dim,)

    def forward(self, run: PassContext) -> None:
        lengths = self._sequence.lengths
        self._count = int(lengths.sum())
        scores = self._weights(self._count)
        self._score(run, scores)
        kernels.pool(self.sources[0].data, lengths, self.age_bias.value, scores, self.output.allocate(self.rows()))

    def backward(self, run: PassContext) -> None:
        items = self.sources[0]
        weights = self._weights(self._count)
        grads = self._score_grads(self._count), self.age_bias.grad, *items.grad_target()
        kernels.pool_back(items.data, self._sequence.lengths, weights, self.output.grad, *grads)

    def _score(self, run: PassContext, scores: Floats) -> None:
        """Fill in each item's score, before the bias of its age."""
        scores.fill(0)


class Attention(RecencyPooling):
    """The pooling of DIN: each item's score also has the output of a small net, which sees it beside a candidate.

    For an item x and the candidate c that is relu([x, x * c, c] W + b) . v. The paper's net also sees x - c, which adds
    nothing to a linear map of the others.
    """

    confs = ("attention_conf",)
    source_counts = (2, 2)

    def setup(self) -> Shape:
        (dim,) = super().setup()
        if self.sources[1].size != dim:
            raise self.error(f"its second source must be one vector of {dim}, and is {list(self.sources[1].shape)}")
        units = self.positive("attention_conf.num_hidden", self.proto.attention_conf.num_hidden)
        self.weight = self.add_param(3 * dim, units, role="hidden weight")
        self.bias = self.add_param(units, role="hidden bias")
        self.score_weight = self.add_param(units, 1, role="score weight")
        self._of_pairs = slice(2 * dim)
        self._of_candidate = slice(2 * dim, None)
        self._by_row = Buffer((units,))  # the candidate's part of the hidden layer, and later its gradient
        self._pairs = Buffer((2 * dim,))  # likewise
        self._hidden = Buffer((units,))
        self._hidden_grads = Buffer((units,))
        self._gate = Buffer((units,))  # where the ReLUs were open in a gradient check's first pass
        return (dim,)

    def _score(self, run: PassContext, scores: Floats) -> None:
        multiply = self.context.gemm.multiply
        candidates = flat(self.sources[1].data)
        by_row = self._by_row(self.rows())
        pairs = self._pairs(self._count)
        hidden = self._hidden(self._count)
        multiply(candidates, self.weight.value[self._of_candidate], by_row, bias=self.bias.value)
        kernels.pair_up(self.sources[0].data, self._sequence.lengths, candidates, by_row, pairs, hidden)
        multiply(pairs, self.weight.value[self._of_pairs], hidden, add=True, rectify=not run.probing)
        if run.probing:
            hidden *= self._gate(self._count)
        elif run.type == PASS_GC:
            self._gate(self._count)[...] = hidden > 0
        multiply(hidden, self.score_weight.value, scores.reshape(-1, 1))

    def backward(self, run: PassContext) -> None:
        super().backward(run)
        multiply = self.context.gemm.multiply
        items, candidate = self.sources
        candidates = flat(candidate.data)
        lengths = self._sequence.lengths
        weight = self.weight
        pairs = self._pairs(self._count)
        hidden = self._hidden(self._count)
        hidden_grads = self._hidden_grads(self._count)
        score_grads = self._score_grads(self._count).reshape(-1, 1)
        multiply(hidden.T, score_grads, self.score_weight.grad)
        multiply(score_grads, self.score_weight.value.T, hidden_grads, gate=hidden)

        by_row = self._by_row(len(lengths))
        kernels.sum_by_row(hidden_grads, lengths, by_row)
        sum_rows(by_row, self.bias.grad)
        multiply(candidates.T, by_row, weight.grad[self._of_candidate])
        candidate_grads, add = candidate.grad_target()
        multiply(by_row, weight.value[self._of_candidate].T, flat(candidate_grads), add)

        multiply(pairs.T, hidden_grads, weight.grad[self._of_pairs])
        multiply(hidden_grads, weight.value[self._of_pairs].T, pairs)
        kernels.pair_up_back(items.data, lengths, candidates, pairs, items.grad, flat(candidate_grads))
