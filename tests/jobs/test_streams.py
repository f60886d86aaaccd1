"""Streams: each row of a folder or an iterable is trained once, whenever it comes and whatever happens to the job."""

import json
import os
import signal
import subprocess
import sys
import time
from itertools import count

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import rayps
from rayps.feeds import arrivals
from rayps.feeds.arrivals import FileState, Settling, list_files
from rayps.workers.schedules import finished_files

from ..waiting import wait_for
from .stream_kit import Background, numbered

QUICK = {"input.settle_seconds": 0.05}


def write_keys(path, first, count):
    """Write LIBSVM rows under a temporary name, and rename that."""
    path.with_suffix(".tmp").write_text("".join(f"{key % 2} {key}:1\n" for key in range(first, first + count)))
    path.with_suffix(".tmp").rename(path)


@pytest.fixture
def counting(counted_job, tmp_path):
    """The options of a job whose rows count how often their keys were trained, over an empty folder."""
    job = counted_job(1)
    (tmp_path / "logs").mkdir()
    return job | {"train": tmp_path / "logs", "follow": True, "set": QUICK}


def test_files_are_trained_once_across_a_resume_whatever_their_names_and_times(counting, saved_rows, monkeypatch):
    monkeypatch.setattr(finished_files, "KEPT", 3)
    logs = counting["train"]
    job = Background(**counting)
    for number in range(10):
        write_keys(logs / f"m{number}.svm", 100 * number, 100)
        time.sleep(0.01)
    job.wait_for_rows(1000)
    (logs / "m0.svm").unlink()
    job.ending = True
    write_keys(logs / "z.svm", 1000, 100)
    assert job.result().rows == 1100

    (logs / "day=2").mkdir()
    write_keys(logs / "day=2/a.svm", 1100, 300)
    os.utime(logs / "day=2/a.svm", (0, 0))
    (logs / "b.svm.part").write_text("1 7:1\n")
    result = rayps.train(out=counting["out"], resume=True, local=True, callbacks=[lambda event: event["rows"] >= 1400])
    assert result.rows == 1400
    assert saved_rows(counting["out"])["value"][:, 0].tolist() == [1] * 1400
    position = json.loads((counting["out"] / "model/manifest.json").read_text())["extra"]["position"]
    assert len(position["finished_files"]["recent"]) <= 4


def test_a_name_is_used_again_in_an_emptied_folder_but_a_folder_that_comes_back_is_not_retrained(counting, saved_rows):
    logs = counting["train"]
    write_keys(logs / "a.svm", 0, 50)
    job = Background(**counting)
    job.wait_for_rows(50)
    logs.rename(logs.with_name("away"))
    time.sleep(0.5)
    logs.with_name("away").rename(logs)
    time.sleep(0.5)
    (logs / "a.svm").unlink()
    time.sleep(0.5)
    job.ending = True
    write_keys(logs / "a.svm", 50, 70)
    assert job.result().rows == 120
    assert saved_rows(counting["out"])["value"][:, 0].tolist() == [1] * 120


def test_a_finished_run_goes_on_as_a_stream_with_only_the_new_files(counting, saved_rows):
    write_keys(counting["train"] / "a.svm", 0, 200)
    rayps.train(**counting | {"follow": None, "passes": 1, "local": True})
    write_keys(counting["train"] / "b.svm", 200, 100)
    rayps.train(
        out=counting["out"], resume=True, follow=True, local=True, callbacks=[lambda event: event["rows"] >= 300]
    )
    assert saved_rows(counting["out"])["value"][:, 0].tolist() == [1] * 300


def test_a_killed_job_resumes_and_sigterm_ends_it_with_a_checkpoint(counting, saved_rows):
    logs, out = counting["train"], counting["out"]
    write_keys(logs / "0.svm", 0, 10)
    rayps.train(**counting | {"local": True, "checkpoint_every": 0.05}, callbacks=[lambda event: event["rows"] > 0])

    def rows_saved():
        lines = (out / "metrics.jsonl").read_text().splitlines(keepends=True)
        events = [json.loads(line) for line in lines if line.endswith("\n")]
        return max((event["rows"] for event in events if event["event"] == "checkpoint"), default=0)

    command = [sys.executable, "-m", "rayps", "train", "--out", out, "--resume", "--local", "--json"]
    for number in range(1, 4):
        write_keys(logs / f"{number}.svm", 10 + 50_000 * (number - 1), 50_000)
    with subprocess.Popen(command) as process:
        wait_for(lambda: rows_saved() > 10)
        process.kill()
    assert rows_saved() < 150_010
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        wait_for(lambda: rows_saved() == 150_010)
        process.send_signal(signal.SIGTERM)
        figures = json.loads(process.stdout.read())
    assert (process.returncode, figures["rows"]) == (0, 150_010)
    assert saved_rows(figures["stopped_at"])["value"][:, 0].tolist() == [1] * 150_010


def test_a_file_is_whole_once_it_rests_is_closed_and_has_its_end(tmp_path, monkeypatch):
    numbered(0, 5).to_parquet(tmp_path / "whole.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "whole.parquet").read_bytes()[:-9])
    texts = {
        "whole.csv": "a,b\n",
        "cut.csv": "a,b\n1,",
        "empty.csv": "",
        "x.csv.tmp": "a\n",
        "_x.csv": "a\n",
        ".x": "a\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    settling = Settling(0.05)

    def whole():
        return {os.path.basename(path) for path in settling.whole(list_files([str(tmp_path), str(tmp_path / "none")]))}

    with open(tmp_path / "open.csv", "w", buffering=1) as file:
        file.write("a,b\n")
        assert whole() == set()
        time.sleep(0.06)
        assert whole() == {"whole.csv", "whole.parquet"}
    monkeypatch.setattr(arrivals, "UNENDED_LINE_S", 0.05)
    assert whole() == {"whole.csv", "whole.parquet", "open.csv", "cut.csv"}


def test_the_record_of_a_million_files_is_small_and_knows_them():
    record = finished_files.FinishedFiles({})
    for first in range(0, 1_000_000, 10_000):
        record.add({f"/logs/{n}": FileState(1, n // 3) for n in range(first, first + 10_000)}, (first + 10_000) // 3)
    record.expect({"/logs/late": FileState(1, 5)})
    saved = json.dumps(record.state())
    assert len(saved) < 100_000
    record = finished_files.FinishedFiles(json.loads(saved))

    def is_finished(name, time_ns):
        return record.by_name(f"/logs/{name}") or record.by_time(f"/logs/{name}", FileState(1, time_ns))

    assert all(is_finished(n, n // 3) for n in [*range(0, 1_000_000, 997), *range(995_000, 1_000_000)])
    assert not is_finished(1_000_000, 1_000_000 // 3) and not is_finished("late", 5)


def test_a_changed_file_and_a_new_column_draw_warnings(tmp_path, caplog):
    (logs := tmp_path / "logs").mkdir()
    job = Background(train=f"file://{logs}", follow=True, out=tmp_path / "run", set=QUICK)
    numbered(0, 50).to_csv(logs / "a.csv.gz", index=False)
    job.wait_for_rows(50)
    job.ending = True
    numbered(50, 50).assign(city="x").to_parquet(logs / "b.parquet")
    assert job.result().rows == 100
    assert "has gained 'city'" in caplog.text

    job = Background(train=logs / "*.csv", follow=True, out=tmp_path / "other", set=QUICK)
    numbered(0, 50).to_csv(logs / "c.csv", index=False)
    job.wait_for_rows(50)
    numbered(50, 5).to_csv(logs / "c.csv", index=False, header=False, mode="a")
    wait_for(lambda: "has changed since it was trained" in caplog.text)
    job.ending = True
    numbered(100, 1).to_csv(logs / "d.csv", index=False)
    assert job.result().rows == 51


def test_an_iterable_is_read_only_a_little_ahead_and_a_callback_ends_it(tmp_path):
    made = count()
    tables = (numbered(1000 * next(made), 1000) for _ in count())
    result = rayps.train(train=tables, local=True, out=tmp_path, callbacks=[lambda event: event["rows"] > 100_000])
    assert result.keys == result.rows > 100_000
    assert next(made) <= result.rows // 1000 + 35


def test_each_row_is_scored_before_it_is_learned(tmp_path):
    """The labels are noise, so a score can know one only in the second round."""
    rows = numbered(0, 2000).assign(click=np.random.default_rng(0).integers(2, size=2000))
    options = {"local": True, "model": "lr", "optimizer": "sgd", "lr": 100, "batch": 2000, "no_bias": True}
    once = rayps.train(train=iter([rows]), out=tmp_path / "once", **options)
    assert once.progressive["auc"] == 0.5
    scores = once.model.predict(rows)
    again = rayps.train(train=iter([None, [], rows.to_dict("records")]), out=once.out, resume=True, local=True)
    assert again.rows == 4000
    expected = {
        "rows": 2000,
        "auc": 1,
        "logloss": metrics.log_loss(rows.click, scores),
        "calibration": scores.mean() / rows.click.mean(),
    }
    assert {name: again.progressive[name] for name in expected} == pytest.approx(expected, 1e-4)


def test_the_progressive_window_forgets_old_rows(tmp_path):
    def tables():
        for number in range(40):
            shop = np.arange(1000) % 2
            yield pd.DataFrame({"click": shop if number >= 10 else np.arange(1000) // 2 % 2, "shop": shop})

    result = rayps.train(train=tables(), local=True, out=tmp_path, set={"progressive_rows": 5000})
    assert 5000 <= result.progressive["rows"] < 8000 and result.progressive["auc"] == 1


def test_an_iterables_error_comes_out_after_its_rows_are_saved(tmp_path):
    def tables():
        yield numbered(0, 100)
        raise ConnectionError("the broker has gone")

    events = []
    with pytest.raises(ConnectionError, match="the broker"):
        rayps.train(train=tables(), local=True, out=tmp_path, callbacks=[events.append])
    assert [event["tables"] for event in events if event["event"] == "checkpoint"] == [1]
    assert rayps.load(tmp_path).vectors("row_id", range(100)).any(1).all()


def test_callbacks_get_the_events_of_metrics_jsonl_and_their_errors_come_out(tmp_path):
    events = []
    rayps.train(
        train=numbered(0, 500),
        test=numbered(0, 50),
        passes=2,
        local=True,
        out=tmp_path / "a",
        callbacks=[events.append],
    )
    assert events == [json.loads(line) for line in (tmp_path / "a/metrics.jsonl").read_text().splitlines()]
    with pytest.raises(ZeroDivisionError):
        rayps.train(
            train=(numbered(0, 50) for _ in count()), local=True, out=tmp_path / "b", callbacks=[lambda _: 1 / 0]
        )
    assert rayps.load(tmp_path / "b")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"passes": 2}, "each row once"),
        ({"validation": numbered(0, 50)}, "does not stop early"),
        ({"mode": "owlqn"}, "has no end"),
        ({"train": numbered(0, 5), "follow": True}, "needs folders"),
        ({"train": iter(["a.csv"])}, "must give tables"),
        ({"train": iter([])}, "no data"),
        ({"publish_every": 1}, "needs --publish"),
        ({"publish": os.path.dirname(__file__)}, "nothing but published versions"),
    ],
)
def test_a_refusal_names_the_remedy(options, message, tmp_path):
    with pytest.raises(rayps.InputError, match=message):
        rayps.train(**{"train": iter([numbered(0, 50)]), "local": True, "out": tmp_path} | options)


@pytest.mark.ray
@pytest.mark.slow
def test_an_iterable_trains_and_publishes_by_calls_on_ray(ray_cluster, tmp_path):
    how = {"trainers": 2, "shards": 2, "transport": "rpc", "publish": tmp_path / "live", "publish_every": 0.05}
    result = rayps.train(train=(numbered(2000 * n, 2000) for n in range(60)), out=tmp_path / "run", **how)
    assert result.keys == result.rows == 120_000
    published = rayps.load(tmp_path / "live")
    assert published.version > 1
    np.testing.assert_array_equal(published.predict(numbered(0, 120_000)), result.model.predict(numbered(0, 120_000)))
