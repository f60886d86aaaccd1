"""A run that an earlier release stored must open, score the same and resume. Add a folder for each format version."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import rayps

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("version", ["version-1"])
def test_a_stored_run_opens_whole(version, tmp_path):
    run, rows = shutil.copytree(STORED / version, tmp_path / "run"), STORED / "rows.csv"
    np.testing.assert_allclose(rayps.load(run).predict(rows), np.loadtxt(run / "scores.txt"), atol=1e-6)
    shutil.rmtree(run / "model")  # which leaves a full checkpoint and an incremental one, both in mid-pass
    resumed = rayps.train(train=rows, out=run, resume=True, local=True)
    assert resumed.rows == 60
    np.testing.assert_allclose(resumed.model.predict(rows), np.loadtxt(run / "scores.txt"), atol=1e-5)
