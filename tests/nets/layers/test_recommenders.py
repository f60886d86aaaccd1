"""The layers of `dcn_v2`, `dlrm`, `din`, `two_tower`, `mmoe` and `esmm`, against their papers' formulas in PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from rayps.nets.gradcheck import check_gradients
from rayps.nets.graph import Net
from rayps.protos import net_pb2 as pb
from rayps.tables.kernels.lookup import Lookup

from ..cases import CPU_CASES, schema_of
from ..kit import SCHEMA, lookups_for, random_batch
from ..twin import Twin, assert_close, joined, tensor

every_case = pytest.mark.parametrize("case", CPU_CASES)


class RecommenderTwin(Twin):
    def keys_in(self, slot):
        batch = self.batch
        offsets = np.arange(len(batch.keys) + 1) if batch.offsets is None else batch.offsets
        return [
            keys.astype(int) for keys in np.split(batch.keys, offsets[1:-1])[SCHEMA.slots.index(slot) :: batch.slots]
        ]

    def kMatrixCross(self, proto, sources, *params):
        x = first = joined(sources)
        for weight, bias in zip(params[0] @ params[1] if len(params) == 3 else params[0], params[-1], strict=True):
            x = first * (x @ weight + bias) + x
        return x

    def kDotInteraction(self, proto, sources):
        vectors = torch.cat([x if x.dim() == 3 else x[:, None] for x in sources], 1)
        return (vectors @ vectors.mT)[:, *torch.tril_indices(vectors.shape[1], vectors.shape[1], -1)]

    def kSequenceEmbedding(self, proto, sources):
        self.recent = [keys[-5:] for keys in self.keys_in(proto.sequence_embedding_conf.slot)]
        return torch.stack(
            [functional.pad(self.tables["embedding"][keys], (0, 0, 0, 5 - len(keys))) for keys in self.recent]
        )

    def kRecencyPooling(self, proto, sources, age_bias, score=lambda row, items: 0):
        pooled = []
        for row, keys in enumerate(self.recent):
            items = sources[0][row, : len(keys)]
            pooled.append((age_bias[: len(keys)].flip(0) + score(row, items)).softmax(0) @ items)
        return torch.stack(pooled)

    def kAttention(self, proto, sources, age_bias, weight, bias, score_weight):
        def score(row, items):
            candidate = sources[1][row].view(1, -1).expand_as(items)
            return ((torch.cat([items, items * candidate, candidate], 1) @ weight + bias).relu() @ score_weight)[:, 0]

        return self.kRecencyPooling(proto, sources, age_bias, score)

    def kMultiply(self, proto, sources):
        return sources[0].flatten(1) * sources[1].flatten(1)

    def kAdd(self, proto, sources):
        return sum(x.sum(1) if x.dim() == 3 else x for x in sources)

    def kNormalize(self, proto, sources):
        return functional.normalize(sources[0], eps=0.01)

    def kMixture(self, proto, sources):
        return (sources[0].softmax(1)[..., None] * torch.stack(sources[1:], 1)).sum(1)

    def kRetrievalLoss(self, proto, sources):
        queries, items, numbers = sources
        places = numbers[:, 1:].tolist()
        # The key 0 alone is the same item as none; no hash is 0.
        names = [
            (*sorted(keys[keys > 0] if len(keys) == 1 else keys), *place)
            for keys, place in zip(self.keys_in("item"), places, strict=True)
        ]
        firsts = [row for row, name in enumerate(names) if names.index(name) == row]
        frequencies = self.tables["item_frequency"].detach()[self.item_rows[firsts], 0]
        logits = queries @ items[firsts].T / proto.retrievalloss_conf.temperature - (1 + frequencies).log()
        own = torch.tensor([firsts.index(names.index(name)) for name in names])
        self.add_loss(self.labels * functional.cross_entropy(logits, own, reduction="none"))
        return (queries * items).sum(1, keepdim=True)

    def kTaskLoss(self, proto, sources):
        click, watch, buy = joined(sources[:-1]).T
        scores = [click.sigmoid(), watch, buy.sigmoid() * (click.sigmoid() if proto.taskloss_conf.task[2].given else 1)]
        for number, (score, labels) in enumerate(zip(scores, self.labels.T, strict=True)):
            known = labels.nan_to_num()
            losses = (
                (score - known) ** 2 / 2
                if number == 1
                else functional.binary_cross_entropy(score, known, reduction="none")
            )
            self.add_loss(losses * ~labels.isnan())
        return torch.stack(scores, 1)


def shaken(case):
    net = Net(CPU_CASES[case], schema_of(case))
    net.bind(net.initial_weights() + 0.05 * np.random.default_rng(2).standard_normal(net.size, np.float32))
    return net


def batch_for(net, case, rows, ragged):
    """Some labels are missing, and some items come twice."""
    batch = random_batch(net, rows, ragged=ragged, weighted=ragged, seed=rows)
    rng = np.random.default_rng(rows)
    if schema_of(case).labels:
        batch = replace(batch, labels=rng.choice(np.float32([0, 1, np.nan]), (rows, 3)))
    batch = replace(
        batch, dense=batch.dense * np.float32([1, 0, 0]) + rng.integers(2, size=(rows, 1)).astype(np.float32)
    )
    lookups = lookups_for(net, batch)
    for name in net.frequency_tables:
        distinct, inverse = np.unique(net.keys(batch)[name], return_inverse=True)
        counts = rng.integers(50, size=(len(distinct), 1)).astype(np.float32)
        lookups[name] = Lookup(counts, inverse.astype(np.int32), np.zeros_like(counts))
    return batch, lookups


@every_case
def test_agrees_with_pytorch_forward_and_backward(multiplier, case):
    net = shaken(case)
    for rows, ragged in [(30, False), (22, True), (3, False)]:
        batch, lookups = batch_for(net, case, rows, ragged)
        outcome = net.run(batch, lookups, pb.PASS_TRAIN)
        RecommenderTwin.item_rows = lookups["item_frequency"].inverse if net.frequency_tables else None
        twin = RecommenderTwin(net, batch, lookups)
        for name, output in twin.outputs.items():
            assert_close(net.output(name), output, name)
        assert_close(outcome.loss, twin.loss, "loss")
        assert_close(net.grads, twin.weights.grad, "weights")
        assert_close(lookups["embedding"].grads, twin.tables["embedding"].grad, "rows")
        for name in net.frequency_tables:
            assert (lookups[name].grads == tensor(1).numpy()).all()  # once for each batch, however often it comes


@every_case
def test_passes_the_gradient_check(case):
    net = shaken(case)
    assert [check for check in check_gradients(net, *batch_for(net, case, 8, True)) if not check.passed] == []


@every_case
def test_a_batch_of_no_rows_has_no_loss_and_no_gradient(case):
    net = shaken(case)
    for rows in (4, 0):
        outcome = net.run(*batch_for(net, case, rows, False), pb.PASS_TRAIN)
    assert outcome.loss == 0 and not net.grads.any()
