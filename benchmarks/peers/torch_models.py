"""DeepFM, MMoE, DIN and two towers in PyTorch, as rayps's presets define them, over FBGEMM's fused table.

The Parquet file is read and its ids are numbered before the clock starts. Two Hogwild processes then make one pass.
A history's rows are looked up packed, and then padded to the batch's longest.
"""

import argparse
import gc
import multiprocessing
import os
import time
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from common import BATCH, auc, report
from fbgemm_gpu import split_table_batched_embeddings_ops_training as ops
from torch import nn
from torch.nn import functional

PROCESSES, LONGEST = 2, 50


def fused_table(size, dim):
    """Return a function from row numbers to rows, whose backward pass applies row-wise Adagrad."""
    table = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(size, -(-dim // 4) * 4, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)],  # FBGEMM's widths go by 4
        learning_rate=0.02,
        eps=1e-4,
        optimizer=ops.OptimType.EXACT_ROWWISE_ADAGRAD,
        bounds_check_mode=ops.BoundsCheckMode.NONE,
        stochastic_rounding=False,
    )
    table.init_embedding_weights_uniform(-0.01, 0.01)
    table.share_memory()
    offsets = torch.arange(BATCH * (LONGEST + 40))
    return lambda rows: table(rows.flatten(), offsets[: rows.numel() + 1]).view(*rows.shape, -1)


def mlp(*widths):
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU(inplace=True))]
    return nn.Sequential(*layers[:-1])


class Clicks(nn.Module):
    """What DeepFM and MMoE share: 26 categories, 13 numbers and their buckets, and first-order weights."""

    dim, slots, numbers = 16, 39, 13
    width = slots * dim + numbers
    labels = ("label",)

    def __init__(self, table):
        super().__init__()
        numbers = np.log1p(np.stack([pc.fill_null(table[f"I{i}"], 0) for i in range(1, 14)], 1).clip(0))
        columns = [table[f"C{i}"].combine_chunks().dictionary_encode("encode").indices for i in range(1, 27)]
        rows = np.column_stack([*columns, (numbers**2).astype(np.int64)])
        sizes = rows.max(0) + 1
        labels = np.stack([table[name] for name in self.labels], 1)
        arrays = labels.astype(np.float32), numbers.astype(np.float32), rows + sizes.cumsum() - sizes
        self.batches = list(zip(*(torch.from_numpy(array).split(BATCH) for array in arrays), strict=True))
        self.lookup = fused_table(int(sizes.sum()), self.dim + len(self.labels))
        self.linear = nn.Linear(self.numbers, len(self.labels))

    def terms(self, numbers, rows):
        """Return the MLP's input, the products of all pairs, and the first-order logits."""
        found = self.lookup(rows)
        vectors, weights, _ = found.split([self.dim, len(self.labels), found.shape[2] - self.dim - len(self.labels)], 2)
        vectors = vectors.contiguous()
        pairs = (vectors.sum(1).square() - vectors.square().sum(1)) / 2
        return torch.cat([vectors.flatten(1), numbers], 1), pairs, weights.sum(1) + self.linear(numbers)

    def loss(self, labels, *batch):
        return functional.binary_cross_entropy_with_logits(self(*batch), labels) * len(self.labels)


class DeepFm(Clicks):
    def __init__(self, table):
        super().__init__(table)
        self.deep = mlp(self.width, 64, 32, 1)

    def forward(self, numbers, rows):
        features, pairs, linear = self.terms(numbers, rows)
        return linear + pairs.sum(1, keepdim=True) + self.deep(features)


class Mmoe(Clicks):
    labels = ("label", "buy")

    def __init__(self, table):
        super().__init__(table)
        self.first = nn.Linear(self.width, 4 * 64 + 2 * 4)  # the four experts and the two gates, in one product
        self.towers = nn.ModuleList(mlp(64, 32, 1) for _ in self.labels)
        self.fm = nn.Linear(self.dim, 2, bias=False)

    def forward(self, numbers, rows):
        features, pairs, linear = self.terms(numbers, rows)
        experts, gates = self.first(features).split([4 * 64, 2 * 4], 1)
        mixed = gates.view(-1, 2, 4).softmax(2) @ experts.relu().view(-1, 4, 64)
        return linear + self.fm(pairs) + torch.cat([tower(mixed[:, i]) for i, tower in enumerate(self.towers)], 1)


class Histories(nn.Module):
    """What DIN and two towers share: a user, an item, and a history of items with a bias for each age."""

    def __init__(self, table, dim):
        super().__init__()
        history = table["history"].combine_chunks()
        users, items = (torch.tensor(table[name].to_numpy()) for name in ("user", "item"))
        past, ends = torch.tensor(history.values.to_numpy()), history.offsets.to_numpy()
        first_user = int(max(items.max(), past.max())) + 1
        labels = torch.tensor(table["label"].to_numpy(), dtype=torch.float32)
        self.batches = []
        for start in range(0, len(table), BATCH):
            stop = min(start + BATCH, len(table))
            lengths = torch.tensor(np.diff(ends[start : stop + 1]))
            mask = torch.arange(LONGEST) >= LONGEST - lengths[:, None]
            rows = torch.cat([users[start:stop] + first_user, items[start:stop], past[ends[start] : ends[stop]]])
            self.batches.append((labels[start:stop, None], rows, mask, mask.flatten().nonzero()[:, 0]))
        self.lookup = fused_table(first_user + int(users.max()) + 1, dim)
        self.age_bias = nn.Parameter(torch.zeros(LONGEST))
        self.item_count = first_user

    def vectors(self, rows, mask, places):
        users, items, past = self.lookup(rows).split([len(mask), len(mask), len(places)])
        padded = past.new_zeros(mask.numel(), past.shape[1]).index_copy(0, places, past)
        return users, items, padded.view(*mask.shape, -1)

    def pool(self, history, mask, scores):
        return ((scores + self.age_bias).masked_fill(~mask, -1e9).softmax(1)[:, None] @ history)[:, 0]


class Din(Histories):
    def __init__(self, table):
        super().__init__(table, 32)
        self.of_pairs, self.of_item, self.score = nn.Linear(64, 32, False), nn.Linear(32, 32), nn.Linear(32, 1, False)
        self.deep = mlp(4 * 32, 64, 32, 1)

    def forward(self, rows, mask, places):
        users, items, history = self.vectors(rows, mask, places)
        hidden = self.of_pairs(torch.cat([history, history * items[:, None]], 2)) + self.of_item(items)[:, None]
        interest = self.pool(history, mask, self.score(hidden.relu_())[..., 0])
        product = interest * items
        return self.deep(torch.cat([items, interest, product, users], 1)) + product.sum(1, keepdim=True)

    def loss(self, labels, *batch):
        return functional.binary_cross_entropy_with_logits(self(*batch), labels)


class TwoTower(Histories):
    def __init__(self, table):
        super().__init__(table, 64)
        self.query, self.item = mlp(128, 128, 64), mlp(64, 128, 64)
        self.register_buffer("counts", torch.zeros(self.item_count))

    def loss(self, labels, rows, mask, places):
        users, items, history = self.vectors(rows, mask, places)
        interest = self.pool(history, mask, torch.zeros(mask.shape))
        queries = functional.normalize(users + interest + self.query(torch.cat([users, interest], 1)))
        items = functional.normalize(items + self.item(items))
        distinct, own = rows[len(mask) : 2 * len(mask)].unique(return_inverse=True)
        firsts = torch.empty_like(distinct).scatter_(0, own, torch.arange(len(own)))
        self.counts[distinct] += 1
        logits = torch.addmm(-self.counts[distinct].log(), queries, items[firsts].T, alpha=10)
        return (functional.cross_entropy(logits, own, reduction="none") * labels[:, 0]).mean()


MODELS = {"deepfm": DeepFm, "mmoe": Mmoe, "din": Din, "two_tower": TwoTower}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("--test", required=True)
    parser.add_argument("--model", choices=MODELS, required=True)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    table = pq.read_table([args.train, args.test])  # numbered together, so an unseen id reads a row as it was drawn
    model = MODELS[args.model](table)
    model.share_memory()
    steps = pq.read_metadata(args.train).num_rows // BATCH
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    def work(first):
        for batch in model.batches[first:steps:PROCESSES]:
            model.loss(*batch).backward()
            optimizer.step()
            optimizer.zero_grad()

    gc.freeze()
    other = multiprocessing.get_context("fork").Process(target=work, args=[1])
    start, cpu = time.time(), sum(os.times()[:4])
    other.start()
    work(0)
    other.join()
    if other.exitcode:
        raise SystemExit(f"a training process ended with {other.exitcode}")
    wall, cpu = time.time() - start, sum(os.times()[:4]) - cpu
    score = None
    if args.model != "two_tower":
        with torch.no_grad():
            tested = [(labels[:, 0], model(*batch)[:, 0]) for labels, *batch in model.batches[steps + 1 :]]
        score = auc(*(torch.cat(parts).numpy() for parts in zip(*tested, strict=True)))
    report(steps * BATCH, wall, cpu, auc=score)


if __name__ == "__main__":
    main()
