"""What type checkers, editors and `help` see of the public API."""

import importlib.util
import inspect
import os
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rayps
from rayps.jobs.options import GROUPS, OPTIONS

RIGHT = """
from pathlib import Path
import rayps

usual: rayps.TrainOptions = {"model": "fm", "local": True}
result = rayps.train(train="a.csv", label="y", hidden=[8], lr=1, out=Path("run"), seed=None, set={"window": 8})
rate: float = result.samples_per_s + result.test["auc"] + result.model.predict("b.csv")[0]
rayps.train("job.conf", **usual)
with rayps.Cluster(local=True) as cluster:
    items: rayps.SparseTable = cluster.sparse_table("items", dim=2)
    weights: rayps.DenseTable = cluster.dense_table("w", [0.0])
    geo: rayps.GeoTable = cluster.geo_table("geo", 2, trainers=1)
"""
MISTAKES = {
    'rayps.train(lable="y")': "call-arg",
    "rayps.train(passes=[3])": "arg-type",
    'rayps.train(mode="asynchronous")': "arg-type",
    "rayps.train().samples_per_second": "attr-defined",
    "rayps.trian()": "attr-defined",
}


@pytest.mark.skipif(not importlib.util.find_spec("mypy"), reason="needs mypy, which the lint extra installs")
def test_mypy_flags_a_users_mistakes_and_nothing_else(tmp_path):
    site = tmp_path / "site"  # mypy takes what it finds on PYTHONPATH as installed, and so asks for py.typed
    site.mkdir()
    (site / "rayps").symlink_to(Path(rayps.__file__).parent)
    (tmp_path / "right.py").write_text(RIGHT)
    (tmp_path / "wrong.py").write_text("\n".join(["import rayps", *MISTAKES]))
    # PyTorch's and Ray's types would take long to read.
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-torch.*,ray.*,numba.*,pandas.*]\nfollow_imports = skip\n")
    command = [sys.executable, "-m", "mypy", "right.py", "wrong.py"]
    done = subprocess.run(
        command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)}, capture_output=True, text=True
    )
    errors = re.findall(r"^(\S+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    assert errors == [(f"wrong.py:{line}", code) for line, code in enumerate(MISTAKES.values(), 2)], done


ONLY_IN_PYTHON = ["loss", "callbacks"]


def test_every_option_is_a_flag_and_a_keyword_that_help_shows():
    assert [keyword for group in GROUPS.values() for keyword in group] == [*OPTIONS][: -len(ONLY_IN_PYTHON)]
    assert [*OPTIONS][-len(ONLY_IN_PYTHON) :] == ONLY_IN_PYTHON
    assert [*inspect.signature(rayps.train).parameters] == ["job", *OPTIONS]
    assert "label: the column to predict" in pydoc.render_doc(rayps.train)


def test_a_misspelt_keyword_is_refused_with_the_right_one():
    with pytest.raises(rayps.InputError, match="no setting 'lable'; did you mean label"):
        rayps.train(lable="y")


@pytest.mark.parametrize(
    ("options", "absent"),
    [({"mode": "owlqn", "passes": "2"}, "validation"), ({"set": {"async_lagged_grad_discard_ratio": 2}}, "objective")],
)
def test_a_result_declares_its_figures_and_lacks_those_of_other_modes(clicks, tmp_path, options, absent):
    result = rayps.train(**clicks, model="lr", local=True, out=tmp_path, **options)
    assert result.as_dict().keys() <= inspect.get_annotations(rayps.Result).keys()
    assert not hasattr(result, absent)


def test_the_tables_classes_are_public():
    with rayps.Cluster(local=True) as cluster:
        assert type(cluster.sparse_table("items", 2)) is rayps.SparseTable
        assert type(cluster.geo_table("geo", 2, trainers=1)) is rayps.GeoTable
        assert type(cluster.dense_table("w", [0.0])) is rayps.DenseTable
