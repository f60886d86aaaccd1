import shutil

import numpy as np
import pandas as pd
import pytest

import rayps
from rayps.actors import ray_data
from rayps.feeds.frames import as_table
from rayps.jobs.inputs import sources_in
from rayps.workers.spec import JobInputs


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    kinds = random.integers(40, size=4000)
    return pd.DataFrame({"kind": [f"k{kind}" for kind in kinds], "click": random.random(4000) < kinds / 40})


@pytest.fixture
def dataset(ray_cluster, frame):
    """Lazy, so that reading it takes a CPU."""
    return ray_cluster.data.from_pandas([frame[:1500], frame[1500:]]).map_batches(lambda batch: batch)


def test_a_dataset_trains_and_predicts_as_its_frame_does(ray_cluster, dataset, frame, tmp_path):
    same = {"label": "click", "model": "lr", "passes": 2, "mode": "sync", "set": {"input.shuffle": False}}
    streamed = rayps.train(train=dataset, test=dataset, trainers=1, out=tmp_path / "streamed", **same)
    whole = rayps.train(train=frame, test=frame, local=True, out=tmp_path / "whole", **same)

    assert (streamed.rows, streamed.test["rows"]) == (8000, 4000)
    np.testing.assert_allclose(streamed.model.predict(dataset), whole.model.predict(frame), atol=1e-6)
    assert not dataset.context.execution_options.preserve_order


@pytest.mark.parametrize(
    ("fits", "trainers", "holdout", "kept"), [(1, 0, 0, True), (0, 0, 0, False), (0, 2, 0, True), (0, 0, 0.1, True)]
)
def test_a_dataset_is_kept_if_it_fits_or_streaming_would_hang_or_leak(
    ray_cluster, eventually, monkeypatch, dataset, frame, fits, trainers, holdout, kept
):
    monkeypatch.setattr(ray_data, "_SHARE_OF_STORE", fits)
    inputs = JobInputs(sources_in([dataset]))
    eventually(lambda: ray_cluster.available_resources().get("CPU") == 2)  # making the dataset took some
    (stream,) = ray_data.materialised_if_possible(inputs, trainers=trainers, holds_out=holdout > 0).train
    assert (stream.shared is not None) == kept and stream.shape == inputs.train[0].shape == frame.shape
    assert [kind for table in stream.tables() for kind in as_table(table)["kind"].to_pylist()] == list(frame["kind"])


@pytest.mark.slow
def test_a_run_resumes_from_a_dataset_with_other_blocks(ray_cluster, counted_job, saved_rows):
    job = counted_job() | {"format": None, "passes": 1, "batch": 100}
    rows = pd.DataFrame({"id": [f"r{row}" for row in range(4000)], "click": np.arange(4000) % 2})
    job["train"] = ray_cluster.data.from_pandas([rows[:1500], rows[:0], rows[1500:]])
    rayps.train(**job, trainers=2, set="checkpoint_freq=12")
    shutil.rmtree(job["out"] / "model")
    other_blocks = ray_cluster.data.from_pandas([rows[:100], rows[100:3000], rows[3000:]])
    rayps.train(train=other_blocks, out=job["out"], resume=True, local=True)
    assert saved_rows(job["out"])["value"][:, 0].tolist() == [1] * 4000


@pytest.mark.slow
def test_a_dataset_that_does_not_fit_is_streamed(ray_cluster, eventually, monkeypatch, dataset, tmp_path):
    monkeypatch.setattr(ray_data, "_SHARE_OF_STORE", 0)
    monkeypatch.setattr(ray_data, "_materialised", None)
    monkeypatch.setattr(ray_cluster, "available_resources", lambda: {"CPU": 2})
    result = rayps.train(train=dataset, test=dataset, label="click", trainers=1, passes=2, out=tmp_path / "run")
    assert (result.rows, result.test["rows"]) == (8000, 4000)


def test_a_failing_pipeline_is_bad_input(dataset, tmp_path):
    with pytest.raises(rayps.InputError, match=r"(?s)dataset cannot be read.*ZeroDivisionError"):
        rayps.train(train=dataset.map_batches(lambda _: 1 / 0), label="click", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
