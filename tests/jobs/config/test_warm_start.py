"""A job that starts from a saved model gives each weight the column that it was trained on, or is refused.

The second runs learn at a rate of 0, so they must score exactly as the model that they started from.
"""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rayps
from rayps.jobs.cli import main

ROWS = 128
_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "shop": _rng.choice([*"abcde"], ROWS),
        "price": _rng.normal(50, 9, ROWS).round(2),
        "tags": ["|".join(_rng.choice([*"uvw"], 2)) for _ in range(ROWS)],
        "place": _rng.random((ROWS, 2)).round(2).tolist(),
        "user": _rng.choice([*"klmn"], ROWS),
        "visits": _rng.permutation(ROWS) // 3,
    }
)
FRAME["click"] = (FRAME.shop.isin(["a", "b"]) ^ (FRAME.price > 55)).astype(int)
REVERSED = FRAME.iloc[40:, ::-1]  # fewer rows, which by themselves would give other scales and buckets

SLOTS = {
    "click": FRAME.click,
    "user": _rng.integers(10, 15, ROWS),
    "item": _rng.integers(20, 26, ROWS),
    "age": _rng.random(ROWS).round(2) + 0.001,
    "size": _rng.normal(3, 1, ROWS).round(2) + 0.001,
}
OTHER_ORDER = ["size", "item", "click", "age", "user"]


def product(name, sources):
    return f"""layer {{
        name: "{name}" type: kInnerProduct srclayers: {sources} innerproduct_conf {{ num_output: 3 bias_term: false }}
        param {{ init {{ type: kGaussian std: 0.5 }} }}
    }}"""


def embedding(name, slots="[]"):
    conf = f"sparse_embedding_conf {{ dim: 2 slots: {slots} }}"
    return f'layer {{ name: "{name}" type: kSparseEmbedding srclayers: "data" {conf} }}'


def own_net(*layers, top=("fc",)):
    return f"""neuralnet {{
        layer {{ name: "data" type: kSlotInput }}
        {" ".join(layers)}
        layer {{ name: "logit" type: kSum srclayers: {list(top)} }}
        layer {{ name: "loss" type: kLogisticLoss srclayers: ["logit", "data"] }}
    }}"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


_numbers = itertools.count()


def file(text):
    path = Path(f"file-{next(_numbers)}")
    path.write_text(text)
    return str(path)


def train(data=FRAME, job="", **settings):
    shape = {} if "neuralnet" in job else {"model": "deepfm", "dim": 2, "hidden": [4]}
    usual = {"optimizer": "sgd", "lr": 0.3, "batch": 16, "passes": 2, "local": True, "out": f"run-{next(_numbers)}"}
    return rayps.train(file(job) if job else None, train=data, **shape | usual | settings)


def warm_start(first, data, job="", **settings):
    start = {"checkpoint_path": getattr(first, "out", first)} | settings.pop("set", {})
    return train(data, job, lr=0, passes=1, set=start, **settings).model


def assert_same_scores(model, first, data=FRAME, first_data=FRAME, **how):
    expected = first.model.predict(first_data, **how)
    assert expected.std() > 1e-3
    np.testing.assert_allclose(model.predict(data, **how), expected, atol=2e-6)


def multislot(order):
    """Settings for SLOTS in this order, as MultiSlot lines with their data_desc."""
    rows = zip(*(SLOTS[name] for name in order), strict=True)
    kinds = dict.fromkeys(order, '"uint64"') | dict.fromkeys(["age", "size"], '"float" is_dense: true')
    slots = (f'slots {{ name: "{name}" type: {kinds[name]} is_used: true }}' for name in order)
    return {
        "data": file("".join(" ".join(f"1 {value}" for value in row) + "\n" for row in rows)),
        "data_desc": file(f'name: "MultiSlotDataFeed" multi_slot_desc {{ {" ".join(slots)} }}'),
    }


@pytest.mark.parametrize("model", ["lr", "fm", "dnn", "wide_deep", "deepfm", "dcn"])
@pytest.mark.sampled(every=2)
def test_a_preset_keeps_its_scores_on_columns_in_another_order(model):
    first = train(model=model)
    assert_same_scores(warm_start(first, REVERSED, model=model), first)


@pytest.mark.parametrize("write", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_files_are_matched_to_an_export_in_any_letter_case(write):
    first = train()
    assert main(["export", first.out, "--out", "export"]) == 0
    write(REVERSED.rename(columns=str.upper), "later", index=False)
    model = warm_start("export", "later", group="USER")
    assert_same_scores(model, first)
    assert "group_auc" in model.evaluate("later")


def test_columns_keep_their_roles_where_new_data_would_suggest_others():
    first = train(FRAME.assign(level=np.arange(ROWS) % 40), category="level", dense="visits")
    later = REVERSED.assign(visits=REVERSED.visits % 3, level=np.arange(len(REVERSED)), tags="u")
    data = FRAME.assign(level=7)
    assert_same_scores(warm_start(first, later), first, data, data)


def test_a_preset_keeps_the_saved_choice_of_buckets():
    first = train(set={"input.bucket_numbers": False})
    assert_same_scores(warm_start(first, REVERSED), first)


def test_a_regression_keeps_the_scale_of_its_labels():
    first = train(regression=True, lr=0.03)
    assert_same_scores(warm_start(first, REVERSED.assign(click=REVERSED.click * 5), regression=True), first)


def test_columns_that_a_job_file_lists_are_matched_too(capfd):
    first = train(FRAME[["click", "shop", "user", "price", "visits"]], dense="visits")
    roles = {"visits": "number", "user": "category", "price": "number", "shop": "category", "click": "label"}
    listed = " ".join(f'column {{ name: "{name}" role: {role} }}' for name, role in roles.items())
    assert_same_scores(warm_start(first, REVERSED, f'input {{ format: "table" {listed} }}'), first)
    assert "other scales or buckets of 'price', 'visits'" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("saved_slots", "slots"), [([], []), (["shop", "user"], ["USER", "SHOP"]), (["tags", "user", "shop"], [])]
)
def test_a_net_of_ones_own_keeps_its_scores(saved_slots, slots):
    first = train(job=own_net(embedding("rows", saved_slots), product("fc", ["rows", "data"])))
    job = own_net(embedding("renamed", slots), product("fc", ["renamed", "data"]))
    assert_same_scores(warm_start(first, REVERSED.rename(columns=str.upper), job), first)


def test_two_towers_keep_their_vectors():
    def towers(query_slots):
        layers = [embedding("a", query_slots), embedding("b", ["shop"]), product("query", ["a"])]
        return f"""input {{ unlabelled: true ignore: "click" }} neuralnet {{
            layer {{ name: "data" type: kSlotInput }} {" ".join(layers)} {product("item", ["b", "data"])}
            layer {{ name: "loss" type: kContrastiveLoss srclayers: ["query", "item"] }}
        }}"""

    first = train(job=towers(["user", "tags"]))
    model = warm_start(first, REVERSED, towers(["tags", "user"]))
    assert_same_scores(model, first, layer="query")
    assert_same_scores(model, first, layer="item")


def test_each_of_several_saves_gives_its_params_their_own_order():
    frame = FRAME[["click", "shop", "user", "price", "visits"]]
    of_slots = [embedding("rows"), product("fc", ["rows"])]
    first = train(frame, own_net(*of_slots))
    second = train(frame.iloc[:, ::-1], own_net(product("other", ["data"]), top=["other"]))
    model = warm_start(
        [first.out, second.out], frame, own_net(*of_slots, product("other", ["data"]), top=["fc", "other"])
    )
    assert_same_scores(model, first, layer="fc")
    assert_same_scores(model, second, layer="other")


def test_saves_that_need_one_layer_in_two_orders_are_refused():
    first = train(job=own_net(product("fc", ["data"])))
    second = train(FRAME.iloc[:, ::-1], own_net(product("other", ["data"]), top=["other"]))
    both = own_net(product("fc", ["data"]), product("other", ["data"]), top=["fc", "other"])
    with pytest.raises(rayps.InputError, match="reads 'visits', 'place', 'price', in that order"):
        warm_start([first.out, second.out], FRAME, both)


@pytest.mark.parametrize("model", ["lr", "deepfm", "dcn"])
def test_multislot_lines_may_have_their_slots_in_another_order(model):
    saved, later = multislot(SLOTS), multislot(OTHER_ORDER)
    first = train(**saved, model=model)
    second = train(**later, model=model, lr=0, set={"checkpoint_path": first.out})
    assert_same_scores(second.model, first, later["data"], saved["data"])
    assert_same_scores(warm_start(second, **saved, model=model), first, saved["data"], saved["data"])


def test_a_resumed_run_follows_a_data_desc_in_another_order():
    saved, later = multislot(SLOTS), multislot(OTHER_ORDER)
    first = train(**saved, out="run")
    first.model.predict(saved["data"])  # reads it before it is replaced
    for passes in 1, 2:
        resumed = train(**later, out="run", resume=True, lr=0, passes=passes)
        assert_same_scores(resumed.model, first, later["data"], saved["data"])


@pytest.mark.parametrize("lists_columns", [False, True])
def test_a_resumed_run_keeps_its_scores_on_new_data_in_another_order(lists_columns):
    job = Path(train(REVERSED).out, "resolved.conf").read_text() if lists_columns else ""
    first = train(out="run")
    first.model.predict(FRAME)  # reads it before it is replaced
    resumed = train(REVERSED, job, out="run", resume=True, lr=0)
    assert_same_scores(resumed.model, first)


def test_multislot_lines_without_names_are_matched_by_position():
    saved = multislot(SLOTS)
    first = train(saved["data"], model="dnn")
    assert_same_scores(warm_start(first, **saved, model="dnn"), first, saved["data"], saved["data"])
    with pytest.raises(rayps.InputError, match="'slot1'"):
        warm_start(first, multislot(["click", "age", "size", "user", "item"])["data"], model="dnn")


def test_a_data_desc_may_reorder_the_made_up_names():
    saved, later = multislot(SLOTS), multislot(OTHER_ORDER)
    text = Path(later["data_desc"]).read_text()
    for number, name in enumerate(SLOTS):
        text = text.replace(f'"{name}"', f'"slot{number}"')
    first = train(saved["data"])
    model = warm_start(first, later["data"], data_desc=file(text), label="slot0")
    assert_same_scores(model, first, later["data"], saved["data"])


def test_the_slot_format_is_matched_by_name_and_is_not_taken_for_a_table():
    def lines(order):
        return file("".join(" ".join(f"{name}:{SLOTS[name][row]}" for name in order) + "\n" for row in range(ROWS)))

    data = lines(SLOTS)
    first = train(data, model="lr")
    assert_same_scores(warm_start(first, lines(OTHER_ORDER), model="lr"), first, data, data)
    with pytest.raises(rayps.InputError, match="other keys of 'item', 'user'"):
        warm_start(first, pd.DataFrame(SLOTS), model="lr")


@pytest.mark.parametrize(
    ("model", "later", "settings", "message"),
    [
        ("dnn", FRAME.rename(columns={"shop": "store"}), {}, "also has 'shop'; it does not have 'store'.*saved names"),
        ("lr", FRAME.rename(columns={"price": "cost"}), {}, "also has 'price'; it does not have 'cost'"),
        ("dcn", FRAME.assign(extra="x"), {}, "does not have 'extra'.*--ignore"),
        ("deepfm", FRAME.drop(columns="user"), {}, "also has 'user'"),
        (
            "dnn",
            FRAME.assign(user=FRAME.price),
            {"dense": "user", "category": "price"},
            "'user' as categories.*--dense",
        ),
        ("deepfm", FRAME, {"set": {"input.bucket_numbers": False}}, "buckets of 'price'.*bucket_numbers=true"),
        ("dnn", FRAME.assign(place=FRAME.price, price=FRAME.place), {}, "'price', 'place' with another width"),
    ],
)
def test_other_columns_are_refused_by_name(model, later, settings, message):
    first = train(model=model)
    with pytest.raises(rayps.InputError, match=message):
        warm_start(first, later, model=model, **settings)


def test_a_linear_model_may_gain_a_category(capfd):
    first = train(model="lr")
    later = REVERSED.assign(extra="x")
    assert_same_scores(warm_start(first, later, model="lr"), first, FRAME.assign(extra="x"))
    assert "it does not have 'extra'" in capfd.readouterr().err


def test_a_new_param_may_read_new_columns():
    first = train(job=own_net(embedding("rows"), product("fc", ["rows"])))
    job = own_net(embedding("rows"), product("wider", ["rows"]), top=["wider"])
    later = FRAME.assign(extra="x")
    vectors = warm_start(first, later, job).predict(later, layer="rows")
    np.testing.assert_array_equal(vectors[:, :6], first.model.predict(FRAME, layer="rows"))
