import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import rayps
from rayps.jobs.cli import main
from rayps.jobs.presets import MODELS


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs the command line in an empty folder, and gives its status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capfd.readouterr()

    return run


@pytest.fixture(scope="module")
def run(clicks, tmp_path_factory):
    return rayps.train(**clicks, passes=1, shards=3, local=True, out=tmp_path_factory.mktemp("cli") / "run")


def last_line(out):
    return json.loads(out.splitlines()[-1])


@pytest.mark.parametrize("model", MODELS)
def test_every_preset_learns_and_reports_its_figures(model, command, clicks, tmp_path):
    flags = ["--train", clicks["train"], "--test", clicks["test"], "--model", model, "--passes", 2]
    status, out, _ = command("train", *flags, "--local", "--json")
    figures = json.loads(out)
    assert status == 0
    assert (figures["rows"], figures["skipped_rows"], figures["test"]["rows"]) == (8000, 0, 1000)
    assert figures["test"]["auc"] > 0.6
    assert figures["samples_per_s"] == pytest.approx(8000 / figures["seconds"])
    assert min(figures[name] for name in ("keys", "dense_pulls", "startup_seconds")) > 0
    assert [path.name for path in (tmp_path / "runs").iterdir()] == [figures["out"].rpartition("/")[2]]


def test_eval_and_predict_give_the_runs_own_test(command, run, clicks):
    assert last_line(command("eval", run.out, "--test", clicks["test"], "--json")[1]) == {
        "test": pytest.approx(run.test)
    }
    scores = np.array(command("predict", run.out, clicks["test"])[1].split(), float)
    labels = [int(line[0]) for line in Path(clicks["test"]).read_text().splitlines(True)]
    assert roc_auc_score(labels, scores) == pytest.approx(run.test["auc"], abs=1e-6)


def test_predict_keeps_the_order_of_files_and_rows(command, run, clicks, tmp_path):
    lines = Path(clicks["train"]).read_text().splitlines(True)
    (tmp_path / "back.tsv.gz").write_bytes(gzip.compress("".join(reversed(lines)).encode()))
    assert command("predict", run.out, clicks["train"], "back.tsv.gz", "--out", "scores")[:2] == (0, "")
    forth, back = np.loadtxt(tmp_path / "scores").reshape(2, 4000)
    np.testing.assert_allclose(forth, back[::-1], atol=1e-6)
    assert forth.std() > 0.01


def test_an_export_scores_the_same_in_a_process_without_ray(command, run, clicks, tmp_path):
    assert command("export", run.out, "--out", "served")[0] == 0
    (rows,) = (pq.read_table(path) for path in (tmp_path / "served").glob("sparse*"))
    assert (rows.column_names, len(rows)) == (["key", "value"], run.keys)
    program = (
        "import sys, rayps; sys.modules['ray'] = sys.modules['torch'] = None;"
        f"rayps.train(train={clicks['test']!r}, local=True, passes=1);"
        f"print(rayps.load('served').predict({clicks['test']!r}).tolist())"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert json.loads(done.stdout) == run.model.predict(clicks["test"]).tolist()


def test_a_delta_export_brings_a_loaded_model_up_to_date(command, counted_job):
    job = counted_job(300, 300)
    first, second = job.pop("train")
    rayps.train(**job, train=first, passes=1, batch=50, local=True, set="sparse_table.0.eviction.max_idle_updates=7")
    command("export", job["out"], "--out", "monday")
    later = rayps.train(train=second, out=job["out"], resume=True, local=True)
    command("export", job["out"], "--out", "tuesday", "--base", "monday")
    model = rayps.load("monday")
    before = model.predict([first, second])
    model.update("tuesday")
    assert later.keys < 600
    assert model.predict([first, second]).tolist() == later.model.predict([first, second]).tolist() != before.tolist()


def test_inspect_shows_tables_balance_and_position(command, run):
    found = last_line(command("inspect", run.out, "--json")[1])
    assert found["tables"][0]["rows_by_shard"] == run.keys_by_shard
    assert (found["keys"], found["rows_trained"], found["position"]["pass"]) == (run.keys, 4000, 1)
    assert f"{run.keys:,} rows" in command("inspect", run.out)[1]


def test_what_check_prints_is_a_job_that_trains_the_same(command, run, clicks, tmp_path):
    status, out, _ = command("check", "--train", clicks["train"], "--test", clicks["test"], "--passes", 1)
    (tmp_path / "job.conf").write_text(out)
    assert status == 0
    assert last_line(command("train", "job.conf", "--local", "--json")[1])["test"] == pytest.approx(run.test)


def test_set_reaches_a_presets_layers_and_rules(command, clicks):
    sets = ["neuralnet.layer.fc1.innerproduct_conf.num_output=7", "sparse_table.embedding.updater.l1=0.5", "window=3"]
    out = command("check", "--train", clicks["train"], "--json", *(part for text in sets for part in ("--set", text)))[
        1
    ]
    found = last_line(out)
    assert next(layer["shape"] for layer in found["layers"] if layer["layer"] == "fc1") == [7]
    assert (found["job"]["sparse_table"][0]["updater"]["l1"], found["job"]["window"]) == (0.5, 3)


def test_the_demo_comes_near_the_best_auc(command):
    figures = last_line(command("demo", "--local", "--rows", 60_000, "--json")[1])
    assert figures["best_auc"] - 0.08 < figures["test"]["auc"] < figures["best_auc"]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--train absent.tsv", "absent.tsv"),
        ("--test absent.tsv", "absent.tsv"),
        ("--model forest", "--model"),
        ("--mode fast", "downpour"),
        ("--optimizer sgb", "sgd"),
        ("--trainers 0", "--trainers"),
        ("--batch many", "--batch"),
        ("--lr nan", "--lr"),
        ("--hidden 8,0", "--hidden"),
        ("--memory lots", "2GB"),
        ("--staleness 2", "--mode sync"),
        ("--set windw=2", "window"),
        ("--set window=0", "window"),
        ("--set algorithm=newton", "owlqn"),
        ("--address here:1", "--local"),
        ("--resume", "--out"),
        ("--gpu 1", "GPU"),
        ("--colour red", "--colour"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_place(flags, named, command, clicks, tmp_path):
    status, out, err = command("train", "--train", clicks["train"], "--local", *flags.split())
    assert (status, out) == (2, "")
    assert named in err.splitlines()[-1]
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_a_short_row_is_named_and_leaves_nothing_behind(command, clicks, tmp_path, mapped_folders):
    lines = Path(clicks["train"]).read_text().splitlines(True)
    lines[3210] = "1\t2\tthree\n"
    (tmp_path / "bad.tsv").write_text("".join(lines))
    flags = ["train", "--train", "bad.tsv", "--local", "--trainers", 2, "--mode", "sync", "--passes", 2, "--out", "run"]
    status, _, err = command(*flags)
    assert status == 2
    assert "bad.tsv, line 3211" in err
    assert not mapped_folders()
    figures = last_line(command(*flags, "--skip-bad-rows", "--json")[1])
    assert (figures["rows"], figures["skipped_rows"]) == (2 * 3999, 1)


def test_an_existing_out_is_left_alone(command, run, clicks, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes").write_text("keep")
    for flags in ["--out", run.out], ["--out", "mine"], ["--out", "mine", "--resume"], ["--out", "mine/notes"]:
        assert command("train", "--train", clicks["train"], "--local", *flags)[0] == 2
    assert command("export", run.out, "--out", "mine")[0] == 2
    assert [(path.name, path.read_text()) for path in (tmp_path / "mine").iterdir()] == [("notes", "keep")]


@pytest.mark.parametrize("name", ["eval", "inspect"])
def test_a_folder_without_a_model_is_refused(name, command):
    status, _, err = command(name, "nowhere")
    assert status == 2
    assert "nowhere holds no model" in err


def test_an_unknown_keyword_is_refused_with_the_nearest():
    with pytest.raises(rayps.InputError, match="did you mean trainers"):
        rayps.train(trainer=2)


def test_help_loads_no_heavy_library():
    program = "import sys, rayps.jobs.cli; print({'numpy', 'numba', 'pyarrow', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
