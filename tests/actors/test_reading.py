"""Leases on real actors: what is read by reference, and the death of whoever reads."""

import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest

import rayps

ROWS = 8000
STREAMED_ROWS = 400_000  # enough for a stream for each trainer
PASSES = 12


@pytest.mark.parametrize(
    ("files", "mode", "victims"),
    [
        (8, "sync", ["Streamer", "Trainer"]),
        pytest.param(8, "downpour", ["Trainer"], marks=pytest.mark.slow),
        pytest.param(1, "downpour", ["Streamer"], marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_job_outlives_those_who_read_its_gzip_files(
    ray_cluster, counted_job, saved_rows, actors, eventually, capfd, files, mode, victims
):
    rows = ROWS if "Streamer" in victims else STREAMED_ROWS
    job = counted_job(*[rows // files] * files)
    for path in job["train"]:
        path.write_bytes(gzip.compress(path.read_bytes()))
    metrics = job["out"] / "metrics.jsonl"
    passes = PASSES if mode == "sync" else max(5 * PASSES * ROWS // rows, 2)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(rayps.train, **job, test=job["train"], mode=mode, trainers=2, batch=100, passes=passes)
        eventually(lambda: running.done() or (metrics.exists() and "progress" in metrics.read_text()))
        assert bool(actors("Streamer")) == ("Streamer" in victims)
        for role in victims:
            actors(role)[0].kill()
        result = running.result()
    assert ("Another takes over" in capfd.readouterr().err) == ("Trainer" in victims)
    shows = saved_rows(job["out"])["value"][:, 0]
    assert (len(shows), result.test["rows"], result.rollbacks) == (rows, rows, 0)
    assert shows.min() == passes
    assert shows.sum() - passes * rows <= (100 if victims == ["Trainer"] else 0)  # the step that it died in
    eventually(lambda: not actors() and not actors("Streamer"))
