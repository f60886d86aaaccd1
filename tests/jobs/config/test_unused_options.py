"""A field that the job's mode never reads draws a notice, but only if the user wrote it."""

import pandas as pd
import pytest

from rayps.jobs.config.builder import JobBuilder, finish_job
from rayps.jobs.options import parse_options
from rayps.protos.reading import job_text

FRAME = pd.DataFrame({"click": [0, 1] * 20, "a": [*"wxyz"] * 10})
MODES = ("hogwild", "downpour", "geo", "sync", "owlqn")
USED_IN = {
    "geo_steps=4": {"geo"},
    "window=4": {"downpour"},
    "trainer.pull_dense_param.threshold=4": {"downpour", "geo"},
    "input.batch=4": {*MODES} - {"owlqn"},
    "cluster.sync_freq=5": set(),
}


def resolve(job_file=None, saved=None, **settings):
    return JobBuilder(
        job_file and str(job_file), parse_options({"train": FRAME, "model": "lr", **settings}), saved
    ).resolve()


def idle_fields(*job, **settings):
    return [notice.split()[0] for notice in resolve(*job, **settings).notices if "no effect in this job" in notice]


@pytest.mark.parametrize("mode", MODES)
def test_a_field_draws_a_notice_in_the_modes_that_do_not_use_it(mode):
    unused = {assignment.split("=")[0] for assignment, modes in USED_IN.items() if mode not in modes}
    assert set(idle_fields(mode=mode, set=[*USED_IN])) == unused
    assert idle_fields(mode=mode) == []


def test_other_fields_decide_too():
    assert idle_fields(set=["window=4", "async_lagged_grad_discard_ratio=2"]) == ["window"]
    assert idle_fields(mode="hogwild", set=["window=4", "torch_device=cpu"]) == []
    assert idle_fields(set=["cluster.nworker_groups=2", "cluster.nserver_groups=2", "cluster.sync_freq=4"]) == []


def test_wire_precision_is_only_for_windows():
    packed = "sparse_table.embedding.wire_precision=FLOAT16"
    assert idle_fields(set=packed) == []
    assert idle_fields(mode="sync", set=packed) == idle_fields(mode="geo", set=packed) == ["wire_precision"]


def test_a_job_file_counts_as_written(tmp_path):
    (path := tmp_path / "job.conf").write_text("geo_steps: 4")
    assert idle_fields(path) == ["geo_steps"]


def test_what_defaults_put_in_a_saved_job_does_not(tmp_path):
    job, inputs, _ = resolve(mode="sync")
    finish_job(job, inputs, free_cpus=None, nodes=1)
    (path := tmp_path / "resolved.conf").write_text(job_text(job))
    assert idle_fields(path) == idle_fields(None, job) == []
    assert idle_fields(path, set="window=4") == idle_fields(None, job, set="window=4") == ["window"]
