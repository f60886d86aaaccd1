"""A user's own PyTorch module as a whole job, against the same module trained by PyTorch alone."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from torch import nn

import rayps
from rayps.jobs.cli import main

DIM = 4


class Net(nn.Module):
    def __init__(self, outputs=1, dropout=0.0):
        super().__init__()
        self.layers = nn.Sequential(
            nn.LazyLinear(8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(dropout), nn.Linear(8, outputs)
        )
        self.scale = nn.Parameter(torch.tensor(1.0))
        self.frozen = nn.Parameter(torch.full((2,), 3.0), requires_grad=False)
        self.register_buffer("causal", torch.full((2, 2), -torch.inf).triu(1))

    def forward(self, batch):
        recent = (batch["history"] * batch.mask("history")[..., None]).sum(1)
        return self.scale * self.layers(torch.cat([batch["item_id"], recent, batch["price"]], 1))


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    count = 3001
    item = rng.integers(12, size=count)
    price = rng.normal(size=count)
    history = [rng.integers(12, size=rng.integers(6)).tolist() for _ in range(count)]
    click = rng.random(count) < 1 / (1 + np.exp(-(2 * rng.normal(size=12)[item] - price)))
    return pd.DataFrame({"click": 1 * click, "item_id": item, "price": price, "history": history})


@pytest.fixture
def train(rows, tmp_path_factory):
    features = {"sequence": "history", "sequence_length": 3, "share": "item_id,history", "dim": DIM}
    usual = {"train": rows, "model": Net, "local": True, "passes": 3, **features}
    return lambda **options: rayps.train(**usual | {"out": tmp_path_factory.mktemp("run")} | options)


def saved_state(result):
    tables = result.model._version.tables
    return {name: torch.tensor(values) for name, values in tables.dense("dense").items()}


class Twin(dict):
    """The batch of some rows, made by hand from a table of vectors."""

    def __init__(self, rows, vectors, prices):
        recent = [items[-3:] for items in rows.history]
        self.present = torch.tensor([[place < len(items) for place in range(3)] for items in recent])
        padded = torch.tensor([[*items, 0, 0, 0][:3] for items in recent])
        history = vectors[padded] * self.present[..., None]
        super().__init__(item_id=vectors[rows.item_id.tolist()], history=history, price=torch.tensor(prices))

    def mask(self, _):
        return self.present


def focal(logits, labels, batch):
    losses = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    return (1 - torch.exp(-losses)) ** 2 * losses


@pytest.mark.parametrize(
    "way",
    [{}, {"loss": focal}, {"loss": lambda *given: focal(*given).mean()}, {"mode": "sync"}, {"torch_device": "cpu"}],
    ids=["plain", "a loss for each row", "a mean loss", "sync", "copied to a device"],
)
def test_it_learns_what_pytorch_alone_does(way, rows, train):
    rows = rows[:200]
    way = dict(way)
    fields = {"input.shuffle": False, "torch_device": way.pop("torch_device", "")}
    how = {"train": rows, "optimizer": "sgd", "batch": 50, "set": fields, **way}
    start, end = train(lr=0, passes=1, **how), train(lr=0.1, passes=2, **how)
    prices = start.model.predict(rows, layer="data")
    vectors = torch.tensor(start.model.vectors("item_id", np.arange(12)), requires_grad=True)
    twin = Net().eval()
    twin(Twin(rows, vectors, prices))
    with torch.no_grad():
        for name, parameter in twin.named_parameters():
            parameter.copy_(saved_state(start)[name].view(parameter.shape))
    optimizer = torch.optim.SGD([vectors, *twin.train().parameters()], 0.1)
    for first in [*range(0, 200, 50)] * 2:
        part = slice(first, first + 50)
        given = twin(Twin(rows[part], vectors, prices[part]))[:, 0], torch.tensor(rows.click[part].to_numpy("float32"))
        optimizer.zero_grad()
        (
            focal(*given, None).mean() if "loss" in way else nn.functional.binary_cross_entropy_with_logits(*given)
        ).backward()
        optimizer.step()
    saved = saved_state(end)
    assert saved.keys() == twin.state_dict().keys() - {"causal"}
    for name, values in saved.items():
        np.testing.assert_allclose(values.ravel(), twin.state_dict()[name].ravel(), atol=2e-4, err_msg=name)
    expected = twin.eval()(Twin(rows, vectors, prices))[:, 0].sigmoid().detach()
    np.testing.assert_allclose(end.model.predict(rows), expected, atol=2e-4)


@pytest.mark.parametrize(
    "way",
    [
        {"mode": "sync", "trainers": 2},
        {"mode": "geo", "trainers": 2},
        {"set": {"dense_on_shard": True}},
        {"passes": None},
        {"batch": 100, "optimizer": "ftrl", "l1": 0.001},  # the last batch has one row
    ],
    ids=str,
)
@pytest.mark.sampled(every=2)
def test_buffers_hold_the_statistics_whatever_the_rule(way, rows, train):
    class Watching(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(1, momentum=0.05, affine=False)

        def forward(self, batch):
            return batch["item_id"].sum(1) - self.norm(3 * batch["price"] + 50)[:, 0]

    result = train(**{"model": Watching, "test": rows, "passes": 15} | way)
    state = saved_state(result)
    assert state["norm.running_mean"].item() == pytest.approx(50, abs=0.5)
    assert state["norm.running_var"].item() == pytest.approx(9, abs=1)
    assert result.test["auc"] > 0.8


def test_a_run_repeats_resumes_and_leaves_the_users_objects_alone(rows, train):
    own = Net(dropout=0.3)
    random = torch.get_rng_state()
    whole = train(model=lambda: Net(dropout=0.3))
    first = train(model=lambda: Net(dropout=0.3), passes=1)
    with pytest.raises(rayps.InputError, match="a save holds no code"):
        train(model=None, out=first.out, resume=True)
    resumed = train(model=lambda: Net(dropout=0.3), out=first.out, resume=True)
    np.testing.assert_array_equal(resumed.model.predict(rows), whole.model.predict(rows))
    assert torch.equal(torch.get_rng_state(), random)
    assert saved_state(train(model=own))["scale"] != own.scale == 1


def test_a_save_holds_weights_and_no_code(rows, train, tmp_path, capsys):
    result = train()
    scores = result.model.predict(rows)
    assert main(["export", result.out, "--out", str(tmp_path / "export")]) == 0
    for model in (rayps.load(tmp_path / "export", model=Net), pickle.loads(pickle.dumps(result.model))):
        np.testing.assert_array_equal(model.predict(rows), scores)
    files = [path for path in Path(result.out, "model").rglob("*") if path.is_file() and path.suffix != ".json"]
    assert files and all(pq.read_schema(path) for path in files)
    with pytest.raises(rayps.InputError, match=r"rayps.load\(folder, model=Net\)"):
        rayps.load(result.out)
    with pytest.raises(rayps.InputError, match=r"'scale' is absent in this Slope, but \[1\] in the Net"):
        rayps.load(result.out, model=Slope)
    assert main(["predict", result.out, "rows.csv"]) == 2
    assert "a save holds no code" in capsys.readouterr().err


class Slope(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, batch):
        return super().forward(batch["price"])


def test_several_labels_and_a_regression(rows, train):
    rows = rows.assign(watch=(500 + 30 * rows.price).where(rows.click == 1))
    result = train(
        train=rows, test=rows, model=lambda: Net(2), label="click,watch", task="watch=regression", lr=0.2, passes=8
    )
    assert result.test["labels"]["click"]["auc"] > 0.8
    assert result.test["labels"]["watch"]["rmse"] < 10


def test_a_warm_start_goes_on_with_new_columns(rows, train):
    first = train(model=Slope)
    later = train(model=Slope, train=rows.assign(city="x").iloc[:, ::-1], warm_start=first.out, lr=0)
    np.testing.assert_array_equal(later.model.predict(rows.assign(city="y")), first.model.predict(rows))


def test_a_module_may_change_its_batch_in_place_and_squeeze_its_logits(rows, train):
    def plain(batch):
        return (batch["item_id"] * batch["price"]).sum(1)

    def in_place(batch):
        return batch["item_id"].mul_(batch["price"]).sum(1, keepdim=True).squeeze()

    expected, found = (train(model=returning(forward)).model.predict(rows[:1]) for forward in (plain, in_place))
    assert found == expected != 0.5


def test_a_loss_cannot_be_added_to_a_scaled_regression(rows, train):
    first = train(model=Slope, regression=True, passes=1)
    with pytest.raises(rayps.InputError, match="standard deviations"):
        train(model=Slope, warm_start=first.out, loss=lambda logits, labels, batch: (logits - labels) ** 2)


def returning(function):
    return type("Odd", (nn.Module,), {"forward": lambda _, batch: function(batch)})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": dict}, rayps.InputError, "must return a torch.nn.Module"),
        ({"model": returning(lambda batch: batch["item_id"])}, rayps.InputError, r"\[rows\].*\[3, 4\]"),
        ({"model": returning(lambda batch: batch["itme"])}, KeyError, "it has item_id, history, price"),
        ({"model": returning(lambda batch: batch.mask("item_id"))}, KeyError, "not a sequence"),
        ({"model": returning(lambda batch: batch["price"])}, rayps.InputError, "has no gradient"),
        ({"loss": lambda *_: 0.5}, rayps.InputError, "loss must return a tensor"),
        ({"loss": nn.BCEWithLogitsLoss()}, rayps.InputError, "must take .logits, labels, batch"),
        ({"model": "deepfm", "loss": focal}, rayps.InputError, "loss is for your own module"),
        ({"mode": "owlqn"}, rayps.InputError, "your own module"),
    ],
)
def test_a_mistake_is_named(options, error, message, train):
    with pytest.raises(error, match=message):
        train(**options)


@pytest.mark.ray
def test_a_module_that_no_actor_can_import_trains_on_ray(ray_cluster, rows, train):
    class Inline(Net):
        pass

    result = train(model=Inline, loss=focal, local=None, trainers=2, test=rows, lr=0.2, passes=6)
    assert result.test["auc"] > 0.8
    assert result.model.evaluate(rows) == pytest.approx(result.test, 1e-4)
