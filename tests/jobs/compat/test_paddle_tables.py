"""Paddle's sparse and dense tables, bound to a job's own net and to the presets."""

import numpy as np
import pytest
from google.protobuf import text_format

from rayps.feeds.batch import Batch
from rayps.jobs.compiler.spec import model_of
from rayps.jobs.config.builder import JobBuilder
from rayps.jobs.presets import MODELS
from rayps.protos.job_pb2 import JobProto
from rayps.protos.net_pb2 import PASS_TEST
from rayps.tables.kernels.lookup import Lookup

from ..paddle_kit import BUYS, CLICKS, DATA_DESC, ITEMS, NET, ROWS, TABLES, USERS, Bench, command, program, rows

COUNTED = TABLES.replace("table_id: 1", 'table_id: 1 emb_dim: 2 fea_dim: 4 label_var_name: "click"')
PADDLES = """
sparse_table { table_id: 0 sparse_key_name: "user" sparse_value_name: "embedding_0.tmp_0" emb_dim: 5 fea_dim: 7 }
sparse_table { table_id: 1 sparse_key_name: "item" sparse_value_name: "embedding_1.tmp_0" emb_dim: 5 }
dense_table { table_id: 2 dense_value_name: "fc_0.w_0" dense_grad_name: "fc_0.w_0@GRAD" }
"""
EVERY_ITEM = range(101, 105)
PATHS = [{}, {"transport": "rpc", "shards": 2}, {"mode": "hogwild"}, {"mode": "sync", "trainers": 2}, {"mode": "geo"}]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_each_table_holds_the_keys_of_its_slots(bench):
    result = bench.train(bench.job(TABLES))
    assert (result.tables.size("embedding_0"), result.tables.size("embedding_1")) == (6, 4)
    assert rows(result, "embedding_0", range(1, 7)).all() and rows(result, "embedding_1", EVERY_ITEM).all()
    np.testing.assert_array_equal(result.model.predict(bench.data, layer="users"), rows(result, "embedding_0", USERS))


@pytest.mark.parametrize("how", PATHS)
def test_a_pulled_but_unpushed_table_is_frozen(bench, how):
    first = bench.train(bench.job(TABLES))
    job = bench.job(TABLES + program(push_sparse=[1], push_dense=[3]), rest=f'{NET} checkpoint_path: "{first.out}"')
    second = bench.train(job, **how)
    before, after = (result.tables.dense("dense") for result in (first, second))
    assert {name for name in before if (before[name] != after[name]).any()} == {"bias"}
    assert (rows(first, "embedding_1", EVERY_ITEM) != rows(second, "embedding_1", EVERY_ITEM)).all()
    np.testing.assert_array_equal(second.model.predict(bench.data, layer="users"), rows(first, "embedding_0", USERS))


def test_a_value_name_may_be_a_table(bench):
    net = NET.replace("{ dim: 3", '{ slots: "user" dim: 3').replace("{ dim: 2", '{ table: "own" slots: "item" dim: 2')
    tables = 'sparse_table { sparse_key_name: "user" } sparse_table { table_id: 1 sparse_value_name: "own" }'
    result = bench.train(bench.job(tables + program([0, 1], [0], [], []), rest=net))
    assert (result.tables.size("embedding"), result.tables.size("own")) == (6, 0)


def test_an_unpulled_table_reads_as_zeros(bench):
    first = bench.train(bench.job(TABLES))
    job = bench.job(TABLES + program([1], [1]), rest=f'{NET} checkpoint_path: "{first.out}"')
    second = bench.train(job)
    assert not second.model.predict(bench.data, layer="users").any()
    weights = [result.tables.dense("dense")["w"] for result in (first, second)]
    assert list((weights[0] != weights[1]).any(axis=0)) == [False] * 3 + [True] * 3


def test_pull_dense_param_alone_can_name_a_table(bench):
    job = bench.job(program([], [], [7], []), 'pull_dense_param { dense_table { table_id: 7 dense_value_name: "b" } }')
    dense = bench.train(job).tables.dense("dense")
    assert (dense["b"] == 0.25).all() and dense["bias"] != -2


@pytest.mark.parametrize(("how", "label"), [*((how, "click") for how in PATHS), ({}, "buy")])
def test_rows_count_their_shows_and_clicks(bench, how, label):
    result = bench.train(bench.job(COUNTED.replace("click", label)), **how)
    labels = {"click": CLICKS, "buy": BUYS}[label]
    expected = [[(item == ITEMS).sum(), (item == ITEMS).sum(1) @ labels] for item in EVERY_ITEM]
    assert rows(result, "embedding_1", EVERY_ITEM)[:, :2].tolist() == expected
    assert rows(result, "embedding_0", [1]).shape == (1, 3)


@pytest.mark.parametrize(
    ("widths", "trainer", "scale"),
    [
        ("emb_dim: 1 fea_dim: 3", "", 1),
        ("emb_dim: 1 fea_dim: 3", "scale_sparse_gradient_with_batch_size: false", 1 / ROWS),
        ("emb_dim: 1 fea_dim: 1", "no_cvm: true", 1),
        ("emb_dim: 1 fea_dim: 1", "no_cvm: true scale_sparse_gradient_with_batch_size: false", 1 / ROWS),
    ],
)
def test_two_steps_of_the_ctr_rule_by_arithmetic(bench, widths, trainer, scale):
    """Logistic regression on users alone, with the whole file as one batch."""
    table = f'sparse_table {{ sparse_key_name: "user" {widths} label_var_name: "click" }}'
    rule = 'sparse_table { name: "embedding" updater { rule: "ctr" learning_rate { base_lr: 0.05 } } }'
    job = bench.job(table, trainer, rule if "no_cvm" in trainer else "")
    result = bench.train(job, model="lr", no_bias=True, ignore="item,age", batch=ROWS, passes=2)
    weights, squares, shows = np.zeros(6), np.zeros(6), 1 if "no_cvm" in trainer else np.bincount(USERS - 1)
    for _ in range(2):
        grad = scale * np.bincount(USERS - 1, 1 / (1 + np.exp(-weights[USERS - 1])) - CLICKS) / shows
        weights -= 0.05 * grad * np.sqrt(3 / (3 + squares))
        squares += grad**2
    found = rows(result, "embedding", range(1, 7))
    assert found.shape[1] == int(widths[-1])
    np.testing.assert_allclose(found[:, -1], weights, rtol=1e-4)


def test_use_cvm_shows_the_net_the_counters(bench):
    desc = 'use_cvm: true downpour_param { sparse_table { sparse_key_name: "user" emb_dim: 5 fea_dim: 5 } }'
    result = bench.train(trainer_desc=bench.file(desc), data_desc=bench.file(DATA_DESC), ignore="item,age")
    shows, clicks = np.log1p(np.bincount(USERS)[USERS]), np.log1p(np.bincount(USERS, CLICKS)[USERS])
    expected = np.column_stack([shows, clicks - shows, rows(result, "embedding", USERS)[:, 3:]])
    np.testing.assert_allclose(result.model.predict(bench.data, layer="embedding"), expected, atol=1e-5)


def net_of(job_file, options):
    return model_of(JobBuilder(job_file, options).resolve().job).net()


@pytest.mark.parametrize("model", MODELS)
def test_a_preset_over_several_tables_computes_what_it_does_over_one(bench, model):
    rng, settings = np.random.default_rng(0), {"train": [bench.data], "model": model, "dim": 4, "hidden": [5]}
    settings["set"] = ["input.bucket_numbers=false"]
    whole, divided = (net_of(bench.job(own, rest=""), settings) for own in ("", PADDLES))
    assert divided.tables == dict.fromkeys(["embedding_0", "embedding_1"], whole.tables["embedding"])
    keys = np.column_stack([USERS, ITEMS]).ravel().astype(np.uint64)
    offsets = np.append(0, np.cumsum(np.tile([1, 2], ROWS)))
    batch = Batch(rng.random((ROWS, 1), np.float32), keys, 2, offsets, labels=np.float32(CLICKS))
    values = rng.normal(0, 0.5, (105, whole.tables["embedding"])).astype(np.float32)
    first_order_first = np.roll(values, model in ("fm", "wide_deep", "deepfm"), axis=1)
    weights, scores = rng.normal(0, 0.3, whole.size).astype(np.float32), []
    whole.bind(weights)
    divided.bind(divided.initial_weights({param.name: param.value for param in whole.params}))
    for net, own in ((whole, values), (divided, first_order_first)):
        lookups = {name: Lookup(own, keys.astype(np.int32)) for name, keys in net.keys(batch).items()}
        scores.append(net.run(batch, lookups, PASS_TEST).scores)
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_with_a_preset_a_lone_dense_table_is_all_dense_weights(bench):
    job = bench.job(PADDLES.replace("emb_dim: 5 }", "emb_dim: 1 }") + program([0, 1], [0, 1], [2], []), rest="")
    result, net = bench.train(job), net_of(job, {"train": [bench.data]})
    net.bind(net.initial_weights())
    assert all((result.tables.dense("dense")[param.name] == param.value).all() for param in net.params)
    assert [rows(result, name, [1]).shape[1] for name in ("embedding_0", "embedding_1")] == [7, 1]


@pytest.mark.parametrize(("tables", "rest"), [(COUNTED, NET), (PADDLES, "")], ids=["own", "preset"])
@pytest.mark.parametrize("again", [False, True], ids=["saved job", "job file again"])
def test_a_binding_is_stable(bench, capsys, tables, rest, again):
    downpour = f'{tables} {program([0, 1], [1], [2], [])} skip_ops: "lookup_table"'
    job = bench.job(downpour, 'fetch_var_names: ["x_0.tmp_0", "mean_0.tmp_0"] fetch_labels: ["x", "cost"]', rest)
    checked = command(capsys, "check", job, "--train", bench.data, "--passes", 2).out
    assert command(capsys, "check", bench.file(checked)).out == checked
    whole, half = bench.train(bench.file(checked), passes=2), bench.train(job)
    resumed = bench.train(job if again else None, out=half.out, resume=True, passes=2)
    np.testing.assert_array_equal(resumed.model.predict(bench.data), whole.model.predict(bench.data))
    assert resumed.tables.size("embedding_0") == 0


def test_later_fields_survive_in_the_saved_job(bench):
    later = """no_cvm: true scale_sparse_gradient_with_batch_size: false hogwild_param { skip_ops: "sigmoid" }
    fetch_config { fetch_var_names: "mean_0.tmp_0" fetch_var_str_format: "cost" }"""
    result = bench.train(bench.job(), trainer_desc=bench.file(later))
    with open(f"{result.out}/resolved.conf") as file:
        saved = text_format.Parse(file.read(), JobProto()).trainer
    assert saved.no_cvm and not saved.scale_sparse_gradient_with_batch_size and saved.data_desc.batch_size == 16
    assert (saved.hogwild_param.skip_ops, saved.fetch_labels) == (["sigmoid"], ["cost"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('key_name: "user"', 'key_name: "usr"', "did you mean user"),
        ('value_name: "users"', 'value_name: "usres"', "did you mean users"),
        ('"users@GRAD"', '"items@GRAD"', "write 'users@GRAD'"),
        ('["w@GRAD", "b@GRAD"]', '["b@GRAD", "w@GRAD"]', "write 'w@GRAD'"),
        ('"bias"', '"bais"', "did you mean bias"),
        ('"bias"', '"b"', "in dense_table 2 and in 3"),
        ('"items" sparse_grad_name: "items@GRAD"', '"users"', "but users reads only user"),
        ("table_id: 0", "table_id: 0 emb_dim: 4", "4 weights, but the layers of table 'embedding_0' read 3"),
        ("table_id: 0", "table_id: 0 fea_dim: 2", "no room for weights"),
        ("table_id: 0", 'table_id: 0 label_var_name: "nope"', "no column 'nope'"),
        ("dense_table { table_id: 3", f"{program(pull_sparse=[0])} dense_table {{ table_id: 3", "without pulling it"),
    ],
)
def test_a_wrong_binding_is_refused(bench, capsys, old, new, message):
    assert message in command(capsys, "check", bench.job(TABLES.replace(old, new)), status=2).err


@pytest.mark.parametrize(
    ("downpour", "trainer", "rest", "message"),
    [
        (TABLES, "use_cvm: true", NET, "set sparse_embedding_conf.cvm to true"),
        (TABLES, "", NET.replace("{ dim", '{ table: "t" dim'), "both lead to the net's table 't'"),
        ("", "use_cvm: true", 'model: "fm"', "no hidden layer"),
        ('dense_table { dense_value_name: "fc1.wieght" }', "", "", "did you mean fc1.weight"),
        (f"{PADDLES} dense_table {{ table_id: 3 }} {program(push_dense=[2])}", "", "", "only some of the dense tables"),
    ],
)
def test_a_binding_that_does_not_fit_the_net_is_refused(bench, capsys, downpour, trainer, rest, message):
    assert message in command(capsys, "check", bench.job(downpour, trainer, rest), status=2).err
