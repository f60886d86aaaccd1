import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from rayps.protos.errors import InputError
from rayps.tables.saved import export_tables, open_served

KEYS = np.arange(5, dtype=np.uint64)


@pytest.fixture
def export(tmp_path):
    def make(ours, name, **options):
        export_tables(ours.save(tmp_path / "saved"), str(tmp_path / name), **options)
        return str(tmp_path / name)

    return make


def test_an_export_is_the_values_alone_and_opens_without_ray(tables, export):
    ours = tables(3).create(dim=2, rule="adagrad").create_dense(shapes=[(2, 2)])
    ours.push([1, 2], [[1, -1], [-1, 1]])
    folder = export(ours, "out")
    rows = sorted(pq.read_table(f"{folder}/sparse-0.parquet").to_pylist(), key=str)
    assert rows == [{"key": 1, "value": [-1, 1]}, {"key": 2, "value": [1, -1]}]
    script = (
        "import sys, numpy; from rayps.tables.saved import open_served; served = open_served(sys.argv[1]);"
        "print(served.pull('t', numpy.uint64([2, 3])).tolist(), served.dense('w')['p0'].shape, 'ray' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, folder], text=True)
    assert printed == "[[1.0, -1.0], [0.0, 0.0]] (2, 2) False\n"


def test_training_can_start_from_an_export(tables, export):
    ours = tables(2).create(dim=1, rule="adagrad")
    ours.push([1], 100)
    loaded = tables().load(export(ours, "out"))
    loaded.push([1], 1)
    assert loaded.pull([1]) == -2  # the sum of squares began again


@pytest.mark.parametrize(
    ("options", "kept"), [({}, [0, 1, 2]), ({"prune": 0}, [1, 2]), ({"prune": 0.1}, [2]), ({"min_score": 0.5}, [0, 2])]
)
def test_pruning(tables, export, options, kept):
    ours = tables(2).create(dim=4, rule="sum", counters=True)
    ours.push([0, 1, 2], [[9, 0, 0, 0], [1, 0, 0.05, 0], [1, 1, 0, -0.2]])
    assert np.flatnonzero(open_served(export(ours, "out", **options)).pull("t", KEYS).any(axis=1)).tolist() == kept


def test_a_delta_carries_changes_and_deletions(tables, export):
    ours = tables(2).create(dim=1, rule="sum").create_dense(shapes=[(1,)])
    ours.push([1, 2, 3], 1)
    first = export(ours, "first")
    served = open_served(first)
    ours.remove([1])
    ours.push([3, 4], 1)
    ours.dense.push_pull(grads={"w": np.ones(1, np.float32)}).results()
    second = export(ours, "second", base=first)
    assert sorted(pq.read_table(f"{second}/sparse-0.parquet")["key"].to_pylist()) == [3, 4]
    afresh = open_served(second)
    shutil.rmtree(first)
    served.update(second)
    for reader in served, afresh:
        assert reader.pull("t", KEYS).ravel().tolist() == [0, 0, 1, 2, 1]
        assert reader.size("t") == 3 and reader.dense("w")["p0"] == -1


def test_a_reader_that_skipped_a_delta_catches_up(tables, export):
    ours, last = tables().create(dim=1, rule="sum"), None
    for key in range(3):
        ours.push([key], 1)
        last = export(ours, str(key), base=last)
        if key == 0:
            served = open_served(last)
    served.update(last)
    assert served.pull("t", KEYS).ravel().tolist() == [1, 1, 1, 0, 0]


def test_what_an_export_refuses(tables, export, tmp_path):
    ours = tables().create()
    for options, why in [
        ({"prune": -1}, "prune"),
        ({"min_score": 1}, "shows and clicks"),
        ({"base": str(tmp_path / "saved")}, "is a checkpoint"),
    ]:
        with pytest.raises(InputError, match=why):
            export(ours, "out", **options)
    with pytest.raises(InputError, match="already holds"):
        export(ours, "saved")
