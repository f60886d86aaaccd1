import os
from pathlib import Path

import pytest

# One thread each, as in an actor. Tests share few cores with the processes that they start.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and job files that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip(f"needs public data and job files in {folder}, which the project may not ship")
    return folder


@pytest.fixture(scope="session")
def clicks(tmp_path_factory):
    """A small generated click log: 4,000 rows to train on, and 1,000 to test on."""
    from rayps.jobs.synthetic import write_clicks

    folder = tmp_path_factory.mktemp("clicks")
    write_clicks(folder / "train.tsv", 4000, seed=0, vocabulary=20)
    write_clicks(folder / "test.tsv", 1000, seed=1, vocabulary=20)
    return {"train": str(folder / "train.tsv"), "test": str(folder / "test.tsv")}


@pytest.fixture(scope="session")
def _ray_at_exit():
    import ray

    yield ray
    ray.shutdown()


@pytest.fixture
def ray_cluster(_ray_at_exit):
    """An embedded cluster of two CPUs, kept from test to test. A test that needs another calls ray.shutdown() first."""
    if not _ray_at_exit.is_initialized():
        _ray_at_exit.init("local", num_cpus=2, include_dashboard=False, log_to_driver=False)
    return _ray_at_exit
