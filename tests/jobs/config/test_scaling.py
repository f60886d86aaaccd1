"""What a job is given for its cluster, and what stays the user's."""

import pytest

import rayps
from rayps.jobs.config import defaults
from rayps.jobs.config.builder import JobBuilder, finish_job
from rayps.jobs.options import parse_options
from rayps.protos.job_pb2 import JobProto
from rayps.protos.reading import job_text

ROWS = 4_096_000


@pytest.fixture
def fitted(clicks, tmp_path):
    """Resolves a job for a trainer on each of some nodes, as if its data had ROWS rows. Returns it with its notices."""

    def fit(nodes, text=None, saved=None, **options):
        if text:
            (tmp_path / "job.conf").write_text(text)
        usual = {} if text or saved else {"train": clicks["train"], "model": "dnn", "passes": 1, "batch": 500}
        parsed = parse_options({**usual, "trainers": nodes, **options})
        job, inputs, notices = JobBuilder(text and str(tmp_path / "job.conf"), parsed, saved).resolve()
        notices += finish_job(job, inputs._replace(rows=ROWS), free_cpus=[1] * nodes, nodes=nodes)
        return job, notices

    return fit


def rates(job):
    return job.updater.learning_rate, job.sparse_table[0].updater.learning_rate


def test_rates_windows_and_thresholds_follow_the_cluster(fitted):
    job, _ = fitted(8)
    dense, sparse = rates(job)
    assert dense.base_lr == pytest.approx(0.001 * 4)
    assert sparse.base_lr == pytest.approx(0.02 * 8**0.3, abs=1e-4)
    assert (dense.warmup_samples, sparse.warmup_samples) == (0.05 * ROWS, 0.25 * ROWS)
    assert {(rate.cooldown_samples, rate.total_samples) for rate in rates(job)} == {(0.3 * ROWS, ROWS)}
    assert (job.window, job.trainer.pull_dense_param.threshold, job.pull_share) == (16, 8, 0.5)
    job, _ = fitted(64)
    assert [rate.base_lr for rate in rates(job)] == pytest.approx([0.01, 0.046])
    assert (job.window, job.trainer.pull_dense_param.threshold) == (2, 1)


def test_one_node_keeps_plain_rates(fitted):
    job, _ = fitted(1)
    assert [len(rate.ListFields()) for rate in rates(job)] == [1, 1]
    assert job.pull_share == 1


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"lr": 0.02}, [True, True]),
        ({"lr": 0.1}, [True, True]),
        ({"optimizer": "adam"}, [True, True]),
        ({"set": {"updater.learning_rate.base_lr": 0.001}}, [True, False]),
        ({"set": {"sparse_table.0.updater.learning_rate.base_lr": 0.02}}, [False, True]),
        ({"set": {"updater.rule": "sgd"}}, [True, False]),
        ({"l2": 1e-6}, [False, False]),
        ({"mode": "sync"}, [True, True]),
    ],
)
def test_a_rate_that_the_user_gives_is_the_same_on_any_cluster(fitted, options, kept):
    on_one, on_many = (rates(fitted(nodes, **options)[0]) for nodes in (1, 8))
    assert [one == many for one, many in zip(on_one, on_many, strict=True)] == kept


def test_given_windows_and_pulls_are_honoured(fitted):
    pulls = {"trainer.pull_dense_param.threshold": 20, "trainer.pull_dense_param.sleep_time_ms": 9}
    job, _ = fitted(64, set={"window": 32, "pull_share": 1, **pulls})
    again, _ = fitted(8, job_text(job))
    for each in job, again:
        assert (each.window, each.pull_share) == (32, 1)
        assert (each.trainer.pull_dense_param.threshold, each.trainer.pull_dense_param.sleep_time_ms) == (20, 9)


@pytest.mark.parametrize(("before", "after"), [(8, 8), (8, 32), (8, 1), (1, 8)])
def test_a_resolved_or_resumed_job_is_fitted_to_its_own_cluster(fitted, before, after):
    saved, wanted = (fitted(nodes)[0] for nodes in (before, after))
    for job, notices in fitted(after, job_text(saved)), fitted(after, saved=saved):
        assert (rates(job), job.window, job.pull_share) == (rates(wanted), wanted.window, wanted.pull_share)
        assert job.trainer.pull_dense_param == wanted.trainer.pull_dense_param
        assert not any("goes on with" in notice for notice in notices)


def test_a_value_that_was_changed_in_a_resolved_job_is_the_users(fitted):
    saved, _ = fitted(8)
    saved.updater.learning_rate.base_lr = 0.0625
    saved.window = 5
    job, _ = fitted(32, job_text(saved))
    assert (job.updater.learning_rate.base_lr, job.window) == (0.0625, 5)


def test_a_run_that_is_resumed_for_longer_cools_down_at_its_new_end(fitted):
    job, _ = fitted(8, saved=fitted(8)[0], passes=3)
    assert {rate.total_samples for rate in rates(job)} == {3 * ROWS}
    job, _ = fitted(8, set={"train_steps": 100})
    assert {rate.total_samples for rate in rates(job)} == {100 * 500 * 8}


def test_a_job_of_unknown_length_has_no_ramps(fitted):
    job, _ = fitted(8, set={"input.holdout": 0.1})
    assert [len(rate.ListFields()) for rate in rates(job)] == [1, 1]


@pytest.mark.parametrize(
    ("rows", "free_cpus", "trainers", "nodes"),
    [(4_000_000, [1] * 16, 16, 16), (1_000_000, [1] * 16, 5, 5), (600_000, [8] * 4, 6, 1), (1000, [1] * 3, 1, 1)],
)
def test_the_default_leaves_out_nodes_that_the_data_is_too_small_for(rows, free_cpus, trainers, nodes):
    job = JobProto()
    defaults.fill_trainers(job, rows, free_cpus)
    assert job.trainers == trainers
    notices = defaults.unused_nodes(job, rows, free_cpus, nodes)
    assert [f"the job uses {nodes}." in notice for notice in notices] == [True] * (nodes < len(free_cpus))


@pytest.mark.parametrize("field", ["pull_share=0", "pull_share=1.5", "hot_key_count=-1"])
def test_settings_out_of_range_are_refused(fitted, field):
    with pytest.raises(rayps.InputError, match=field.partition("=")[0]):
        fitted(2, set=[field])


def test_an_empty_pull_dense_param_keeps_paddles_defaults_and_an_absent_one_is_chosen_again(fitted, clicks):
    def pulls(job):
        return job.trainer.pull_dense_param.threshold, job.trainer.pull_dense_param.sleep_time_ms

    written, _ = fitted(1, "trainer { pull_dense_param {} }", train=clicks["train"])
    assert pulls(written) == pulls(fitted(1, saved=written)[0]) == (1, 2)
    silent, _ = fitted(1)
    assert pulls(silent) == pulls(fitted(1, saved=silent)[0]) == (512, 100)
    assert pulls(fitted(1, saved=fitted(4)[0])[0]) == (512, 100)
