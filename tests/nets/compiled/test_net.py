"""A compiled net against its twin, the layer graph, which other tests compare with PyTorch."""

from dataclasses import replace

import numpy as np
import pytest

from rayps.feeds.batch import Batch, offsets_of
from rayps.jobs.presets import preset_net
from rayps.nets.compiled.lowering import TableUse
from rayps.nets.compiled.net import compile_net
from rayps.nets.graph import Net
from rayps.protos import net_pb2 as pb
from rayps.protos.errors import InputError
from rayps.tables.kernels.lookup import Lookup

from ..cases import CASES
from ..kit import RICH_SCHEMA, SCHEMA, SCHEMA_OF_LABELS, build, dense, embedding, layer

CLICK_MODELS = ["lr", "fm", "dnn", "wide_deep", "deepfm", "dcn", "mmoe"]
KEYS = 5000


def batch_of(rows, kind, labels=(), seed=0):
    """The three slots have two, some, and nearly all distinct keys. The first two share some."""
    rng = np.random.default_rng(seed)
    counts = np.ones((rows, 3), np.int64)
    for slot in {"a list": [1], "all lists": [0, 1, 2]}.get(kind, []):
        counts[:, slot] = rng.choice([0, 1, 2, 7], rows)
    keys = rng.integers(0, np.tile([2, max(rows // 2, 1), KEYS], rows).repeat(counts.ravel())).astype(np.uint64)
    truth = rng.integers(0, 2, (rows, len(labels)) if labels else rows).astype(np.float32)
    if labels:
        truth[rng.random(truth.shape) < 0.2] = np.nan
    batch = Batch(rng.standard_normal((rows, 3), np.float32), keys, 3, labels=truth)
    if kind != "plain":
        batch = replace(batch, weights=rng.uniform(0, 2, rows).astype(np.float32))
    if kind in ("weighted keys", "all lists"):
        batch = replace(batch, values=rng.uniform(0.2, 1, len(keys)).astype(np.float32))
    return replace(batch, offsets=offsets_of(counts)) if "list" in kind else batch


def lookups_of(net, batch, numbering=None):
    numbering = np.arange(KEYS) if numbering is None else numbering
    lookups = {}
    for name, keys in net.keys(batch).items():
        values = np.empty((KEYS, net.tables[name]), np.float32)
        values[numbering] = 0.3 * np.random.default_rng(1).standard_normal(values.shape)
        lookups[name] = Lookup(values, numbering[keys % KEYS].astype(np.int32), np.zeros_like(values))
    return lookups


def compiled_of(net, rows):
    return compile_net(net, rows, dict.fromkeys(net.tables, TableUse()))


def with_random_weights(net):
    net.bind(net.initial_weights() + 0.05 * np.random.default_rng(2).standard_normal(net.size, np.float32))
    return net


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-5 * np.abs(theirs).max(initial=0) + 1e-9)


def assert_same_outcome(ours, theirs):
    assert (ours.rows, ours.regression, ours.tasks.keys()) == (theirs.rows, theirs.regression, theirs.tasks.keys())
    assert ours.loss == pytest.approx(theirs.loss, rel=1e-4) and ours.weight == pytest.approx(theirs.weight)
    assert ours.metrics == pytest.approx(theirs.metrics, rel=1e-4)
    if theirs.scores is not None or ours.scores is not None:
        assert_close(ours.scores, theirs.scores)
    for name, task in theirs.tasks.items():
        assert_same_outcome(ours.tasks[name].outcome, task.outcome)
        assert (ours.tasks[name].labels == task.labels).all() and (ours.tasks[name].rows == task.rows).all()


def assert_twins(net, compiled, batch):
    expected, lookups = lookups_of(net, batch), lookups_of(net, batch)
    outcome = net.run(batch, expected, pb.PASS_TRAIN, divisor=77)
    grads = net.grads.copy()
    net.grads[:] = np.nan
    assert_same_outcome(compiled.run(batch, lookups, 77), outcome)
    assert_close(net.grads, grads)
    for name, lookup in lookups.items():
        assert_close(lookup.grads, expected[name].grads)


def assert_twins_on_every_kind_of_batch(net, labels=()):
    compiled = compiled_of(net, 900)
    for rows in (900, 1, 37):
        for kind in ("plain", "weighted keys", "a list", "all lists"):
            assert_twins(net, compiled, batch_of(rows, kind, labels))


@pytest.mark.parametrize(("dim", "hidden"), [(16, (64, 32)), (5, (150, 3)), (1, (1,))])
@pytest.mark.parametrize("model", CLICK_MODELS)
def test_a_preset_equals_its_graph(multiplier, model, dim, hidden):
    assert_twins_on_every_kind_of_batch(
        with_random_weights(Net(preset_net(model, SCHEMA, dim=dim, hidden=hidden), SCHEMA))
    )


@pytest.mark.parametrize("model", ["mmoe", "esmm"])
def test_several_labels_equal_their_graph(model):
    proto = preset_net(model, SCHEMA_OF_LABELS, dim=8, hidden=(20, 8))
    _, watch, buy = proto.layer[-1].taskloss_conf.task
    watch.center, watch.spread, watch.weight = 0.4, 3, 0.5
    buy.zero_if_not_given = True
    assert_twins_on_every_kind_of_batch(with_random_weights(Net(proto, SCHEMA_OF_LABELS)), SCHEMA_OF_LABELS.labels)


def test_a_net_that_no_preset_writes_equals_its_graph():
    net = build(
        layer("data", "kSlotInput"),
        embedding("means", "table: 'a' dim: 3 first_column: 2 pooling: MEAN slots: ['tags', 'user']"),
        embedding("joined", "table: 'a' dim: 4 pooling: MEAN join_slots: true slots: ['tags', 'user']"),
        embedding("one", "table: 'b' dim: 9 slots: 'item'"),
        dense("wide", "data means one means", 70),
        layer("relu", "kReLU", "wide"),
        dense("narrow", "relu joined", 2, "bias_term: false", params=1),
        layer("logit", "kSum", "relu narrow one"),
        layer("loss", "kSquaredLoss", "logit data", "squaredloss_conf { center: 2 spread: 5 }"),
    )
    assert_twins_on_every_kind_of_batch(net)


def test_every_layers_case_is_refused_or_equals_its_graph():
    nets = {name: Net(proto, SCHEMA) for name, proto in CASES.items() if proto.layer[0].type == pb.kSlotInput}
    lowered = {name: compiled_of(with_random_weights(net), 40) for name, net in nets.items()}
    for name, compiled in lowered.items():
        if compiled:
            assert_twins(nets[name], compiled, batch_of(40, "all lists"))
    assert any(lowered.values()) and not all(lowered.values())


def test_the_numbering_of_a_lookups_rows_changes_no_bit():
    net = with_random_weights(Net(preset_net("deepfm", SCHEMA, dim=4, hidden=(8,)), SCHEMA))
    compiled, batch, results = compiled_of(net, 900), batch_of(900, "plain"), []
    for numbering in np.arange(KEYS), np.random.default_rng(0).permutation(KEYS):
        lookups = lookups_of(net, batch, numbering)
        compiled.run(batch, lookups, 900)
        results.append(net.grads.tobytes() + lookups["embedding"].grads[numbering].tobytes())
    assert results[0] == results[1]


@pytest.mark.parametrize(("regression", "label", "message"), [(False, 2, "one is 2"), (True, np.inf, "must be finite")])
def test_a_wrong_label_is_refused_as_by_the_graph(regression, label, message):
    net = with_random_weights(Net(preset_net("dnn", SCHEMA, dim=4, hidden=(8,), regression=regression), SCHEMA))
    batch = batch_of(9, "plain")
    batch.labels[5] = label
    with pytest.raises(InputError, match=f"layer 'loss'.*{message}"):
        compiled_of(net, 9).run(batch, lookups_of(net, batch), 9)


def test_a_batch_whose_buffers_would_be_huge_is_left_to_the_graph():
    net = Net(preset_net("two_tower", SCHEMA, dim=4, hidden=(8,), item=["item"]), SCHEMA)
    assert compiled_of(net, 2000) and not compiled_of(net, 200_000)


def test_a_skipped_layer_or_a_shared_param_is_left_to_the_graph():
    proto = preset_net("dnn", SCHEMA, dim=4, hidden=(8, 8, 8))
    assert compiled_of(Net(proto, SCHEMA), 8) and not compiled_of(Net(proto, SCHEMA, skip=["relu1"]), 8)
    shared = next(each for each in proto.layer if each.name == "fc3").param[0]
    shared.Clear()
    shared.name, shared.share_from = "again", "fc2.weight"
    assert not compiled_of(Net(proto, SCHEMA), 8)


@pytest.mark.parametrize("kind", ["plain", "all lists"])
@pytest.mark.parametrize("model", ["deepfm", "fm"])
def test_a_paddle_table_gets_shows_clicks_and_the_summed_gradient(model, kind):
    net = with_random_weights(Net(preset_net(model, SCHEMA, dim=4, hidden=(8,)), SCHEMA))
    batch = batch_of(50, kind)
    plain = lookups_of(net, batch)["embedding"]
    net.run(batch, {"embedding": plain}, pb.PASS_TRAIN, divisor=50)
    values = np.hstack([np.full((KEYS, 2), 9, np.float32), plain.values])
    counted = Lookup(values, plain.inverse, np.zeros_like(values))
    compile_net(net, 50, {"embedding": TableUse(is_summed=True, hidden_counters=2)}).run(
        batch, {"embedding": counted}, 50
    )
    assert_close(counted.grads[:, 2:], 50 * plain.grads)
    assert (counted.grads[:, 0] == np.bincount(plain.inverse, minlength=KEYS)).all()
    assert (counted.grads[:, 1] == np.bincount(plain.inverse, batch.labels.repeat(batch.counts().sum(1)), KEYS)).all()


@pytest.mark.parametrize("dim", [32, 5])
@pytest.mark.parametrize(
    ("model", "options", "schema"),
    [
        ("din", {}, RICH_SCHEMA),
        ("two_tower", {"item": ["item", "place"]}, RICH_SCHEMA),
        ("two_tower", {"item": ["user"]}, SCHEMA),
    ],
)
def test_sequences_and_towers_equal_their_graph(model, options, schema, dim):
    proto = preset_net(model, schema, dim=dim, hidden=(16,), **options)
    assert_twins_on_every_kind_of_batch(with_random_weights(Net(proto, schema)))
