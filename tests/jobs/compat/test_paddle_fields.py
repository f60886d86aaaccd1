"""Each field of a TrainerDesc changes what a run does. The tables' fields are in test_paddle_tables.py."""

import os
import re

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from rayps.protos.errors import InputError
from rayps.workers.model.train_step import TrainStep
from rayps.workers.sync.dense import OnShardSync

from ..paddle_kit import CLICKS, DATA_DESC, LINES, NET, ROWS, TABLES, Bench, command, program, rows

FROZEN = TABLES + program(push_sparse=(), push_dense=())


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def steps(monkeypatch):
    """Each step's rows, and the cores on which it may run."""
    seen, run = [], TrainStep.run

    def watched(self, step, lookups):
        seen.append((len(step.batch), os.sched_getaffinity(0)))
        run(self, step, lookups)

    monkeypatch.setattr(TrainStep, "run", watched)
    return seen


@pytest.mark.parametrize(
    ("trainer", "pulls"),
    [
        ('class_name: "MultiTrainer"', False),
        ('device_worker_name: "HogwildWorker"', False),
        ('class_name: "DistMultiTrainer" device_worker_name: "DownpourLiteWorker"', True),
    ],
)
def test_only_downpour_keeps_pulling_dense_weights(bench, trainer, pulls):
    job = bench.job(trainer=trainer + " pull_dense_param { threshold: 1 }")
    assert (bench.train(job).dense_pulls >= ROWS // 16) == pulls


def test_thread_num_is_the_number_of_loops(bench, monkeypatch):
    ranks, start = [], TrainStep.__init__
    monkeypatch.setattr(TrainStep, "__init__", lambda *given: (ranks.append(given[2].world_rank), start(*given))[1])
    assert bench.train(bench.job(trainer="thread_num: 3")).rows == ROWS
    assert sorted(ranks) == [0, 1, 2]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core cannot show affinity")
def test_binding_cpu_pins_the_trainer_and_not_the_caller(bench, steps):
    cores = os.sched_getaffinity(0)
    bench.train(bench.job(trainer="binding_cpu: true"))
    assert all(own == {min(cores)} for _, own in steps)
    bench.train(bench.job())
    assert steps[-1][1] == os.sched_getaffinity(0) == cores


def test_filelist_and_batch_size(bench, steps):
    job = bench.job(trainer=f'filelist: "{bench.data}" filelist: "{bench.file(LINES)}"')
    assert bench.train(job, train=None).rows == 2 * ROWS
    assert {size for size, _ in steps} == {16}


def test_a_pipe_command_runs_only_when_allowed(bench):
    mark = bench.folder / "ran"
    desc = bench.file(f'{DATA_DESC} pipe_command: "touch {mark}; head -n 50"')
    with pytest.raises(InputError, match="--allow-pipe-command"):
        bench.train(data_desc=desc)
    assert not mark.exists()
    assert bench.train(data_desc=desc, allow_pipe_command=True).rows == 50


def test_fetched_values_are_those_of_every_nth_batch(bench, capsys):
    fetch = 'fetch_var_names: ["loss", "auc", "b", "logit", "bias@GRAD"] fetch_labels: "cost" batch_per_print: 5'
    result = bench.train(bench.job(FROZEN, fetch), set="input.shuffle=false")
    pattern = r"Batch (\d+): cost (\S+), auc (\S+), b \[0.25 0.25 0.25 0.25\], logit \[ ?(\S+) .*, bias@GRAD \[(\S+)\]"
    lines, scores = np.float64(re.findall(pattern, capsys.readouterr().err)), result.model.predict(bench.data)
    assert list(lines[:, 0]) == [5, 10]
    for number, *printed in lines:
        labels, own = (values[16 * int(number - 1) :][:16] for values in (CLICKS, scores))
        expected = (
            log_loss(labels, own),
            roc_auc_score(labels, own),
            np.log(own[0] / (1 - own[0])),
            np.mean(own - labels),
        )
        np.testing.assert_allclose(printed, expected, atol=2e-4)


def test_paddles_variables_are_printed_as_metrics_or_named_as_missing(bench, capsys):
    names = 'fetch_var_names: ["mean_0.tmp_0", "fc_3.tmp_1", "auc_0.tmp_0"] batch_per_print: 12'
    bench.train(bench.job(trainer=names))
    said = capsys.readouterr().err
    assert "fc_3.tmp_1 is not in this net; it is not printed" in said
    assert re.search(r"^Batch 12: loss [\d.]+, auc [\d.]+$", said, re.M)


def test_debug_adds_each_layers_mean_absolute_output(bench, capsys):
    result = bench.train(bench.job(FROZEN, rest=f"{NET} debug: true disp_freq: 1"), batch=ROWS, passes=2)
    means = dict(re.findall(r"(\w+) ([\d.e-]+)", re.search("mean absolute output: (.*)", capsys.readouterr().err)[1]))
    for layer in ("data", "fc", "squash", "logit"):
        assert float(means[layer]) == pytest.approx(abs(result.model.predict(bench.data, layer=layer)).mean(), 1e-3)


@pytest.mark.parametrize(
    ("downpour", "trainer"),
    [('skip_ops: ["lookup_table", "sigmoid", "sigmoid_grad"]', ""), ("", 'hogwild_param { skip_ops: "squash" }')],
)
def test_skip_ops_makes_a_layer_the_identity(bench, capsys, downpour, trainer):
    model = bench.train(bench.job(downpour, trainer)).model
    assert ("no layer to skip for lookup_table, sigmoid_grad" in capsys.readouterr().err) == bool(downpour)
    np.testing.assert_array_equal(model.predict(bench.data, layer="squash"), model.predict(bench.data, layer="fc"))


def test_push_sparse_wait_times_decides_whether_a_pull_may_overtake_a_push(bench):
    def users(wait=None):
        tables = TABLES.replace("table_id: 0", f"table_id: 0 push_sparse_wait_times: {wait}") if wait else TABLES
        how = {"transport": "rpc", "set": ["window=1", "trainer.pull_dense_param.threshold=1"]} if wait else {}
        return rows(bench.train(bench.job(tables), **how), "embedding_0", range(1, 7))

    in_place, one, two = users(), users(1), users(2)
    assert 0 < abs(two - in_place).max() > 10 * abs(one - in_place).max()


@pytest.mark.parametrize("wait", [1, 3])
def test_push_dense_wait_times_bounds_the_pushes_in_flight(bench, monkeypatch, wait):
    in_flight, drain = [], OnShardSync.drain
    monkeypatch.setattr(OnShardSync, "drain", lambda sync: (in_flight.append(len(sync._pushes)), drain(sync)))
    tables = TABLES.replace("table_id: 2", f"table_id: 2 push_dense_wait_times: {wait}")
    bench.train(bench.job(tables), set="dense_on_shard=true")
    assert max(in_flight) == wait


@pytest.mark.parametrize(
    ("downpour", "trainer", "message"),
    [
        ("", 'class_name: "MultiTrainer" device_worker_name: "DownpourWorker"', "goes with"),
        ("", 'fetch_var_names: "logti"', "did you mean logit"),
        ('skip_ops: "sigmiod"', "", "did you mean kSigmoid"),
        ('skip_ops: ""', "", "is not part of a layer's name"),
        ('skip_ops: "fc"', "", "keeps the shape"),
        ("", 'hogwild_param { skip_ops: "push_dense" }', "use rayps eval"),
        ("", "pass_type: PASS_TEST", "does not train"),
        ("", "use_cvm: true no_cvm: true", "keep one"),
    ],
)
def test_refusals(bench, capsys, downpour, trainer, message):
    assert message in command(capsys, "check", bench.job(downpour, trainer), status=2).err
