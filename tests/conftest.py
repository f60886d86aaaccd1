import collections
import gc
import importlib
import os
import signal
from pathlib import Path

import pytest

# One thread each, as in an actor. Tests share few cores with the processes that they start.
os.environ.setdefault("OMP_NUM_THREADS", "1")
_paths = str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))
gc.set_threshold(100_000)
# A shell starts background commands with SIGINT ignored, and the tests that interrupt a job would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _interrupt_handler():
    """Ray Train leaves its handler of SIGINT in place, which would swallow the interrupts of later tests."""
    handler = signal.getsignal(signal.SIGINT)
    yield
    signal.signal(signal.SIGINT, handler)


@pytest.fixture(scope="session", autouse=True)
def _logger():
    """`caplog` hears a logger that does not propagate only if that exists before the test begins."""
    importlib.import_module("rayps.jobs.report.diagnostics")


@pytest.fixture(scope="session")
def compiled():
    """Makes the spec and the inputs of a job from its options, without running it."""
    from rayps.jobs.compiler.spec import compile_job
    from rayps.jobs.config.builder import JobBuilder, finish_job
    from rayps.jobs.options import parse_options

    def compile_options(*, out="", **options):
        job, inputs, _ = JobBuilder(None, parse_options(options)).resolve()
        finish_job(job, inputs, free_cpus=[2], nodes=1)
        return compile_job(job, inputs, local=options.get("local", False), out=str(out)), inputs

    return compile_options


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


@pytest.fixture(scope="session")
def saved_rows():
    """Reads a full save with pyarrow alone: every column of its sparse rows, sorted by key, and of its dense params."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    def read(folder):
        folder = Path(folder) / "model" if (Path(folder) / "model").is_dir() else Path(folder)
        columns = {}
        if parts := [pq.read_table(path) for path in folder.glob("sparse-*-rows-*.parquet")]:
            rows = pa.concat_tables(parts).sort_by("key").drop_columns("stamp")
            columns = {
                name: np.array(rows[name].to_pylist(), "u8" if name == "key" else "f4") for name in rows.column_names
            }
        for path in folder.glob("dense-*.parquet"):
            dense = pq.read_table(path).drop_columns(["name", "shape"])
            columns |= {f"dense {n}": dense[n].combine_chunks().flatten().to_numpy() for n in dense.column_names}
        return columns

    return read


@pytest.fixture
def counted_job(tmp_path):
    """Makes files whose every row has a key of its own, and a job in which that key counts how often it is trained."""

    def make(*rows_by_file, extra=""):
        first, files = 1, []
        for number, rows in enumerate(rows_by_file):
            files.append(tmp_path / f"part-{number}.libsvm")
            files[-1].write_text("".join(f"{key % 2} {key}:1\n" for key in range(first, first + rows)))
            first += rows
        job = tmp_path / "counted.conf"
        job.write_text(f'model: "lr" sparse_table {{ name: "embedding" counters: true }} {extra}')
        return {"job": job, "train": files, "format": "libsvm", "out": tmp_path / "run"}

    return make


@pytest.fixture
def mapped_folders(request, monkeypatch):
    """Lists the folders of mapped files that have appeared since the test began.

    Tests without Ray run side by side, so for one of those it lists only the folders of its own jobs.
    """
    from rayps.tables.memory.shm_dir import roots
    from rayps.workers.runtime import local

    own, new_job_id = [], local.new_job_id
    monkeypatch.setattr(local, "new_job_id", lambda: own.append(new_job_id()) or own[-1])

    def listed():
        ids = ["[0-9a-f]" * 12] if request.node.get_closest_marker("ray") else own
        return {path for root in roots() for job_id in ids for path in root.glob(f"rayps-{job_id}-*")}

    before = listed()
    return lambda: listed() - before


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Ray fills every core, so `make test` runs the tests that start it one at a time.

    Of a `sampled` test's cases, all but one in so many are marked as slow.
    """
    cases = collections.Counter()
    for item in items:
        if (sampled := item.get_closest_marker("sampled")) and not item.get_closest_marker("slow"):
            if cases[item.function] % sampled.kwargs["every"]:
                item.add_marker("slow")
            cases[item.function] += 1
        if {"ray_cluster", "in_actors"} & {*item.fixturenames} or "actors" in item.path.parts[-3:-1]:
            item.add_marker("ray")


def pytest_collection_finish():
    """Each local job ends with a full collection, which would otherwise walk all of PyTorch, pandas and Ray."""
    gc.collect()
    gc.freeze()
