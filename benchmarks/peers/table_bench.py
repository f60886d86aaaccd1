"""Keys per second of embedding tables alone: lookup, and Adagrad update of given gradients.

4M rows of dimension 16, batches of 13,312 keys, uniform and Zipf (exponent 1.05). Every row exists
before the clock starts. Duplicate keys in a batch are summed before the update, and that is timed.
"""

import argparse
import json
import time

import numpy as np
from common import BATCH, DIM, SLOTS, peak_rss_mb

ROWS, KEYS, BATCHES, LR = 4_000_000, BATCH * SLOTS, 200, 0.05
GRADIENT = np.random.default_rng(1).normal(0, 0.01, (KEYS, DIM)).astype(np.float32)


def torch_table(name, threads):
    """Rows are addressed by number, with no hashing: less work than any keyed table does."""
    import torch
    from torch_dnn import TABLES

    torch.set_num_threads(threads)
    torch.sparse.check_sparse_tensor_invariants.disable()
    lookup, optimizers = TABLES[name](ROWS, LR, 1e-8)
    gradient = torch.from_numpy(GRADIENT).view(BATCH, -1)

    def update(_, rows):
        rows.backward(gradient)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return lambda ids: torch.from_numpy(ids).view(BATCH, SLOTS), lookup, update


def tensorflow_table(name, threads):
    """Hash tables of 64-bit keys. Neither has a fused update: weights and sums are read, changed, written."""
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(threads)

    def table(value):
        default = tf.fill([DIM], value)
        if name == "tfra":
            from tensorflow_recommenders_addons import dynamic_embedding

            return dynamic_embedding.CuckooHashTable(tf.int64, tf.float32, default, name=f"t{value}", init_size=ROWS)
        return tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, default)

    def spread(ids):
        return tf.constant((ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64))

    weights, sums = table(0.0), table(0.1)
    for ids in np.array_split(np.arange(ROWS), 100):
        for t in weights, sums:
            t.insert(spread(ids), tf.fill([len(ids), DIM], 0.1))

    @tf.function
    def update(keys):
        keys, index = tf.unique(keys)
        gradient = tf.math.unsorted_segment_sum(GRADIENT, index, tf.size(keys))
        total = sums.lookup(keys) + gradient * gradient
        sums.insert(keys, total)
        weights.insert(keys, weights.lookup(keys) - LR * gradient * tf.math.rsqrt(total))

    return spread, tf.function(lambda keys: weights.lookup(keys)), lambda keys, _: update(keys)


def draw(rng, distribution):
    if distribution == "uniform":
        return rng.integers(ROWS, size=(BATCHES, KEYS))
    cdf = np.cumsum(np.arange(1, ROWS + 1) ** -1.05)
    return rng.permutation(ROWS)[np.searchsorted(cdf, rng.random((BATCHES, KEYS)) * cdf[-1])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["sparse", "fbgemm", "fbgemm-rowwise", "tf", "tfra"])
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    make = tensorflow_table if args.table.startswith("tf") else torch_table
    convert, lookup, update = make(args.table, args.threads)

    rng, result = np.random.default_rng(0), {"table": args.table, "threads": args.threads}
    for distribution in "uniform", "zipf":
        seconds = []
        for keys in map(convert, draw(rng, distribution)):
            start = time.perf_counter()
            rows = lookup(keys)
            middle = time.perf_counter()
            update(keys, rows)
            seconds.append((middle - start, time.perf_counter() - middle))
        for step, median in zip(("lookup", "update"), np.median(seconds, axis=0), strict=False):
            result[f"{distribution}_{step}_mkeys_per_s"] = round(KEYS / median / 1e6, 1)
    print(json.dumps({**result, "peak_rss_mb": round(peak_rss_mb())}))


if __name__ == "__main__":
    main()
