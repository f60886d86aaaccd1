import json
import math
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import rayps
from rayps.jobs.report.page import page
from rayps.protos.job_pb2 import JobProto

HOSTILE = '<img src=x onerror="alert(1)"></pre>&amp;'
FIGURES = {"rows": 10, "seconds": 1.0, "samples_per_s": 10.0, "keys": 0, "out": "run"}


class Page(HTMLParser):
    """The text, the tags, and the tags of each chart by its title."""

    def __init__(self, source):
        super().__init__()
        self.text, self.tags, self.charts, self._chart = "", [], {}, []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._chart.append(self.tags[-1])

    def handle_data(self, data):
        self.text += data
        if self.lasttag == "h3":
            self._chart = self.charts[data] = []

    def lines(self, title):
        """In pixels, without the legend's."""
        found = [own["points"] for tag, own in self.charts[title] if tag == "polyline"]
        return [np.array([point.split(",") for point in own.split()], float) for own in found if ",10 " not in own]


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    kinds = random.integers(40, size=3000)
    return pd.DataFrame({HOSTILE: [f"k{kind}" for kind in kinds], "click": random.random(3000) < kinds / 40})


@pytest.fixture(scope="module")
def result(frame, tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "<b>run"
    return rayps.train(train=frame, test=frame, label="click", passes=3, shards=3, local=True, out=out)


@pytest.fixture(scope="module")
def report(result):
    return Page(Path(result.out, "report.html").read_text(encoding="utf-8"))


def test_the_report_has_every_chart_and_fetches_nothing(report):
    wanted = {"Learning curve", "ROC", "Calibration", "Throughput", "Staleness", "Table growth", "Shard balance"}
    assert report.charts.keys() == wanted
    assert not [tag for tag, own in report.tags if tag in ("script", "link") or {"src", "href"} & own.keys()]


def test_the_area_under_the_drawn_roc_is_the_auc(report, result, frame):
    curve, (corner, opposite) = report.lines("ROC")
    x, y = ((curve - corner) / (opposite - corner)).T
    area = np.sum(np.diff(x) * (y[1:] + y[:-1]) / 2)
    assert area == pytest.approx(roc_auc_score(frame["click"], result.model.predict(frame)), abs=0.003)


def test_the_bars_are_as_high_as_the_shards_are_full(report, result):
    heights = np.array([float(own["height"]) for tag, own in report.charts["Shard balance"] if tag == "rect"])
    np.testing.assert_allclose(heights / heights.sum(), np.divide(result.keys_by_shard, result.keys), atol=0.001)


def test_metrics_lie_one_a_line(result):
    events = list(map(json.loads, Path(result.out, "metrics.jsonl").read_text().splitlines()))
    assert [event["rows"] for event in events if event["event"] == "progress"][-1] == 9000
    assert events[-1]["metrics"] == result.test


def test_names_stay_text_in_the_report_and_in_a_notebook(report, result):
    with rayps.Cluster(local=True) as cluster:
        cluster.sparse_table(HOSTILE, 2).pull([1, 2, 3])
        cluster.dense_table("w", np.zeros((2, 3)))
        tables = Page(cluster._repr_html_())
    model, figures = Page(result.model._repr_html_()), Page(result._repr_html_())
    for shown in (report, tables, model, figures):
        assert not {"img", "b"} & {tag for tag, _ in shown.tags}
    assert all(HOSTILE in shown.text for shown in (report, tables, model))
    assert result.out in figures.text and f"{result.test['auc']:.4f}" in figures.text
    assert "3 keys of 2" in tables.text and "shape (2, 3)" in tables.text
    assert "closed" in cluster._repr_html_()


@pytest.mark.parametrize("losses", [[], [0.0], [0.5] * 3, [math.nan, None, math.inf], [1e-40, 3e38], [-2.0, -1.0]])
def test_any_losses_can_be_drawn(losses):
    events = [{"event": "progress", "rows": n + 1, "seconds": 0.0, "loss": loss} for n, loss in enumerate(losses)]
    shown = Page(page(JobProto(), {**FIGURES, "test": {"auc": None}}, events))
    finite = [loss for loss in losses if loss is not None and math.isfinite(loss)]
    assert list(shown.charts) == ["Learning curve"] * bool(finite) and "undefined" in shown.text
    if finite:
        (line,) = shown.lines("Learning curve")
        assert len(line) == len(finite) and ((line >= 0) & (line <= [440, 270])).all()


def test_a_long_run_that_went_back_makes_a_short_page_that_goes_forward():
    rows = [*range(1, 30_000), *range(20_000, 50_000)]
    events = [{"event": "progress", "rows": n, "seconds": n / 10, "loss": 1 / n} for n in rows]
    source = page(JobProto(), FIGURES, events)
    assert len(source) < 50_000
    assert (np.diff(Page(source).lines("Learning curve")[0][:, 0]) >= 0).all()


def test_owlqn_reports_its_objective(frame, tmp_path):
    result = rayps.train(train=frame, label="click", mode="owlqn", l2=1, local=True, out=tmp_path / "run")
    shown = Page((tmp_path / "run/report.html").read_text(encoding="utf-8"))
    assert len(shown.lines("Objective")) == 1
    assert f"Weights that are not zero{result.nonzeros}" in shown.text


def test_a_singa_job_reports_accuracy_and_no_tables(tmp_path):
    (tmp_path / "points.csv").write_text("0,1,0\n1,0,1\n" * 8)
    (tmp_path / "job.conf").write_text(f"""
        name: "points" train_steps: 20 test_steps: 1 test_freq: 5 train_one_batch {{ alg: kBP }}
        updater {{ type: kSGD learning_rate {{ type: kFixed base_lr: 0.5 }} }}
        cluster {{ workspace: "{tmp_path}/run" }}
        neuralnet {{
          layer {{ name: "data" type: kCSVInput
                  store_conf {{ backend: "textfile" path: "{tmp_path}/points.csv" batchsize: 4 shape: 2 }} }}
          layer {{ name: "fc" type: kInnerProduct srclayers: "data" innerproduct_conf {{ num_output: 2 }}
                  param {{ name: "w" init {{ type: kUniform }} }} param {{ name: "b" init {{ type: kConstant }} }} }}
          layer {{ name: "loss" type: kSoftmaxLoss srclayers: "fc" srclayers: "data" }}
        }}""")
    rayps.train(tmp_path / "job.conf", local=True)
    shown = Page((tmp_path / "run/report.html").read_text(encoding="utf-8"))
    assert {"Learning curve", "Accuracy", "Throughput"} <= shown.charts.keys()
    assert not {"ROC", "Table growth", "Shard balance"} & shown.charts.keys()
