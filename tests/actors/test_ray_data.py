import numpy as np
import pandas as pd
import pytest

import rayps
from rayps.feeds.sources import as_table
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


@pytest.mark.parametrize(("trainers", "holdout", "kept"), [(0, 0, False), (2, 0, True), (0, 0.1, True)])
def test_a_dataset_is_kept_only_where_streaming_would_hang_or_leak(
    ray_cluster, eventually, dataset, frame, trainers, holdout, kept
):
    from ray.data.dataset import MaterializedDataset

    from rayps.actors.ray_data import materialised_if_needed

    eventually(lambda: ray_cluster.available_resources().get("CPU") == 2)  # making the dataset took some
    inputs = JobInputs(sources_in([dataset], counted=False))
    (stream,) = materialised_if_needed(inputs, trainers=trainers, holds_out=holdout > 0).train
    assert isinstance(stream.tables.dataset, MaterializedDataset) == kept
    assert [kind for table in stream.tables() for kind in as_table(table)["kind"].to_pylist()] == list(frame["kind"])


def test_a_failing_pipeline_is_bad_input(dataset, tmp_path):
    with pytest.raises(rayps.InputError, match=r"(?s)dataset cannot be read.*ZeroDivisionError"):
        rayps.train(train=dataset.map_batches(lambda _: 1 / 0), label="click", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
