"""The ceiling for one core: the criteo-dnn workload with no Ray, no shards and no generality.

Usage: bare_loop.py TRAIN.tsv [TEST.tsv] [--hidden 64,32] [--window N] [--passes N]
--window N freezes rows for N batches and applies their summed gradients once, as a cross-node window does.
"""

import argparse
import gzip
import json
import time
from itertools import pairwise

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

SLOTS, DENSE, DIM, AHEAD = 26, 13, 16, 16
F, U = np.float32, np.uint64


@intrinsic
def prefetch(_, array, index):
    def emit(context, builder, signature, args):
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        pointer = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        i32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, i32, i32, i32])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [pointer, i32(0), i32(3), i32(1)]
        )

    return types.void(array, types.int64), emit


VECTOR = ir.VectorType(ir.FloatType(), DIM)


def row_operation(body):
    """An intrinsic (a, i, b, j, scalar) that runs `body` on whole rows at a[i] and b[j], as vectors."""

    @intrinsic
    def operation(_, a, i, b, j, scalar):
        def emit(context, builder, signature, args):
            def at(k):
                data = context.make_array(signature.args[k])(context, builder, args[k]).data
                return builder.bitcast(builder.gep(data, [args[k + 1]]), VECTOR.as_pointer())

            body(builder, at(0), at(2), args[4])

        return types.void(a, types.int64, b, types.int64, types.float32), emit

    return operation


@row_operation
def copy_row(b, to, source, _):
    b.store(b.load(source, align=4), to, align=4)


@row_operation
def add_row(b, to, source, _):
    b.store(b.fadd(b.load(to, align=4), b.load(source, align=4)), to, align=4)


@row_operation
def adagrad_row(b, row, grad, lr):
    state, g = b.gep(row, [ir.IntType(64)(1)]), b.load(grad, align=4)
    total = b.fadd(b.load(state, align=4), b.fmul(g, g))
    b.store(total, state, align=4)
    sqrt = cgutils.get_or_insert_function(b.module, ir.FunctionType(VECTOR, [VECTOR]), f"llvm.sqrt.v{DIM}f32")
    rate = b.shuffle_vector(
        b.insert_element(VECTOR(None), lr, ir.IntType(32)(0)), VECTOR(None), ir.VectorType(ir.IntType(32), DIM)(None)
    )
    step = b.fdiv(b.fmul(rate, g), b.call(sqrt, [b.fadd(total, VECTOR([1e-5] * DIM))]))
    b.store(b.fsub(b.load(row, align=4), step), row, align=4)


@njit(inline="always")
def mix(x):
    x = (x ^ (x >> U(30))) * U(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> U(27))) * U(0x94D049BB133111EB)
    return x ^ (x >> U(31))


@njit(nogil=True)
def parse(text, at, label, dense, keys):
    n = 0
    while n < len(label) and at < len(text):
        label[n] = text[at] - 48
        at += 2
        for j in range(DENSE):
            value, negative = 0, text[at] == 45
            while text[at] != 9:
                value = value * 10 + text[at] - 48
                at += 1
            dense[n, j] = 0 if negative else np.log(F(value + 1))
            at += 1
        for j in range(SLOTS):
            h = U(j + 1)
            while text[at] > 10:
                h = h * U(131) + U(text[at])
                at += 1
            keys[n * SLOTS + j] = mix(h) | U(1)
            at += 1
        n += 1
    return n, at


@njit(nogil=True)
def resolve(index, count, keys, rows, table, insert):
    mask = U(len(index) // 2 - 1)
    for i in range(len(keys)):
        if i + AHEAD < len(keys):
            prefetch(index, np.int64((keys[i + AHEAD] >> U(8)) & mask) * 2)
        p = (keys[i] >> U(8)) & mask
        while index[p * U(2)] != keys[i] and index[p * U(2)] != 0:
            p = (p + U(1)) & mask
        if index[p * U(2)] == 0 and insert:
            index[p * U(2)], index[p * U(2) + U(1)] = keys[i], count
            for d in range(DIM):
                table[count * 2 * DIM + d] = (F(mix(keys[i] + U(d)) >> U(40)) / F(1 << 24) - F(0.5)) * F(0.02)
            count += 1
        rows[i] = index[p * U(2) + U(1)]
    return count


@njit(nogil=True, fastmath=True)
def gather(table, rows, dense, x):
    for n in range(len(dense)):
        for s in range(SLOTS):
            i = n * SLOTS + s
            if i + AHEAD < len(rows):
                prefetch(table, rows[i + AHEAD] * 2 * DIM)
            copy_row(x, n * x.shape[1] + s * DIM, table, rows[i] * 2 * DIM, F(0))
        for j in range(DENSE):
            x[n, SLOTS * DIM + j] = dense[n, j]


@njit(nogil=True, fastmath=True, error_model="numpy")
def push(table, rows, grad, lr, seen, unique, total):
    """Sum the gradients of equal rows, then apply Adagrad once to each."""
    mask, m = len(seen) - 1, 0
    seen[:] = -1
    for n in range(len(grad)):
        for s in range(SLOTS):
            r = rows[n * SLOTS + s]
            p = (r * 0x9E3779B1 >> 12) & mask
            while seen[p] >= 0 and unique[seen[p]] != r:
                p = (p + 1) & mask
            if seen[p] < 0:
                seen[p], unique[m] = m, r
                copy_row(total, m * DIM, grad, n * grad.shape[1] + s * DIM, F(0))
                m += 1
            else:
                add_row(total, seen[p] * DIM, grad, n * grad.shape[1] + s * DIM, F(0))
    for u in range(m):
        if u + AHEAD < m:
            prefetch(table, unique[u + AHEAD] * 2 * DIM)
            prefetch(table, unique[u + AHEAD] * 2 * DIM + DIM)
        adagrad_row(table, unique[u] * 2 * DIM, total, u * DIM, lr)


@njit(nogil=True, fastmath=True, error_model="numpy")
def adam(w, g, m, v, lr):
    for i in range(len(w)):
        m[i] = F(0.9) * m[i] + F(0.1) * g[i] + F(1e-20)
        v[i] = F(0.999) * v[i] + F(0.001) * g[i] * g[i] + F(1e-20)
        w[i] -= lr * m[i] / (np.sqrt(v[i]) + F(1e-8))


class Net:
    def __init__(self, hidden):
        sizes = [SLOTS * DIM + DENSE, *hidden, 1]
        shapes = [s for a, b in pairwise(sizes) for s in ((a, b), (1, b))]
        ends = np.cumsum([a * b for a, b in shapes])
        self.w, self.g, self.m, self.v = np.zeros((4, ends[-1]), F)
        self.ws, self.gs = (
            [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
            for flat in (self.w, self.g)
        )
        rng, self.step = np.random.default_rng(0), 0
        for w in self.ws[::2]:
            w[:] = rng.normal(0, len(w) ** -0.5, w.shape)

    def forward(self, x):
        self.xs = []
        for w, b in zip(self.ws[::2], self.ws[1::2], strict=False):
            if self.xs:
                np.maximum(x, 0, out=x)
            self.xs.append(x)
            x = x @ w
            x += b
        return 1 / (1 + np.exp(-x))

    def backward(self, dy, out):
        for k in reversed(range(len(self.xs))):
            np.matmul(self.xs[k].T, dy, out=self.gs[2 * k])
            dy.sum(0, out=self.gs[2 * k + 1][0])
            dy = np.matmul(dy, self.ws[2 * k].T, out=None if k else out)
            if k:
                dy *= self.xs[k] > 0
        self.step += 1
        adam(self.w, self.g, self.m, self.v, F(1e-3 * (1 - 0.999**self.step) ** 0.5 / (1 - 0.9**self.step)))


def aligned(size):
    block = np.zeros(size + 16, F)
    return block[-block.ctypes.data % 64 // 4 :][:size]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("train"), parser.add_argument("test", nargs="?")
    for flag, default in {"hidden": "64,32", "window": 1, "passes": 1, "batch": 512, "lr": 0.05}.items():
        parser.add_argument("--" + flag, default=default, type=type(default))
    args = parser.parse_args()
    hidden, batch, span = [int(h) for h in args.hidden.split(",")], args.batch, args.batch * args.window
    label, dense = np.empty(span, F), np.empty((span, DENSE), F)
    keys, rows = np.empty(span * SLOTS, U), np.empty(span * SLOTS, np.int64)
    x, dx = np.empty((2, span, SLOTS * DIM + DENSE), F)
    scratch = (
        np.empty(1 << (span * SLOTS).bit_length() + 1, np.int32),
        np.empty(span * SLOTS, np.int64),
        np.empty((span * SLOTS, DIM), F),
    )
    spent = dict.fromkeys(["parse", "resolve", "gather", "net", "push"], 0.0)

    def timed(name, function, *arguments):
        start = time.thread_time()
        result = function(*arguments)
        spent[name] += time.thread_time() - start
        return result

    def run(path, state, train, limit=1 << 62):
        net, index, table = state["net"], state["index"], state["table"]
        text = np.frombuffer((gzip.open if path.endswith(".gz") else open)(path, "rb").read(), np.uint8)
        at, done, labels, scores = 0, 0, [], []

        def step(a, b):
            p = net.forward(x[a:b])
            if train:
                net.backward((p - label[a:b, None]) / F(b - a), dx[a:b])
            else:
                labels.append(label[a:b].copy()), scores.append(p.ravel())

        while at < len(text) and done < limit:
            n, at = timed("parse", parse, text, at, label, dense, keys)
            k = n * SLOTS
            state["count"] = timed("resolve", resolve, index, state["count"], keys[:k], rows[:k], table, train)
            timed("gather", gather, table, rows[:k], dense[:n], x)
            for a in range(0, n, batch):
                timed("net", step, a, min(a + batch, n))
            if train:
                timed("push", push, table, rows[:k], dx[:n], F(args.lr), *scratch)
            done += n
        return done, labels, scores

    def fresh():
        return {"net": Net(hidden), "index": np.zeros(2 << 23, U), "table": aligned(2 * DIM * 5_000_000), "count": 1}

    run(args.train, fresh(), True, limit=1)
    state = fresh()
    spent.update(dict.fromkeys(spent, 0.0))
    start = time.perf_counter()
    trained = sum(run(args.train, state, True)[0] for _ in range(args.passes))
    wall, cpu = time.perf_counter() - start, sum(spent.values())
    report = {
        "samples_per_s": round(trained / wall),
        "samples_per_cpu_s": round(trained / cpu),
        "keys": state["count"] - 1,
        "us_per_sample": {k: round(v / trained * 1e6, 2) for k, v in spent.items()},
    }
    if args.test:
        y, p = map(np.concatenate, run(args.test, state, False)[1:])
        negatives = np.sort(p[y == 0])
        below = np.searchsorted(negatives, p[y > 0], "left") + np.searchsorted(negatives, p[y > 0], "right")
        report["auc"] = round(float(below.mean() / 2 / len(negatives)), 4)
    print(json.dumps(report))


main()
