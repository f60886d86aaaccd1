"""What crosses the wire. Under --local with transport rpc, the calls are counted as they would be on Ray."""

import pytest

import rayps


def net(tables):
    layers = [
        f'layer {{ name: "e{n}" type: kSparseEmbedding srclayers: "data" '
        f'sparse_embedding_conf {{ table: "t{n}" slots: "C{n + 1}" dim: 1 join_slots: true }} }}'
        for n in range(tables)
    ]
    sources = " ".join(f'srclayers: "e{n}"' for n in range(tables))
    return f"""neuralnet {{ layer {{ name: "data" type: kSlotInput }} {" ".join(layers)}
        layer {{ name: "logit" type: kSum {sources} }}
        layer {{ name: "loss" type: kLogisticLoss srclayers: "logit" srclayers: "data" }} }}"""


def train(clicks, out, *job, **settings):
    usual = {"local": True, "transport": "rpc", "shards": 2, "passes": 1, "batch": 50}
    return rayps.train(*job, **clicks, out=out, **(usual | settings))


@pytest.mark.parametrize("mode", ["downpour", "geo", "sync"])
def test_calls_do_not_grow_with_the_tables(mode, clicks, tmp_path):
    calls = []
    for tables in 1, 5:
        (job := tmp_path / f"{tables}.conf").write_text(f"window: 4 geo_steps: 4 {net(tables)}")
        calls.append(train(clicks, tmp_path / str(tables), job, mode=mode).calls)
    assert 0 < calls[0] == calls[1]


def test_dense_traffic_does_not_grow_with_a_nodes_trainers(clicks, tmp_path):
    rule = ["trainer.pull_dense_param.threshold=4", "train_steps=40"]
    one, four = (train(clicks, tmp_path / str(n), trainers=n, passes=9, batch=10, set=rule) for n in (1, 4))
    assert four.rows == 4 * one.rows
    assert 0 < four.dense_wire_bytes < 2.5 * one.dense_wire_bytes


def test_sixteen_bits_nearly_halve_the_rows_on_the_wire(clicks, tmp_path):
    full = train(clicks, tmp_path / "full", dim=31)
    half = train(clicks, tmp_path / "half", dim=31, set="sparse_table.0.wire_precision=BFLOAT16")
    sparse_bytes = [run.wire_bytes - run.dense_wire_bytes for run in (half, full)]
    assert sparse_bytes[0] / sparse_bytes[1] == pytest.approx((8 + 64) / (8 + 128), abs=0.02)
    assert half.test["auc"] == pytest.approx(full.test["auc"], abs=0.002)
