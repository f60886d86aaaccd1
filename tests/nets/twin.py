"""A net's description, run by PyTorch in float64 from the textbook form of each layer."""

import itertools
import math

import numpy as np
import torch
from torch.nn import functional

from rayps.protos import net_pb2 as pb

from .kit import SCHEMA

ALIASES = {
    "kCSVInput": "kRecordInput", "kShardData": "kRecordInput", "kLMDBData": "kRecordInput",
    "kCConvolution": "kConvolution", "kCudnnConv": "kConvolution", "kCPooling": "kPooling", "kCudnnPool": "kPooling",
    "kCudnnLRN": "kLRN", "kCudnnSoftmax": "kSoftmax", "kCudnnActivation": "kActivation",
    "kCudnnSoftmaxLoss": "kSoftmaxLoss", "kRGBImage": "kImagePreprocess", "kBridgeSrc": "kSplit",
    "kBridgeDst": "kSplit", "kDummy": "kSplit", "kCSVOutput": "kSplit", "kRecordOutput": "kSplit",
}  # fmt: skip


def tensor(array):
    return torch.tensor(np.asarray(array, np.float64))


def geometry(conf):
    return [
        [getattr(conf, name if conf.HasField(name) else f"{name}_{axis}") for axis in "yx"]
        for name in ("kernel", "stride", "pad")
    ]


def images(x):
    return x if x.dim() == 4 else x[:, None]


def joined(sources):
    return torch.cat([x.flatten(1) for x in sources], 1)


class Twin:
    """Repeats the training pass that `net` has just run. It takes from the net only its weights and random draws."""

    def __init__(self, net, batch, lookups):
        self.net, self.batch, self.outputs, self.loss = net, batch, {}, 0
        self.weights = tensor(net.weights).requires_grad_()
        self.tables = {name: tensor(lookup.values).requires_grad_() for name, lookup in lookups.items()}
        self.labels = tensor(batch.labels)
        self.row_weights = tensor(np.ones(len(batch)) if batch.weights is None else batch.weights)
        pieces = {}
        for name, layer in net.layers.items():
            sources = [next(pieces[s]) if s in pieces else self.outputs[s] for s in layer.proto.srclayers]
            params = [self.weights[p.offset : p.offset + p.size].view(p.shape) for p in layer.params]
            result = getattr(self, ALIASES.get(layer.type_name, layer.type_name))(layer.proto, sources, *params)
            if isinstance(result, tuple):
                pieces[name], result = iter(result), result[0]
            self.outputs[name] = result
        (self.loss / len(batch)).backward()

    def add_loss(self, by_row):
        self.loss = self.loss + (by_row * self.row_weights).sum()

    def gain(self, proto, sources, gain):
        return sources[0] * gain

    def kRecordInput(self, proto, sources):
        return tensor(self.batch.dense).view(-1, *self.net.layers[proto.name].shape)

    def kSlotInput(self, proto, sources):
        parts = tensor(self.batch.dense).split([count for _, count in SCHEMA.numbers], 1)
        named = dict(zip(dict(SCHEMA.numbers), parts, strict=True))
        return joined([named[name] for name in proto.slot_input_conf.numbers or named])

    def kLabel(self, proto, sources):
        return self.labels[:, None]

    def kMnist(self, proto, sources):
        side = math.isqrt(sources[0][0].numel())
        return sources[0].view(-1, 1, side, side) / proto.mnist_conf.norm_a - proto.mnist_conf.norm_b

    def kImagePreprocess(self, proto, sources):
        conf, results = proto.rgbimage_conf, []
        for image, drawn in zip(images(sources[0]), tensor(self.net.output(proto.name)), strict=True):
            height, width = (conf.cropsize or size for size in image.shape[1:])
            crops = list(image.unfold(1, height, 1).unfold(2, width, 1).flatten(1, 2).unbind(1))
            crops += [crop.flip(2) for crop in crops if conf.mirror]
            results.append(min((conf.scale * crop for crop in crops), key=lambda crop: (crop - drawn).abs().sum()))
        return torch.stack(results)

    def kSparseEmbedding(self, proto, sources):
        conf, batch, table = proto.sparse_embedding_conf, self.batch, self.tables[proto.sparse_embedding_conf.table]
        slots = [SCHEMA.slots.index(name) for name in conf.slots or SCHEMA.slots]
        first = conf.first_column + 2 * (conf.table in self.net.counted_tables)
        offsets = np.arange(len(batch.keys) + 1) if batch.offsets is None else batch.offsets
        keys, values = torch.tensor(batch.keys.astype(np.int64)), batch.values
        rows = table[keys, first : first + conf.dim] * (1 if values is None else tensor(values)[:, None])
        vectors = []
        for row, group in itertools.product(range(len(batch)), [slots] if conf.join_slots else [[s] for s in slots]):
            at = [i for slot in group for i in range(*offsets[row * batch.slots + slot :][:2])]
            share = 1 / max(len(at), 1) if conf.pooling == conf.MEAN else 1
            vector = share * rows[at].sum(0)
            if conf.pooling == conf.PAIRS:
                vector = sum((rows[i] * rows[j] for i, j in itertools.combinations(at, 2)), 0 * vector)
            if conf.cvm:
                show, click = torch.log(share * table[keys[at], :2].sum(0).detach() + 1)
                vector = torch.cat([torch.stack([show, click - show]), vector])
            vectors.append(vector)
        return torch.stack(vectors).view(len(batch), -1, len(vectors[0]))

    def kInnerProduct(self, proto, sources, weight, bias=None):
        return functional.linear(joined(sources), weight.T if proto.innerproduct_conf.transpose else weight, bias)

    def kSparseInnerProduct(self, proto, sources, weight, bias=None):
        x, columns = joined(sources), torch.tensor(self.net.layers[proto.name].columns).long()
        return functional.linear(x, x.new_zeros(len(weight), x.shape[1]).scatter(1, columns, weight), bias)

    def kFM(self, proto, sources):
        return (sources[0] @ sources[0].mT).triu(1).sum((1, 2))[:, None]

    def kCross(self, proto, sources, weight, bias):
        x = first = joined(sources)
        for w, b in zip(weight, bias, strict=False):
            x = first * (x @ w)[:, None] + b + x
        return x @ weight[len(bias) :].T

    def kSum(self, proto, sources, bias=0):
        return joined(sources).sum(1, keepdim=True) + bias

    def kReLU(self, proto, sources):
        return functional.leaky_relu(sources[0], proto.relu_conf.negative_slope)

    def kSigmoid(self, proto, sources):
        return sources[0].sigmoid()

    def kSTanh(self, proto, sources):
        return 1.7159047 * torch.tanh(0.66666667 * sources[0])

    def kActivation(self, proto, sources):
        others = {pb.RELU: self.kReLU, pb.SIGMOID: self.kSigmoid, pb.STANH: self.kSTanh}
        kind = proto.activation_conf.type
        return sources[0].tanh() if kind == pb.TANH else others[kind](proto, sources)

    def kDropout(self, proto, sources):
        return sources[0] * tensor(self.net.output(proto.name) != 0) / (1 - proto.dropout_conf.dropout_ratio)

    def kSoftmax(self, proto, sources):
        return (
            sources[0].reshape(len(sources[0]), proto.softmax_conf.num_softmax_per_instance, -1).softmax(2).flatten(1)
        )

    def kConvolution(self, proto, sources, weight, bias=None):
        size, stride, pad = geometry(proto.convolution_conf)
        return functional.conv2d(images(sources[0]), weight.view(len(weight), -1, *size), bias, stride, pad)

    def kPooling(self, proto, sources):
        conf, x = proto.pooling_conf, images(sources[0])
        if conf.pool == conf.MAX:
            return functional.max_pool2d(x, *geometry(conf))
        return functional.avg_pool2d(x, *geometry(conf), count_include_pad=proto.type != pb.kCudnnPool)

    def kLRN(self, proto, sources):
        conf = proto.lrn_conf
        return functional.local_response_norm(sources[0], conf.local_size, conf.alpha, conf.beta, conf.knorm)

    def kSplit(self, proto, sources):
        return sources[0]

    def kSlice(self, proto, sources):
        return sources[0].chunk(proto.slice_conf.num_slices, proto.slice_conf.slice_dim)

    def kConcate(self, proto, sources):
        return torch.cat(sources, proto.concate_conf.concate_dim)

    def kAccuracy(self, proto, sources):
        return sources[0].flatten(1)

    def kArgSort(self, proto, sources):
        return sources[0].flatten(1).topk(proto.argsort_conf.topk).indices.double()

    def kLogisticLoss(self, proto, sources):
        self.add_loss(functional.binary_cross_entropy_with_logits(sources[0].flatten(), self.labels, reduction="none"))
        return sources[0].flatten(1).sigmoid()

    def kSquaredLoss(self, proto, sources):
        self.add_loss((sources[0].flatten() - self.labels) ** 2 / 2)
        return sources[0].flatten(1)

    def kSoftmaxLoss(self, proto, sources):
        scores = sources[0].flatten(1)
        self.add_loss(
            proto.softmaxloss_conf.scale * functional.cross_entropy(scores, self.labels.long(), reduction="none")
        )
        return scores.softmax(1)

    def kEuclideanLoss(self, proto, sources):
        difference = sources[0].flatten(1) - sources[1].flatten(1).detach()
        self.add_loss((difference**2).sum(1) / 2)
        return difference

    def kContrastiveLoss(self, proto, sources):
        queries, items = (functional.normalize(x.flatten(1)) for x in sources)
        scores = queries @ items.T / proto.contrastiveloss_conf.temperature
        self.add_loss(functional.cross_entropy(scores, torch.arange(len(scores)), reduction="none"))
        return (queries * items).sum(1, keepdim=True)


def assert_close(actual, expected, name, tolerance=1e-4):
    """Equal to within a share of the largest value."""
    expected = expected.detach().numpy() if torch.is_tensor(expected) else np.asarray(expected)
    np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max(initial=0.01), err_msg=name)


def assert_agrees(net, batch, lookups, tolerance=1e-4):
    outcome = net.run(batch, lookups, pb.PASS_TRAIN)
    twin = Twin(net, batch, lookups)
    for name, output in twin.outputs.items():
        assert net.output(name).shape == output.shape, name
        assert_close(net.output(name), output, name, tolerance)
    assert_close(outcome.loss, twin.loss, "loss", tolerance)
    for param in net.params:
        assert_close(param.grad.ravel(), twin.weights.grad[param.offset :][: param.size], param.name, tolerance)
    for name, table in twin.tables.items():
        assert_close(lookups[name].grads, table.grad, name, tolerance)
