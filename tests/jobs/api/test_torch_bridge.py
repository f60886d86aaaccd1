"""The PyTorch layers on a Cluster's tables, against torch.nn's own."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import rayps
from rayps.nets.torch import Embedding, EmbeddingBag

DIM = 5
KEYS = torch.tensor([0, 1, 7, 2**31, 2**53, 2**53 + 1, 2**63 - 1, -(2**63), -1, 12345])
OPTIMIZERS = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad}


@pytest.fixture
def cluster():
    torch.manual_seed(0)
    with rayps.Cluster(2, local=True) as cluster:
        yield cluster


def new_table(cluster, rule="sgd", name="items"):
    return cluster.sparse_table(name, DIM, optimizer=rule, lr=0.1)


def assert_trains_alike(table, rule, twin, step):
    """`step` gives our output and the twin's, whose row i is that of KEYS[i]."""
    twin.weight.data = torch.from_numpy(table.pull(KEYS))
    first, optimizer = twin.weight.detach().clone(), OPTIMIZERS[rule](twin.parameters(), lr=0.1)
    for _ in range(6):
        ours, theirs = step()
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
        target = torch.randn(ours.shape)
        optimizer.zero_grad()
        for output in (ours, theirs):
            (output - target).square().sum().mul(0.1).backward()
        optimizer.step()
    np.testing.assert_allclose(table.pull(KEYS), twin.weight.detach(), atol=1e-5, rtol=0)
    assert (twin.weight - first).abs().max() > 0.01 and len(table) == len(KEYS)


@pytest.mark.parametrize("rule", OPTIMIZERS)
@pytest.mark.parametrize("shape", [(), (30,), (4, 3, 2)])
def test_embedding_trains_as_pytorchs(cluster, rule, shape):
    table, twin = new_table(cluster, rule), nn.Embedding(len(KEYS), DIM)

    def step():
        ids = torch.randint(len(KEYS), shape)
        return Embedding(table)(KEYS[ids]), twin(ids)

    assert_trains_alike(table, rule, twin, step)


@pytest.mark.parametrize("rule", OPTIMIZERS)
@pytest.mark.parametrize("mode", ["sum", "mean", "max", "weighted"])
@pytest.mark.parametrize("form", ["matrix", "offsets", "last offset", "padded"])
def test_embedding_bag_trains_as_pytorchs(cluster, rule, mode, form):
    how = {"mode": mode.replace("weighted", "sum"), "include_last_offset": form == "last offset"}
    table, padded = new_table(cluster, rule), form == "padded"
    layer = EmbeddingBag(table, **how, padding_idx=-1 if padded else None)
    twin = nn.EmbeddingBag(len(KEYS), DIM, **how, padding_idx=8 if padded else None)
    offsets = None if form == "matrix" else torch.tensor([0, 0, 1, 5, 5, 12, 12])
    weights = []

    def step():
        ids = torch.randint(len(KEYS), (3, 4) if offsets is None else (12,))
        own = torch.rand(ids.shape)
        weights[:] = [own.clone().requires_grad_() if mode == "weighted" else None for _ in range(2)]
        return layer(KEYS[ids], offsets, weights[0]), twin(ids, offsets, weights[1])

    assert_trains_alike(table, rule, twin, step)
    if mode == "weighted":
        torch.testing.assert_close(weights[0].grad, weights[1].grad, atol=1e-5, rtol=0)


@pytest.mark.parametrize("second", ["layer", "bag", "handle", "copy", "recomputed"])
def test_a_table_used_twice_in_a_step_gets_one_update(cluster, second):
    table, twin = new_table(cluster, "adagrad"), nn.Embedding(len(KEYS), DIM)
    layer = Embedding(table)
    other = {
        "layer": layer,
        "bag": lambda ids: EmbeddingBag(table)(ids[:, None]),
        "handle": Embedding(cluster.table("items")),
        "copy": pickle.loads(pickle.dumps(copy.deepcopy(layer))),
        "recomputed": lambda ids: checkpoint(lambda: other_use(ids), use_reentrant=False),
    }[second]

    def other_use(ids):
        return layer(ids) * torch.ones(DIM, requires_grad=True)

    def step():
        a, b = torch.randint(len(KEYS), (2, 8))
        return layer(KEYS[a]) + 2 * other(KEYS[b]), twin(a) + 2 * twin(b)

    assert_trains_alike(table, "adagrad", twin, step)


@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
@pytest.mark.parametrize("how", ["eval", "no_grad", "inference_mode"])
def test_evaluation_inserts_and_pushes_nothing(cluster, kind, how):
    table = new_table(cluster)
    layer, known, gain = kind(table), table.pull([3]), torch.ones(DIM, requires_grad=True)
    layer.train(how != "eval")
    with getattr(torch, how, torch.enable_grad)():
        layer.prefetch(torch.tensor([[3], [4]]))
        out = layer(torch.tensor([[3], [4]])).reshape(2, DIM)
    (out.clone() * gain).sum().backward()
    assert (out[0].numpy() == known).all() and not out[1].any()
    assert len(table) == 1 and (table.pull([3]) == known).all()


def test_only_a_whole_backward_pass_pushes(cluster):
    table = cluster.sparse_table("items", 1, optimizer="sgd", lr=1, init=0.0)
    layer = Embedding(table)
    first, second = layer([1]), layer([2])
    first.register_hook(lambda grad: 1 / 0)
    torch.autograd.grad(second.sum(), second)
    with pytest.raises(ZeroDivisionError):
        (first + second).sum().backward()
    layer([3]).sum().backward()
    assert table.pull([1, 2, 3]).ravel().tolist() == [0, 0, -1]


def test_threads_lose_no_update(cluster):
    table = cluster.sparse_table("items", 1, optimizer="sgd", lr=1, init=0.0)
    layer = Embedding(table)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (layer([1, 2]) + layer([1, 1])).sum().backward(), range(200)))
    assert table.pull([1, 2]).ravel().tolist() == [-600, -200]


def test_padding_reads_as_zeros_and_gets_no_row(cluster):
    table = cluster.sparse_table("items", 1, optimizer="sgd", lr=1, init=1.0)
    out = Embedding(table, padding_idx=0)([[5, 0], [0, 0]])
    out.sum().backward()
    assert out.ravel().tolist() == [1, 0, 0, 0] and len(table) == 1 and table.pull(5) == 0


def test_unsigned_strided_and_empty_ids(cluster):
    table = new_table(cluster)
    layer, huge = Embedding(table).double(), np.array([2**64 - 1, 2**63], np.uint64)
    for ids in (huge, huge.tolist(), torch.from_numpy(huge), torch.tensor([-1, 0, -(2**63), 0])[::2]):
        assert layer(ids).dtype == torch.float64 and (layer(ids).detach().numpy() == table.pull(huge)).all()
    nothing = torch.empty(0, dtype=torch.int64)
    outputs = layer(nothing), EmbeddingBag(table)(nothing, [0, 0]), EmbeddingBag(table)(nothing.reshape(0, 3))
    assert [len(out) for out in outputs] == [0, 2, 0] and not outputs[1].any()
    sum(out.sum() for out in outputs).backward()
    layer(huge).relu_().sum().backward()
    assert len(table) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: Embedding(100), "takes a table"),
        (lambda table: Embedding(table)(torch.ones(2, dtype=torch.bfloat16)), "must be integers"),
        (lambda table: EmbeddingBag(table, "median"), "mode must be"),
        (lambda table: EmbeddingBag(table)([1, 2]), "flat ids and offsets"),
        (lambda table: EmbeddingBag(table)([1, 2], [1]), "begin at 0"),
        (lambda table: EmbeddingBag(table)([1, 2], [0, 2, 1]), "never fall"),
        (lambda table: EmbeddingBag(table)([1, 2], [0, 3]), "not pass"),
        (lambda table: EmbeddingBag(table)([1, 2], [0.0]), "array of integers"),
        (lambda table: EmbeddingBag(table)([1, 2], [0], [1, 1]), "need mode='sum'"),
        (lambda table: EmbeddingBag(table, "sum")([1, 2], [0], [1]), "the ids' shape"),
    ],
)
def test_bad_arguments_are_refused_before_any_row_is_made(cluster, call, message):
    table = new_table(cluster)
    with pytest.raises(rayps.InputError, match=message):
        call(table)
    assert len(table) == 0


def test_prefetched_rows_have_the_pushes_made_since_and_cost_no_further_call(ray_cluster):
    with rayps.Cluster(2, transport="rpc") as cluster:
        table, twin = new_table(cluster, "adagrad"), nn.Embedding(len(KEYS), DIM)
        layer, batches, calls = Embedding(table), list(torch.randint(len(KEYS), (8, 6))), []
        client = table._client.run(lambda clients: clients.sparse)

        def step():
            ids, before = batches.pop(0), client.traffic.calls
            ours = layer(KEYS[ids])
            calls.append(client.traffic.calls - before)
            for coming in batches[1 if calls[1:] else 0 : 2]:
                layer.prefetch(KEYS[coming])
            return ours, twin(ids)

        assert_trains_alike(table, "adagrad", twin, step)
        assert calls == [2, 0, 0, 0, 0, 0]
        table.prefetch([99], create=False)
        assert len(table) == len(KEYS)
        table.push([99], np.ones((1, DIM)))
        assert (table.pull([99], create=False) < -0.05).all()
        table.prefetch([99, 7])
        for keys in ([1], [], [7, 1], [7]):
            table.push(keys, np.ones((len(keys), DIM)))
        assert (table.pull([99, 7]) == table.pull([7, 99])[::-1]).all()


def test_pytorch_is_loaded_only_when_asked_for_and_its_absence_is_explained():
    script = """
import sys, rayps
rayps.nets.register_layer, rayps.nets.Rule
assert "torch" not in sys.modules
sys.modules["torch"] = None
rayps.nets.torch
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.endswith("ModuleNotFoundError: rayps.nets.torch needs PyTorch: pip install 'rayps[torch]'\n")


def test_the_manuals_example_runs():
    page = Path(__file__).parents[3] / "docs/pytorch.md"
    exec(page.read_text().split("```python\n")[1].split("```")[0], {})
