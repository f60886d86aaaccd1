"""criteo-dnn on PyTorch: nn.Embedding(sparse=True), or FBGEMM's fused table (TorchRec's kernel).

Both tables have a fixed size, so the whole file is parsed and its keys are numbered before training.
samples_per_s leaves that out; samples_per_s_with_parsing counts it.
With --processes above 1, forked processes train one model in shared memory without locks (Hogwild).
"""

import gc
import multiprocessing
import os
import time
from functools import cache, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import torch
from common import BATCH, DENSE, DIM, HIDDEN, SLOTS, arguments, auc, peak_rss_mb, report
from torch import nn


def read(path):
    names = [f"f{i}" for i in range(1 + DENSE + SLOTS)]
    types = {name: pa.float32() if i <= DENSE else pa.binary() for i, name in enumerate(names)}
    return pyarrow.csv.read_csv(path, pa.csv.ReadOptions(column_names=names), pa.csv.ParseOptions(delimiter="\t"),
                                pa.csv.ConvertOptions(column_types=types))  # fmt: skip


def encode(table, vocabulary=None):
    """Return (labels, dense, rows) and the vocabulary. Row 0 stands for any key not seen in training."""
    numbers = np.stack([pc.fill_null(c, 0).to_numpy() for c in table.columns[: 1 + DENSE]], axis=1)
    rows, words, offset = np.empty((SLOTS, len(table)), np.int32), [], 1
    for slot, column in enumerate(table.columns[1 + DENSE :]):
        if vocabulary is None:
            coded = column.combine_chunks().dictionary_encode()
            known, index = coded.dictionary, coded.indices
        else:
            known, index = vocabulary[slot], pc.index_in(column, vocabulary[slot])
        rows[slot] = pc.fill_null(index, -offset).to_numpy() + offset
        words.append(known)
        offset += len(known)
    arrays = numbers[:, 0].copy(), np.log1p(numbers[:, 1:].clip(0)), rows.T.copy()
    return [torch.from_numpy(a) for a in arrays], words


def sparse_table(size, lr, eps, shared=False):
    """Return the lookup function and the optimizers to step after backward()."""
    table = nn.Embedding.from_pretrained(torch.empty(size, DIM).uniform_(-0.01, 0.01), freeze=False, sparse=True)
    optimizer = torch.optim.Adagrad(table.parameters(), lr, eps=eps)
    if shared:
        table.share_memory()
        optimizer.share_memory()
    return lambda rows: table(rows).flatten(1), [optimizer]


def fbgemm_table(size, lr, eps, shared=False, rowwise=False):
    """The same, with Adagrad fused into backward(): one table shared by 26 features, one key a bag."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as ops

    table = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(size, DIM, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)], learning_rate=lr, eps=eps,
        optimizer=ops.OptimType.EXACT_ROWWISE_ADAGRAD if rowwise else ops.OptimType.EXACT_ADAGRAD,
        bounds_check_mode=ops.BoundsCheckMode.NONE, stochastic_rounding=False)  # fmt: skip
    table.init_embedding_weights_uniform(-0.01, 0.01)
    if shared:
        table.share_memory()
    offsets = cache(lambda count: torch.arange(count + 1))

    def lookup(rows):
        return table(rows.flatten().long(), offsets(rows.numel())).view(len(rows), -1)

    return lookup, []


TABLES = {"sparse": sparse_table, "fbgemm": fbgemm_table, "fbgemm-rowwise": partial(fbgemm_table, rowwise=True)}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--table", choices=TABLES, default="sparse")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1, help="per process")
    parser.add_argument("--eps", type=float, default=1e-4, help="of the embeddings")
    parser.add_argument("--lr", type=float, default=0.02, help="of the embeddings")
    parser.add_argument("--bf16", action="store_true", help="autocast the MLP to bfloat16")
    args = parser.parse_args()
    if args.processes > 1 and args.threads > 1:
        parser.error("OpenMP threads do not survive a fork: use --processes or --threads")
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    torch.sparse.check_sparse_tensor_invariants.disable()

    start = time.time()
    train, vocabulary = encode(read(args.train))
    parse_s = time.time() - start
    pa.default_memory_pool().release_unused()

    lookup, optimizers = TABLES[args.table](1 + sum(map(len, vocabulary)), args.lr, args.eps, args.processes > 1)
    widths = [SLOTS * DIM + DENSE, *HIDDEN[args.model]]
    layers = [m for a, b in pairwise(widths) for m in (nn.Linear(a, b), nn.ReLU(inplace=True))]
    mlp = nn.Sequential(*layers, nn.Linear(widths[-1], 1))
    if args.processes > 1:
        mlp.share_memory()
    optimizers.append(torch.optim.Adam(mlp.parameters(), 1e-3, fused=True))

    def forward(dense, rows):
        x = torch.cat([lookup(rows), dense], dim=1)
        with torch.autocast("cpu", torch.bfloat16, enabled=args.bf16):
            return mlp(x).squeeze(1).float()

    batches = list(zip(*(t.split(BATCH) for t in train), strict=False))

    def work(index):
        for labels, dense, rows in batches[index :: args.processes]:
            nn.functional.binary_cross_entropy_with_logits(forward(dense, rows), labels).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()

    gc.freeze()
    others = [multiprocessing.get_context("fork").Process(target=work, args=[i]) for i in range(1, args.processes)]
    start, cpu = time.time(), sum(os.times()[:4])
    for process in others:
        process.start()
    work(0)
    for process in others:
        process.join()
        if process.exitcode:
            raise SystemExit(f"a training process ended with {process.exitcode}")
    wall, cpu, rss = time.time() - start, sum(os.times()[:4]) - cpu, peak_rss_mb()

    score = None
    if args.test:
        (labels, dense, rows), _ = encode(read(args.test), vocabulary)
        with torch.no_grad():
            scores = torch.cat([forward(*batch) for batch in zip(dense.split(8192), rows.split(8192), strict=False)])
        score = auc(labels.numpy(), scores.numpy())
    count = len(train[0])
    report(count, wall, cpu, peak_rss_mb=round(rss), auc=score, parse_s=parse_s,
           samples_per_s_with_parsing=round(count / (wall + parse_s)))  # fmt: skip


if __name__ == "__main__":
    main()
