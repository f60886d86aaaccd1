"""Kill a job's processes at random moments, and check by arithmetic that nothing hangs, is lost or counts twice.

Every row has a key of its own, which counts how often it is trained. Then a shard of a Cluster is killed under pushes.
"""

import argparse
import contextlib
import json
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
import ray

import rayps
from rayps.tables.saved import open_served, read_manifest
from rayps.workers.coordinator.checkpoints import Checkpoints

from .namespaces import Host, started_by
from .options import count

ROWS, PATIENCE_S = 200_000, 180
VICTIMS = ["SparseShard", "SparseShard", "DenseShard", "PullDense", "Trainer", "Trainer", "driver"]
# Flags, and whom to spare. A row may be trained twice only after the death of a trainer that is not synchronous.
JOBS = {
    "sync": ("--mode sync --transport rpc", ""),
    "downpour-rpc": ("--transport rpc", "Trainer"),
    "downpour": ("", ""),
    "geo": ("--mode geo --transport rpc", ""),
}


def actors(role: str, ancestor: int | None = None) -> list[psutil.Process]:
    """Among the descendants of this process, or of another that it has started."""
    found = []
    for process in psutil.Process(ancestor).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "".join(process.cmdline()[:1]).partition(".")[0].strip() == f"ray::{role}":
                found.append(process)
    return found


def wait_until(condition, what: str, every_s: float = 0.02) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"FAILED: no {what} in {PATIENCE_S} s")
        time.sleep(every_s)


def write_counted_job(folder: Path) -> None:
    (folder / "rows.libsvm").write_text("".join(f"{key % 2} {key}:1\n" for key in range(1, ROWS + 1)))
    (folder / "job.conf").write_text(
        'model: "lr" full_checkpoint_every: 3 sparse_table { name: "embedding" counters: true }'
    )


def lost_and_repeated(run: Path, passes: int) -> tuple[int, int]:
    """How many times a row was trained less, and more, than once a pass."""
    files = (run / "model").glob("sparse-*-rows-*")
    shows = np.concatenate([np.stack(pq.read_table(file)["value"].to_numpy())[:, 0] for file in files]).astype(int)
    return int((passes - shows).clip(0).sum()) + passes * (ROWS - len(shows)), int((shows - passes).clip(0).sum())


class Job:
    """The counted job in `folder`, with its driver here or on a test host."""

    def __init__(
        self, folder: Path, name: str, address: str, flags: str, host: Host | None = None, env: dict | None = None
    ) -> None:
        self.run, self._log = folder / name, folder / f"{name}.log"
        self._host, self._env = host, env
        flags = f"--model lr --batch 256 --checkpoint-every 0.3 --resume --json {flags}"
        files = [folder / "job.conf", "--train", folder / "rows.libsvm", "--out", self.run, "--address", address]
        command = [sys.executable, "-m", "rayps", "train", *files, *flags.split()]
        self._command = host.command(*command) if host else command

    def start(self, passes: int = 1_000_000) -> None:
        with self._log.open("w") as log:
            command = [*self._command, "--passes", str(passes)]
            self.driver = subprocess.Popen(command, stdout=log, stderr=log, env=self._env)

    def events(self) -> list[dict]:
        return [json.loads(line) for line in (self.run / "metrics.jsonl").read_text().split("\n")[:-1]]

    def await_progress(self) -> None:
        def saves() -> int:
            if self.driver.poll() is not None:
                raise SystemExit(f"FAILED: the job ended:\n{self._log.read_text()[-3000:]}")
            return self._log.read_text().count("Checkpoint at")

        before = saves()
        wait_until(lambda: saves() >= before + 2, f"checkpoint of {self.run.name}")  # one may have been under way

    def kill_driver(self) -> None:
        self.driver.kill()
        self.driver.wait()
        wait_until(lambda: not any(map(actors, ["Coordinator", *VICTIMS])), "end of the killed driver's actors")
        for checkpoint in Checkpoints(str(self.run)).whole():
            open_served(checkpoint)  # verifies every checksum

    def finish(self) -> tuple[int, dict]:
        """Stop it, and let it complete the pass that it was in."""
        (started_by(self.driver) if self._host else self.driver).terminate()
        if self.driver.wait(PATIENCE_S) != 128 + signal.SIGTERM:
            raise SystemExit(f"FAILED: SIGTERM gave no checkpoint:\n{self._log.read_text()[-3000:]}")
        passes = read_manifest(Checkpoints(str(self.run)).latest()).extra["position"]["pass"] + 1
        self.start(passes)
        if self.driver.wait(PATIENCE_S):
            raise SystemExit(f"FAILED: the job did not finish:\n{self._log.read_text()[-3000:]}")
        return passes, json.loads(next(line for line in self._log.read_text().splitlines() if line.startswith("{")))


def torment(job: Job, victims: list[str], chance: random.Random) -> None:
    job.start()
    try:
        for victim in victims:
            job.await_progress()
            time.sleep(chance.uniform(0, 0.5))
            if victim == "driver":
                job.kill_driver()
                job.start()
            else:
                wait_until(lambda victim=victim: actors(victim), victim)
                chance.choice(actors(victim)).kill()
        job.await_progress()
        passes, figures = job.finish()
    finally:
        job.driver.kill()
    lost, twice = lost_and_repeated(job.run, passes)
    replayed = figures["rows"] - passes * ROWS
    allowed = 0 if job.run.name == "sync" else min(replayed, 65_536 * victims.count("Trainer"))
    killed = ", ".join(f"{times} {victim}" for victim, times in sorted(Counter(victims).items()))
    print(f"{job.run.name}: killed {killed}. In {passes} passes: {lost} rows lost, {twice} twice, {replayed} replays.")
    if lost or twice > allowed:
        raise SystemExit("FAILED")


def restart_times(kills: int, chance: random.Random) -> list[float]:
    """Pushes of 1 to old and new keys, so that the shard is inserting and growing when it dies."""
    times, pushes, old = [], 0, np.arange(1000)
    with rayps.Cluster(shards=1, transport="rpc") as cluster:
        table = cluster.sparse_table("totals", dim=16, optimizer="sum", init=0.0)
        for _ in range(kills):
            (shard,) = actors("SparseShard")
            killer = subprocess.Popen(["sh", "-c", f"sleep {chance.uniform(0.05, 0.3):.3f}; kill -9 {shard.pid}"])
            longest = 0.0
            while True:
                was_dead, began = killer.poll() is not None, time.monotonic()
                table.push(np.concatenate([old, 1000 + 5000 * pushes + np.arange(5000)]), np.ones((6000, 16)))
                pushes, longest = pushes + 1, max(longest, time.monotonic() - began)
                if was_dead:
                    break
            times.append(longest)
        new = table.pull(1000 + np.arange(5000 * pushes), create=False)
        if (table.pull(old) != pushes).any() or (new != 1).any():
            raise SystemExit("FAILED: a push was lost or doubled")
    print(f"Cluster: killed {kills} SparseShard under {pushes} pushes, each counted once.")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=count, default=25, help="for each job")
    parser.add_argument("--shard-kills", type=count, default=10, help="of the Cluster's shard")
    parser.add_argument("--jobs", default=",".join(JOBS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    address = ray.init("local", num_cpus=2, include_dashboard=False, log_to_driver=False).address_info["gcs_address"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_counted_job(folder)
        for name in options.jobs.split(","):
            victims = [victim for victim in VICTIMS if victim != JOBS[name][1]]
            drawn = (list(dict.fromkeys(victims)) + chance.choices(victims, k=options.kills))[: options.kills]
            chance.shuffle(drawn)
            torment(Job(folder, name, address, f"--trainers 2 --shards 2 {JOBS[name][0]}"), drawn, chance)
    times = restart_times(options.shard_kills, chance)
    print(f"It served again after {statistics.median(times):.1f} s (median), and {max(times):.1f} s at most.")


if __name__ == "__main__":
    main()
