"""Whole OWL-QN jobs, against published optima, scikit-learn and arithmetic."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import ElasticNet, LogisticRegression

import rayps
from rayps.jobs.cli import main
from rayps.protos.errors import InputError
from rayps.tables.history import partition
from rayps.workers.coordinator.checkpoints import Checkpoints
from rayps.workers.owlqn import losses, spill_buffer
from rayps.workers.owlqn.line_search import LineSearch
from rayps.workers.runtime.local import LocalLauncher
from rayps.workers.schedules.owlqn import OwlqnSchedule
from rayps.workers.service import Coordinator

ROWS, COLUMNS, L1 = 1500, 40, 4.0


@pytest.fixture
def fit(tmp_path_factory):
    def run(train, job=None, **settings):
        usual = {"mode": None if job else "owlqn", "local": True, "out": tmp_path_factory.mktemp("run")}
        return rayps.train(job, train=train, **usual | settings)

    return run


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Sparse rows whose intercept is far from 0, and a file with a row for each column alone, after an empty one."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("owlqn")
    x = (rng.normal(0.5, 1, (ROWS, COLUMNS)) * (rng.random((ROWS, COLUMNS)) < 0.3)).round(3)
    truth = rng.normal(size=COLUMNS) * (rng.random(COLUMNS) < 0.4)
    y = (rng.random(ROWS) < expit(x @ truth - 1.5)).astype(int)
    units = write(folder / "units.libsvm", np.eye(COLUMNS + 1, COLUMNS, -1), np.zeros(COLUMNS + 1))
    return SimpleNamespace(x=x, y=y, truth=truth, path=write(folder / "train.libsvm", x, y), units=units)


@pytest.fixture(scope="module")
def optimum(data):
    return objective(data.x, data.y, *sklearn_fit(data.x, data.y, L1, 0), L1, 0)


def write(path, x, y):
    dump_svmlight_file(x, y, str(path), zero_based=False)
    return str(path)


def objective(x, y, weights, intercept, l1, l2):
    logits = x @ weights + intercept
    return (np.logaddexp(0, logits) - y * logits).sum() + l1 * abs(weights).sum() + l2 * weights @ weights


def sklearn_fit(x, y, l1, l2, intercept=True):
    strength = l1 + 2 * l2
    how = {"C": 1 / strength, "l1_ratio": l1 / strength} if strength else {"C": np.inf}
    if (
        l1 and LogisticRegression().get_params().get("penalty") == "l2"
    ):  # before scikit-learn 1.8, l1_ratio alone is ignored
        how["penalty"] = "elasticnet"
    solver = "saga" if l1 else "newton-cholesky"
    model = LogisticRegression(**how, solver=solver, fit_intercept=intercept, tol=1e-9, max_iter=9999, random_state=0)
    return model.fit(x, y).coef_[0], model.intercept_[0]


def saved_weights(folder, data):
    """The weights and the intercept, as predictions show them."""
    scores = np.asarray(rayps.load(folder).predict(data.units), np.float64)
    logits = np.log(scores / (1 - scores))
    return logits[1:] - logits[0], logits[0]


def after_calls(monkeypatch, owner, method, actions):
    """Run each action once the method has been called that many times."""
    real, calls = getattr(owner, method), []

    def watched(*arguments):
        calls.append(real(*arguments))
        actions.pop(len(calls), lambda: None)()
        return calls[-1]

    monkeypatch.setattr(owner, method, watched)


@pytest.mark.parametrize(
    ("name", "l1", "best", "nonzeros", "accuracy"),
    [
        ("a9a", 1, 10558.723371, range(90, 105), 0.8499),  # its minimiser is not unique
        ("a9a", 10, 10826.166706, range(51, 55), 0.8504),
        ("reuters", 1, 635.486128, [76], 0.9567),
        ("reuters", 0.25, 311.714030, [190], 0.9750),
    ],
)
@pytest.mark.slow
def test_reaches_liblinears_optimum_however_it_is_spread(fit, shared, name, l1, best, nonzeros, accuracy):
    train, test = (shared / "data" / name / f"{part}.libsvm.gz" for part in ("train", "test"))
    for trainers, shards in ((1, 1), (2, 3)):
        result = fit(train, test=test, model="lr", l1=l1, no_bias=True, trainers=trainers, shards=shards)
        assert result.converged and result.passes < 500
        assert result.objective == pytest.approx(best, rel=2e-6)
        assert result.nonzeros in nonzeros
        assert result.test["accuracy"] == pytest.approx(accuracy, abs=0.002)


@pytest.mark.parametrize(
    ("l1", "l2", "intercept"), [(L1, 0, False), (L1, 0, True), (0, 20, True), (3, 5, True), (0, 0, True)]
)
def test_saved_model_is_scikit_learns(fit, data, l1, l2, intercept):
    result = fit(data.path, l1=l1, l2=l2, no_bias=not intercept, trainers=2, shards=2)
    theirs, (weights, bias) = sklearn_fit(data.x, data.y, l1, l2, intercept), saved_weights(result.out, data)
    assert result.objective == pytest.approx(objective(data.x, data.y, *theirs, l1, l2), rel=1e-6)
    assert result.objective == pytest.approx(objective(data.x, data.y, weights, bias, l1, l2), rel=1e-6)
    np.testing.assert_allclose([*weights, bias], [*theirs[0], theirs[1]], atol=2e-3)
    np.testing.assert_array_equal(weights == 0, theirs[0] == 0)
    assert result.nonzeros == np.count_nonzero(theirs[0])
    assert result.rows == ROWS * result.passes


@pytest.mark.parametrize(("trainers", "shards", "transport"), [(1, 3, "auto"), (2, 1, "rpc"), (5, 16, "auto")])
def test_trainers_and_shards_change_nothing_even_with_no_share(fit, data, trainers, shards, transport):
    alone = fit(data.path, l1=L1)
    spread = fit(data.path, l1=L1, trainers=trainers, shards=shards, transport=transport)
    assert spread.objective == pytest.approx(alone.objective, rel=1e-9)
    assert (spread.nonzeros, spread.keys) == (alone.nonzeros, COLUMNS)


def test_rows_past_the_memory_bound_and_vectors_of_many_runs_change_nothing(fit, data, monkeypatch):
    usual, files = fit(data.path, l1=L1), []
    mapped = spill_buffer._mapped_bytes
    monkeypatch.setattr(spill_buffer, "_mapped_bytes", lambda size: files.append(size) or mapped(size))
    monkeypatch.setattr(spill_buffer, "MEMORY_BYTES", 60_000)
    monkeypatch.setattr(spill_buffer, "_FILE_BYTES", 30_000)
    monkeypatch.setattr(partition, "_CHUNK", 7)
    assert fit(data.path, l1=L1).objective == pytest.approx(usual.objective, rel=1e-9)
    assert len(files) > 3


def test_columns_of_very_different_sizes(fit, data, tmp_path):
    """With no penalty, rescaling a column leaves the least loss as it was."""
    path = write(tmp_path / "wide.libsvm", data.x * np.logspace(-6, 6, COLUMNS), data.y)
    result = fit(path)
    assert result.objective == pytest.approx(objective(data.x, data.y, *sklearn_fit(data.x, data.y, 0, 0), 0, 0), 1e-6)
    assert result.passes < 100


def test_columns_far_from_zero(fit, data, tmp_path):
    """With an intercept, moving a column leaves the optimum as it was."""
    x = data.x[:, :10].astype(np.float32) + np.float32(300)
    result, centred = fit(write(tmp_path / "far.libsvm", x, data.y), l2=1), x.astype(np.float64) - 300
    best = objective(centred, data.y, *sklearn_fit(centred, data.y, 0, 1), 0, 1)
    assert result.objective == pytest.approx(best, rel=1e-4)


@pytest.mark.parametrize(("change", "linear"), [({}, True), ({"pooling": "MEAN"}, False), ({"slots": ["a"]}, False)])
def test_the_linear_kernel_stands_in_only_for_a_net_that_it_equals(fit, monkeypatch, change, linear):
    rng = np.random.default_rng(0)
    columns = {"a": rng.choice(list("xyz"), 200), "b": rng.choice(list("xy"), 200), "c": rng.normal(size=200)}
    frame = pd.DataFrame(columns).assign(label=rng.integers(2, size=200), times=rng.random(200))
    changes = {f"neuralnet.layer[1].sparse_embedding_conf.{name}": value for name, value in change.items()}
    settings, verdicts, real = {"label": "label", "weight": "times", "l2": 1, "set": changes}, [], losses._is_linear
    monkeypatch.setattr(losses, "_is_linear", lambda *arguments: verdicts.append(real(*arguments)) or verdicts[-1])
    usual = fit(frame, **settings)
    monkeypatch.setattr(losses, "_is_linear", lambda *_: False)
    assert fit(frame, **settings).objective == pytest.approx(usual.objective, rel=1e-6)
    assert verdicts == [linear]


def test_regression_is_the_elastic_net(fit, data, tmp_path):
    y, l1, l2 = (data.x @ data.truth + 3 + np.random.default_rng(1).normal(size=ROWS)).round(3), 50, 10
    result = fit(write(tmp_path / "y.libsvm", data.x, y), regression=True, l1=l1, l2=l2)
    theirs = ElasticNet((l1 + 2 * l2) / ROWS, l1_ratio=l1 / (l1 + 2 * l2), tol=1e-10).fit(data.x, y)
    penalty = l1 * abs(theirs.coef_).sum() + l2 * theirs.coef_ @ theirs.coef_
    assert result.objective == pytest.approx(((theirs.predict(data.x) - y) ** 2).sum() / 2 + penalty, rel=1e-6)
    assert result.nonzeros == np.count_nonzero(theirs.coef_)


def test_a_table_of_numbers_with_row_weights_equals_repeated_rows(fit):
    rng = np.random.default_rng(0)
    x, times = rng.uniform(size=(300, 3)), np.arange(300) % 4
    y = (rng.random(300) < expit(x @ [3, -2, 0])).astype(int)
    result = fit(pd.DataFrame(x, columns=list("abc")).assign(label=y, times=times), label="label", weight="times")
    x, y = x.repeat(times, axis=0), y.repeat(times)
    assert result.objective == pytest.approx(objective(x, y, *sklearn_fit(x, y, 0, 0), 0, 0), rel=1e-6)
    assert (result.keys, result.nonzeros) == (0, 3)


@pytest.mark.parametrize("model", ["fm", "deepfm"])
def test_other_presets_learn_what_no_linear_model_can(fit, model):
    a, b = np.random.default_rng(0).integers(2, size=(2, 600))
    frame = pd.DataFrame({"a": np.array(["x", "y"])[a], "b": np.array(["x", "y"])[b], "label": a ^ b})
    result = fit(frame, test=frame, label="label", model=model, l2=0.01, passes=100, shards=2)
    assert result.test["accuracy"] == 1 and result.objective < 10


def test_a_start_at_the_optimum_ends_at_once(fit, data):
    result = fit(data.path, l1=1e6, no_bias=True)
    assert (result.converged, result.passes, result.nonzeros) == (True, 1, 0)
    assert result.objective == pytest.approx(ROWS * np.log(2))


def test_separable_rows_with_no_penalty_come_to_an_end(fit, tmp_path):
    result = fit(write(tmp_path / "apart.libsvm", np.eye(2).repeat(5, axis=0), np.arange(10) // 5))
    assert result.converged and result.objective < 1e-6


def test_every_cap_on_passes_saves_the_accepted_point(fit, data):
    found = []
    for passes in range(1, 5):
        result = fit(data.path, l1=L1, l2=1, passes=passes)
        assert (result.passes, result.rows, result.converged) == (passes, passes * ROWS, False)
        saved = objective(data.x, data.y, *saved_weights(result.out, data), L1, 1)
        assert result.objective == pytest.approx(saved, rel=1e-5)
        found.append(result.objective)
    assert found == sorted(found, reverse=True) and found[-1] < 0.8 * found[0]


def test_a_stopped_run_resumes_on_other_shards(compiled, data, optimum, tmp_path, monkeypatch):
    settings = {"mode": "owlqn", "train": data.path, "l1": L1, "local": True, "out": tmp_path}
    first = Coordinator(LocalLauncher)
    after_calls(monkeypatch, LineSearch, "accept_or_backtrack", {5: first.stop})
    stopped = first.run(*compiled(**settings))
    assert stopped["passes"] == 5 and stopped["objective"] > optimum * 1.001
    saved = objective(data.x, data.y, *saved_weights(stopped["stopped_at"], data), L1, 0)
    assert saved == pytest.approx(stopped["objective"], rel=1e-5)
    resumed = Coordinator(LocalLauncher).run(*compiled(resume=True, shards=3, trainers=2, **settings))
    assert resumed["objective"] == pytest.approx(optimum, rel=1e-6)
    assert resumed["rows"] == ROWS * resumed["passes"]


def test_resuming_goes_on_rests_or_solves_the_new_problem(fit, data, optimum, tmp_path):
    run = {"out": tmp_path / "run", "resume": True}
    fit(data.path, l1=L1, passes=4, **run)
    done = fit(data.path, passes=500, **run)
    assert done.objective == pytest.approx(optimum, rel=1e-6)
    again = fit(data.path, **run)
    assert (again.objective, again.passes, again.nonzeros) == (done.objective, done.passes, done.nonzeros)
    assert fit(data.path, l1=1, **run).objective == pytest.approx(fit(data.path, l1=1).objective, rel=1e-6)


def test_pauses_change_nothing_and_tests_and_checkpoints_see_the_step(fit, data, tmp_path):
    every = {"checkpoint_freq": 2, "test_freq": 3, "full_checkpoint_every": 10, "train_steps": 7}
    paused = fit(data.path, test=data.path, l1=L1, set=every)
    straight = fit(data.path, test=data.path, l1=L1, set={"train_steps": 7})
    assert (paused.steps, paused.objective, paused.test) == (7, straight.objective, straight.test)
    sixth = fit(data.path, l1=L1, set={"train_steps": 6})
    saved = saved_weights(Checkpoints(paused.out).whole()[-1], data)
    np.testing.assert_array_equal(saved[0], saved_weights(sixth.out, data)[0])


def test_a_job_file_bad_rows_and_an_empty_file(data, optimum, tmp_path, capsys):
    (tmp_path / "job.conf").write_text('algorithm: "owlqn"')
    (tmp_path / "bad.libsvm").write_text("1 3:x\n1 4:y\n")
    (tmp_path / "empty.libsvm").write_text("")
    files = [data.path, tmp_path / "bad.libsvm", tmp_path / "empty.libsvm"]
    flags = ["--l1", L1, "--skip-bad-rows", "--trainers", 2, "--local", "--json", "--out", tmp_path / "run"]
    assert not main(list(map(str, ["train", tmp_path / "job.conf", "--train", *files, *flags])))
    figures = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert figures["objective"] == pytest.approx(optimum, rel=1e-6)
    assert (figures["skipped_rows"], figures["rows"]) == (2, ROWS * figures["passes"])


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"optimizer": "adam"}, "optimizer adam"),
        ({"memory": "1GB"}, "eviction"),
        ({"set": {"updater.weight_decay": 0.1}}, "updater.weight_decay"),
        ({"set": {"input.holdout": 0.1}}, "holdout"),
    ],
)
def test_what_it_cannot_honour_is_refused_by_name(fit, data, settings, named):
    with pytest.raises(InputError, match=f"owlqn.*{named}"):
        fit(data.path, **settings)


@pytest.mark.slow
def test_on_ray_dead_actors_change_nothing(ray_cluster, fit, compiled, data, tmp_path, monkeypatch, request):
    from rayps.actors.launcher import RayLauncher
    from rayps.actors.placement.placer import Placer
    from rayps.actors.runtime.connection import own_node

    unharmed, placer = fit(data.path, l1=L1), Placer(60)
    request.addfinalizer(placer.release)
    launcher = RayLauncher(own_node(), lambda needs, _: placer.place(lambda _: needs, print).trainers)

    def kill(*names):
        for name in names:
            ray_cluster.kill(launcher.actors[name], no_restart="trainer" in name)

    deaths = {4: lambda: kill("trainer 1", "sparse shard 0", "dense shard 0")}
    after_calls(monkeypatch, LineSearch, "accept_or_backtrack", deaths)
    deals = []
    after_calls(monkeypatch, OwlqnSchedule, "_deal", {2: lambda: deals.append("again")})
    settings = {"train": data.path, "l1": L1, "trainers": 2, "transport": "rpc"}
    figures = Coordinator(lambda: launcher).run(*compiled(mode="owlqn", out=tmp_path, **settings))
    assert not deaths and deals
    assert figures["objective"] == pytest.approx(unharmed.objective, rel=1e-9)
    assert (figures["passes"], figures["rollbacks"]) == (unharmed.passes, 0)
    assert figures["rows"] == unharmed.rows
