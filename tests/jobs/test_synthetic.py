import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder

from rayps.jobs.synthetic import write_clicks
from rayps.protos.errors import InputError


def read(path):
    return pd.read_csv(path, sep="\t", header=None, dtype=str, keep_default_na=False)


@pytest.mark.parametrize("rows", [1, 50_001])
def test_every_line_is_in_criteos_format(tmp_path, rows):
    write_clicks(tmp_path / "log", rows, seed=0)
    lines = (tmp_path / "log").read_bytes().splitlines(keepends=True)
    criteo = re.compile(rb"[01](\t\d*){13}(\t([0-9a-f]{8})?){26}\n")
    assert len(set(lines)) == len(lines) == rows
    assert all(criteo.fullmatch(line) for line in lines)


def test_the_seed_decides_the_rows(tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        write_clicks(tmp_path / name, 100, seed=seed)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()


def test_the_vocabulary_caps_each_column(tmp_path):
    write_clicks(tmp_path / "small", 3000, seed=0, vocabulary=12)
    write_clicks(tmp_path / "full", 3000, seed=0)
    assert read(tmp_path / "small").iloc[:, 14:].replace("", None).nunique().max() == 12
    assert read(tmp_path / "full").iloc[:, 14:].nunique().max() > 2500


def test_a_learner_from_one_seed_nears_the_planted_auc_of_another(tmp_path):
    write_clicks(tmp_path / "train", 20_000, seed=1, vocabulary=8)
    planted = write_clicks(tmp_path / "test", 10_000, seed=2, vocabulary=8)
    train, test = read(tmp_path / "train"), read(tmp_path / "test")
    encoder = OneHotEncoder(sparse_output=False).fit(train.iloc[:, 14:])

    def features(frame):
        counts = frame.iloc[:, 1:14].replace("", "0").astype(float)
        return np.hstack([np.log1p(counts) / 4, encoder.transform(frame.iloc[:, 14:])])

    model = LogisticRegression(max_iter=300, tol=1e-3).fit(features(train), train[0])
    reached = roc_auc_score(test[0], model.decision_function(features(test)))
    assert 0.65 < planted - 0.05 < reached < planted


def test_edges(tmp_path):
    assert write_clicks(tmp_path / "log", 1, seed=0) is None
    with pytest.raises(InputError, match="rows=0"):
        write_clicks(tmp_path / "log", 0, seed=0)
