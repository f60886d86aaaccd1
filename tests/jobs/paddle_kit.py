"""A small MultiSlot log, a net over it, and a way to train on both."""

import itertools

import numpy as np

import rayps
from rayps.jobs.cli import main
from rayps.jobs.saves import saved_in
from rayps.tables.saved import open_served

ROWS = 192
_rng = np.random.default_rng(0)
USERS, ITEMS = _rng.integers(1, 7, ROWS), _rng.integers(101, 105, (ROWS, 2))
CLICKS = (_rng.random(ROWS) < np.where(USERS % 2, 0.85, 0.15)).astype(int)
BUYS = (ITEMS[:, 0] == 101).astype(int)
LINES = "".join(
    f"1 {click} 1 {buy} 1 {user} 2 {one} {other} 1 {user / 7:.2f}\n"
    for click, buy, user, (one, other) in zip(CLICKS, BUYS, USERS, ITEMS, strict=True)
)
DATA_DESC = """
name: "MultiSlotDataFeed" batch_size: 16
multi_slot_desc {
  slots { name: "click" type: "uint64" }
  slots { name: "buy" type: "uint64" }
  slots { name: "user" type: "uint64" is_used: true }
  slots { name: "item" type: "uint64" is_used: true }
  slots { name: "age" type: "float" is_dense: true is_used: true }
}"""
NET = """
neuralnet {
  layer { name: "data" type: kSlotInput }
  layer { name: "users" type: kSparseEmbedding srclayers: "data" sparse_embedding_conf { dim: 3 } }
  layer { name: "items" type: kSparseEmbedding srclayers: "data" sparse_embedding_conf { dim: 2 } }
  layer {
    name: "fc" type: kInnerProduct srclayers: ["users", "items", "data"] innerproduct_conf { num_output: 4 }
    param { name: "w" init { type: kGaussian std: 0.5 } } param { name: "b" init { type: kConstant value: 0.25 } }
  }
  layer { name: "squash" type: kSigmoid srclayers: "fc" }
  layer { name: "logit" type: kSum srclayers: "squash" param { name: "bias" init { type: kConstant value: -2 } } }
  layer { name: "loss" type: kLogisticLoss srclayers: ["logit", "data"] }
}"""
TABLES = """
sparse_table { table_id: 0 sparse_key_name: "user" sparse_value_name: "users" sparse_grad_name: "users@GRAD" }
sparse_table { table_id: 1 sparse_key_name: "item" sparse_value_name: "items" sparse_grad_name: "items@GRAD" }
dense_table { table_id: 2 dense_value_name: ["w", "b"] dense_grad_name: ["w@GRAD", "b@GRAD"] }
dense_table { table_id: 3 dense_value_name: "bias" }
"""


def program(pull_sparse=(0, 1), push_sparse=(0, 1), pull_dense=(2, 3), push_dense=(2, 3)):
    lists = " ".join(f"{name}_table_id: {list(ids)}" for name, ids in locals().items())
    return f'program_config {{ program_id: "1" {lists} }}'


class Bench:
    """Jobs in one folder. Each run's `tables` are its saved values."""

    def __init__(self, folder):
        self.folder, self._numbers = folder, itertools.count()
        self.data = self.file(LINES)

    def file(self, text):
        path = self.folder / f"file-{next(self._numbers)}"
        path.write_text(text)
        return str(path)

    def job(self, downpour="", trainer="", rest=NET):
        return self.file(f"trainer {{ data_desc {{ {DATA_DESC} }} downpour_param {{ {downpour} }} {trainer} }} {rest}")

    def train(self, job=None, **settings):
        out = str(self.folder / f"run-{next(self._numbers)}")
        result = rayps.train(job, **{"train": self.data, "local": True, "passes": 1, "out": out, **settings})
        result.tables = open_served(saved_in(result.out))
        return result


def rows(result, table, keys):
    return result.tables.pull(table, np.array(keys, np.uint64))


def command(capsys, *arguments, status=0):
    """Its standard output and standard error."""
    capsys.readouterr()
    found, streams = main(list(map(str, arguments))), capsys.readouterr()
    assert found == status, streams.err
    return streams
