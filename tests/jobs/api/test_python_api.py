import os
import shutil

import pandas as pd
import pytest

import rayps


@pytest.fixture
def train(clicks, tmp_path):
    usual = {"train": clicks["train"], "model": "lr", "passes": 1, "local": True, "out": tmp_path / "run"}
    return lambda **settings: rayps.train(**usual | settings)


def test_a_result_never_gives_another_runs_model(train, clicks, tmp_path):
    first = train()
    second = train(passes=2, resume=True)
    with pytest.raises(rayps.InputError, match="a later run has replaced"):
        _ = first.model
    scores = second.model.predict(clicks["test"])
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(rayps.InputError, match="no longer in"):
        _ = first.model
    assert (second.model.predict(clicks["test"]) == scores).all()


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda: rayps.train(pd.DataFrame({"click": [1]})), "as train="),
        (lambda: rayps.load(None), "a path or an address"),
        (lambda: rayps.Cluster(name="shop", local=True), "takes no name"),
        (lambda: rayps.Cluster(name=""), "some text"),
    ],
)
def test_a_mistake_is_answered_with_its_remedy(mistake, remedy):
    with pytest.raises(rayps.InputError, match=remedy):
        mistake()


def test_a_folder_that_ray_will_delete_draws_a_warning(train, tmp_path, monkeypatch, capsys):
    working_dir = tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_0"
    working_dir.mkdir(parents=True)
    monkeypatch.chdir(working_dir)
    train()
    assert "Warning" not in capsys.readouterr().err
    train(out=None)
    assert f"Warning: {os.getcwd()}/runs/" in capsys.readouterr().err
