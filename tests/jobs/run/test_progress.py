import sys

from rayps.jobs.run.progress import ProgressBar

HALFWAY = {"event": "progress", "rows": 5000, "seconds": 50.0, "loss": 0.25}
STATE = "5,000 rows, 100 a second, loss 0.2500"


def test_a_terminal_has_one_bar_that_other_lines_replace(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "100")
    progress = ProgressBar(10_000)
    for event in (HALFWAY, {"event": "line", "text": "News"}, HALFWAY):
        progress.show(event)
    progress.close()
    bar = f"\r 50% |{'█' * 10}{' ' * 10}| {STATE}, 0:00:50 left\x1b[K"
    assert capsys.readouterr().err == f"{bar}\r\x1b[KNews\n{bar}\n"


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
