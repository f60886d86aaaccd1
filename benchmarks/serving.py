"""`rayps serve` with the small DNN while deltas arrive, beside an empty Serve deployment, on loopback.

A few connections each send their next request once the last is answered.
"""

import asyncio
import json
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from typing import Any

import aiohttp
import requests

from .generated import click_log
from .options import CHECKOUT, chosen, common_options
from .report import Column, Target, print_report
from .rounds import Contender, Figures, run_rounds
from .scoring import CATEGORIES, OF_CANDIDATES, ROWS, frame_of

PORT = 28_000
URL = f"http://127.0.0.1:{PORT}/predict"
CONNECTIONS = 4
SECONDS = 8
ROWS_A_SECOND = 1000  # that the job trains meanwhile
RAYPS = [sys.executable, "-m", "rayps"]


def serve_nothing() -> None:
    from ray import serve

    from rayps.actors.serving import running

    @serve.deployment(max_ongoing_requests=32, logging_config={"enable_access_log": False})
    class Empty:
        async def __call__(self, request: Any) -> dict[str, int]:
            await request.body()
            return {"version": 0}

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # or Ray's proxy would linger, and answer for the next server
    with running(Empty.bind, "127.0.0.1", PORT, "local", print):
        threading.Event().wait()


@contextmanager
def started(*command: object) -> Iterator[None]:
    with subprocess.Popen(list(map(str, command)), stdout=sys.stderr) as process:
        try:
            yield
        finally:
            process.terminate()


def wait_for_server(body: dict[str, Any]) -> None:
    for _ in range(600):
        with suppress(requests.ConnectionError):
            if requests.post(URL, json=body, timeout=60).ok:
                return
        time.sleep(0.2)
    sys.exit("The server did not start.")


async def load(name: str, body: dict[str, Any]) -> Figures:
    data = json.dumps(body).encode()
    seconds = []
    failures = []
    versions = set()
    end = time.perf_counter() + SECONDS

    async def ask(session: aiohttp.ClientSession) -> None:
        while (began := time.perf_counter()) < end:
            try:
                async with session.post(URL, data=data, raise_for_status=True) as reply:
                    versions.add((await reply.json())["version"])
            except aiohttp.ClientError as error:
                failures.append(f"{SECONDS - (end - began):.1f} s into the load: {error}")
            else:
                seconds.append(time.perf_counter() - began)

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(ask(session) for _ in range(CONNECTIONS)))
    print(*failures[:10], sep="\n", file=sys.stderr)
    p99 = 1000 * statistics.quantiles(seconds, n=100)[-1]
    figures = {"rate": len(seconds) / SECONDS, "p99": p99, "failed": len(failures), "versions": len(versions)}
    return {f"{name}_{figure}": value for figure, value in figures.items()}


def measure(bodies: dict[str, dict[str, Any]]) -> Figures:
    wait_for_server(bodies["one"])
    return {key: value for name, body in bodies.items() for key, value in asyncio.run(load(name, body)).items()}


def keep_logging(lines: list[str], stop: threading.Event) -> None:
    for number in count():
        first = number * ROWS_A_SECOND % len(lines)
        Path(f"logs/{number}.tsv").write_text("".join(lines[first : first + ROWS_A_SECOND]))
        if stop.wait(1):
            return


def seconds_until_served(row: dict[str, Any], line: str, key: str) -> float:
    """Write a file with a new key, and wait until that key scores unlike one that was never seen."""
    last = CATEGORIES[-1]
    body = {"rows": [row | {last: key}, row | {last: "never"}]}
    Path(f"logs/{key}.tsv").write_text((line.rpartition("\t")[0] + f"\t{key}\n") * 100)
    began = time.monotonic()
    while True:
        new, unseen = requests.post(URL, json=body, timeout=60).json()["scores"]
        if abs(new - unseen) > 1e-5 * unseen:
            return time.monotonic() - began
        time.sleep(0.02)


def run_once(name: str, train: str) -> Figures:
    rows = json.loads(frame_of(train, ROWS).to_json(orient="records"))
    candidates = [{column: row[column] for column in OF_CANDIDATES} for row in rows]
    bodies = {"one": {"rows": rows[:1]}, "many": {"context": rows[0], "rows": candidates}}
    if name == "empty":
        with started(sys.executable, "-c", f"from {__spec__.name} import serve_nothing; serve_nothing()"):
            return measure(bodies)
    Path("logs").mkdir()
    Path("live").mkdir()
    Path("logs/first.tsv").symlink_to(train)
    with open(train) as file:
        lines = list(islice(file, 50 * ROWS_A_SECOND))
    job = "train --train logs --follow --publish live --publish-every 1 --out run --local --model dnn --dim 16"
    stop = threading.Event()
    with started(*RAYPS, *job.split()), started(*RAYPS, "serve", "live", "--port", PORT, "--address", "local"):
        wait_for_server(bodies["one"])
        threading.Thread(target=keep_logging, args=[lines, stop], daemon=True).start()
        figures = measure(bodies)
        figures["fresh_s"] = max(seconds_until_served(rows[0], lines[0], f"abcdef0{number}") for number in range(3))
        stop.set()
    return figures


def main() -> None:
    parser = common_options(__doc__.splitlines()[0], cores=2)
    parser.add_argument("--once", nargs=2, metavar=("NAME", "TRAIN"), help="only run one contender, once")
    options = parser.parse_args()
    if options.once:
        print(json.dumps(run_once(*options.once)))
        return
    train = click_log(options.cache, 200_000, 0)
    once = [sys.executable, "-m", __spec__.name, "--once"]
    env = {"PYTHONPATH": str(CHECKOUT), "no_proxy": "*"}
    contenders = {
        "empty": Contender("An empty deployment", [*once, "empty", train], dict, env),
        "rayps": Contender("rayps", [*once, "rayps", train], dict, env),
    }
    field = chosen(contenders, options.only)
    print_report(
        f"one replica and {CONNECTIONS} connections",
        field,
        run_rounds(field, options.rounds, options.cores),
        [
            Column("One row, requests/s", "one_rate", ",.0f"),
            Column("p99, ms", "one_p99", ".1f"),
            Column(f"{ROWS} candidates, requests/s", "many_rate", ",.0f"),
            Column("p99, ms", "many_p99", ".1f"),
            Column("Failed, one row", "one_failed", ".0f"),
            Column("Failed, candidates", "many_failed", ".0f"),
            Column("Versions seen", "many_versions", ".0f"),
        ],
        [Target("Seconds from a new file to its scores", "rayps", "fresh_s", 5, at_most=True)],
    )


if __name__ == "__main__":
    main()
