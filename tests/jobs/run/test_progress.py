import io
import logging
import subprocess
import sys

import pytest

import rayps
from rayps.jobs.report.diagnostics import logger
from rayps.jobs.run.progress import ProgressBar

HALFWAY = {"event": "progress", "rows": 5000, "seconds": 50.0, "loss": 0.25}
STATE = "5,000 rows, 100 a second, loss 0.2500"


@pytest.fixture
def screen(capsys, monkeypatch):
    """Call it to make standard error a terminal. What it returns gives the lines that are left on that terminal."""

    def lines():
        shown = []
        for written in capsys.readouterr().err.split("\n"):
            line = ""
            for text in written.split("\r"):
                line = text + line[len(text) :]
            shown.append(line.rstrip())
        return shown

    def attach(columns=100):
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        monkeypatch.setenv("COLUMNS", str(columns))
        return lines

    return attach


@pytest.mark.parametrize("columns", [100, 40])
def test_a_terminal_has_one_bar_below_all_other_lines(screen, columns):
    lines = screen(columns)
    progress = ProgressBar(10_000)
    for event in (HALFWAY, {"event": "line", "text": "News"}, HALFWAY):
        progress.show(event)
    logging.getLogger("rayps").warning("Retrying")
    progress.close()
    logger.info("Done")
    bar = f" 50% |{'█' * 10}{' ' * 10}| {STATE}, 0:00:50 left"
    assert lines() == ["News", "Retrying", bar[: columns - 1].rstrip(), "Done", ""]


@pytest.mark.parametrize(("finished", "bar"), [(False, STATE), (True, f"100% |{'█' * 20}| {STATE}")])
def test_a_job_of_unknown_length_has_a_bar_only_at_its_end(screen, finished, bar):
    lines = screen()
    progress = ProgressBar(0)
    progress.show(HALFWAY)
    if finished:
        progress.finish()
    progress.close()
    assert lines() == [bar, ""]


def test_tqdm_is_imported_for_a_bar_alone_and_leaves_no_thread_or_process_lock():
    program = f"""if True:
        import sys, threading
        from rayps.jobs.run.progress import ProgressBar
        for on_terminal in (False, True):
            sys.stderr.isatty = lambda: on_terminal
            progress = ProgressBar(10_000)
            progress.show({HALFWAY})
            progress.show(dict(event="line", text="News"))
            progress.close()
            print("tqdm" in sys.modules, threading.active_count(), "multiprocessing.synchronize" in sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.stdout == "False 1 False\nTrue 1 False\n", done.stderr


def test_a_job_at_the_level_of_warnings_shows_only_those(screen, clicks, tmp_path, caplog):
    lines = screen()
    caplog.set_level(logging.WARNING, "rayps")
    rayps.train(train=clicks["train"], model="lr", passes=1, local=True, out=tmp_path, resume=True)
    assert lines() == [f"{tmp_path} has no checkpoint yet, so the run starts from the beginning.", ""]


@pytest.mark.parametrize("stream", [None, io.TextIOWrapper(io.BytesIO())])
def test_a_job_needs_no_standard_error(clicks, tmp_path, monkeypatch, stream):
    if stream:
        stream.close()
    monkeypatch.setattr(sys, "stderr", stream)
    assert rayps.train(train=clicks["train"], model="lr", passes=1, local=True, out=tmp_path).rows == 4000


def test_a_log_has_a_few_plain_lines(capsys, monkeypatch):
    clock = [0]
    monkeypatch.setattr("rayps.jobs.run.progress.time.monotonic", lambda: clock[0])
    for expected_rows in (10_000, 0):
        progress = ProgressBar(expected_rows)
        for _ in range(7):
            clock[0] += 1
            progress.show(HALFWAY)
    progress.finish()
    assert capsys.readouterr().err == f"50%: {STATE}, 0:00:50 left\n{STATE}\n100%: {STATE}\n"
