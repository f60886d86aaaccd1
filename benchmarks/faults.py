"""Change a cluster of test hosts at random moments, and check that nothing hangs, is lost or counts twice.

Nodes die, are cut off, drain and join, and processes are killed, under jobs that save all the time and under a Cluster
that is saved and resized. A join or a resize is not waited for, so the next fault often comes while rows move.
It needs root and a network namespace of its own.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from .changing_cluster import ChangingCluster
from .kills import ROWS, Job, actors, lost_and_repeated, wait_until, write_counted_job
from .namespaces import Host, hosts, started_by
from .options import CHECKOUT, chosen, count, folder

MOST_WORKERS = 3
LOSSES = ["death", "partition", "drain"]
REPEATS_FOR_A_TRAINER = 2 * 16_384 + 4 * 8 * 256  # two leases and four windows
# With Ray's own settings, it takes a minute to give up a host that has vanished. With these it takes about 4 s.
QUICK_VERDICTS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    "health_check_timeout_ms": 1000,
    "health_check_failure_threshold": 3,
}
JOBS = {
    "downpour": "--replicas 2",
    "sync": "--replicas 2 --mode sync",
    "geo": "--replicas 2 --mode geo",
    "disk": "--replicas 2 --memory 8MB --disk /tmp/rows",
    "no-replicas": "",
}


class JobUnderFaults:
    faults = ("kill", "interruption")
    roles = ("SparseShard", "DenseShard", "PullDense", "Trainer")

    def __init__(self, cluster: ChangingCluster, scratch: Path, name: str) -> None:
        write_counted_job(scratch)
        flags = f"--trainers {MOST_WORKERS} --min-trainers 1 --set window=8 {JOBS[name]}"
        self._name = name
        self._job = Job(scratch, name, cluster.address, flags, cluster.head, cluster.env)
        self._job.start()
        self._job.await_progress()

    def joined(self, host: Host) -> None:
        pass

    def cut_off(self, host: Host) -> None:
        self.recover()

    def recover(self) -> None:
        """Wait for checkpoints that were begun after the job had looked at its nodes, as it does once a second."""
        time.sleep(1.5)
        self._job.await_progress()

    def check(self, faults: Counter) -> str:
        self.recover()
        events = self._job.events()
        passes, figures = self._job.finish()
        lost, twice = lost_and_repeated(self._job.run, passes)
        trainers_lost = faults["death"] + faults["partition"] + faults["kill"]
        allowed = 0 if self._name == "sync" else REPEATS_FOR_A_TRAINER * trainers_lost
        pauses = [event["paused_seconds"] for event in events if event["event"] == "resize"]
        outcome = (
            f"In {passes} passes over {ROWS:,} rows: {lost} lost, {twice:,} repeated of {allowed:,} allowed, "
            f"{figures['rollbacks']} rollbacks, {len(pauses)} resizes"
        )
        if pauses:
            outcome += f" of {statistics.median(pauses):.1f} s (median) and {max(pauses):.1f} s at most"
        if lost or twice > allowed or (figures["rollbacks"] and JOBS[self._name]):
            raise SystemExit(f"FAILED: {outcome}")
        return outcome


class ClusterUnderFaults:
    """Each host pushes ones to keys of its own, so every key must equal its host's acknowledgements."""

    faults = ("kill", "interruption", "resize", "resize")
    roles = ("SparseShard", "DenseShard")

    def __init__(self, cluster: ChangingCluster, scratch: Path, name: str) -> None:
        self._cluster, self._scratch = cluster, scratch
        self._pushers: list[subprocess.Popen] = []
        self._when_cut_off: dict[int, list[int]] = {}
        self._numbers: dict[Host, int] = {}
        self.joined(cluster.head)
        self.recover()
        for host in cluster.workers:
            self.joined(host)

    def joined(self, host: Host) -> None:
        number = self._numbers[host] = len(self._pushers)
        program = [sys.executable, CHECKOUT / "benchmarks/pusher.py", self._cluster.address, number, self._scratch]
        with (self._scratch / f"{number}.log").open("w") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
            self._pushers.append(subprocess.Popen(host.command(*program), env=self._cluster.env, text=True, **streams))

    def _ask(self, *command: object):
        def replies() -> list[str]:
            log = (self._scratch / "0.log").read_text()
            if "Traceback" in log:
                raise SystemExit(f"FAILED:\n{log[-4000:]}")
            return [line for line in log.splitlines(keepends=True) if line.startswith("reply ") and line[-1] == "\n"]

        before = len(replies())
        print(json.dumps(command), file=self._pushers[0].stdin, flush=True)
        wait_until(lambda: len(replies()) > before, f"answer to {command[0]}", every_s=0.1)
        return json.loads(replies()[-1].removeprefix("reply "))

    def _acknowledged(self, pusher: int) -> int:
        notes = self._scratch / f"{pusher}.notes"
        return notes.stat().st_size if notes.exists() else 0

    def resize(self, shards: int) -> None:
        self._ask("resize", shards)

    def cut_off(self, host: Host) -> None:
        self.recover()
        self._when_cut_off[self._numbers[host]] = self._ask("counts", self._numbers[host])

    def recover(self) -> None:
        self._ask("await_copies")
        before = self._acknowledged(0)
        wait_until(lambda: self._acknowledged(0) >= before + 2, "push")

    def check(self, faults: Counter) -> str:
        self.recover()
        for host in self._cluster.workers:
            if self._pushers[self._numbers[host]].poll() is not None:
                log = (self._scratch / f"{self._numbers[host]}.log").read_text()
                raise SystemExit(f"FAILED: a pusher on a live host has ended:\n{log[-4000:]}")
            started_by(self._pushers[self._numbers[host]]).kill()
        if not self._ask("finish"):
            raise SystemExit("FAILED: a dense push or a row that nobody pushed to was lost or doubled")
        for number in range(len(self._pushers)):
            counts, acknowledged = self._ask("counts", number), self._acknowledged(number)
            possible = {acknowledged, acknowledged + 1} if number else {acknowledged}  # it died in the middle of one
            if not set(counts) <= possible:
                raise SystemExit(f"FAILED: pusher {number} had {acknowledged} acknowledged, and made {set(counts)}")
            if counts != self._when_cut_off.get(number, counts):
                raise SystemExit(f"FAILED: pusher {number} wrote after its node had been given up")
        pushes = sum(map(self._acknowledged, range(len(self._pushers))))
        return f"{pushes:,} acknowledged pushes from {len(self._pushers)} hosts, each counted once"


Subject = JobUnderFaults | ClusterUnderFaults


def inject(fault: str, cluster: ChangingCluster, subject: Subject, chance: random.Random) -> None:
    """After a loss, wait until the second copies have been made again: two losses at once are not survived."""
    host = chance.choice(cluster.workers)
    match fault:
        case "join":
            subject.joined(cluster.join())
        case "resize":
            subject.resize(chance.randint(1, 4))
        case "drain":
            cluster.drain(host)
        case "death":
            cluster.remove(host)
        case "partition":
            host.set_link("down")
            cluster.await_verdict(host)
            subject.cut_off(host)
            host.set_link("up")
            time.sleep(1)
            cluster.remove(host)
        case "interruption":  # too short for Ray to give the node up
            host.set_link("down")
            time.sleep(chance.uniform(0.1, 0.6))
            host.set_link("up")
        case "kill":

            def victims() -> list:
                return [each for host in cluster.workers for role in subject.roles for each in actors(role, host.pid)]

            wait_until(victims, "process to kill")
            chance.choice(victims()).kill()
    if fault in (*LOSSES, "kill"):
        subject.recover()


def torment(name: str, kind: type[Subject], faults: int, cache: Path, chance: random.Random) -> None:
    done: Counter = Counter()
    with hosts(1) as (head,), TemporaryDirectory(dir=cache) as scratch:
        cluster = ChangingCluster(head, QUICK_VERDICTS)
        try:
            cluster.join()
            cluster.join()
            subject = kind(cluster, Path(scratch), name)
            while done.total() < faults:
                workers = len(cluster.workers)
                fault = chance.choice([*kind.faults, *LOSSES * (workers > 1), *["join"] * 3 * (workers < MOST_WORKERS)])
                time.sleep(chance.uniform(0, 2))
                print(f"{time.strftime('%X')} {name}, {workers} workers: {fault}", file=sys.stderr)
                inject(fault, cluster, subject, chance)
                done[fault] += 1
            outcome = subject.check(done)
        except SystemExit:
            for log in Path(scratch).glob("*.log"):
                print(f"The end of {log.name}:\n{log.read_text()[-3000:]}", file=sys.stderr)
            raise
        finally:
            cluster.close()
    listed = ", ".join(f"{times} {fault}" for fault, times in sorted(done.items()))
    print(f"{name}: {listed}. {outcome}.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=count, default=30, help="for each job; the Cluster has as many as they all")
    parser.add_argument("--only", metavar="NAME,NAME")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=folder, default=CHECKOUT / ".build/bench", help="a folder that is not in /tmp")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    subjects = {"cluster": ClusterUnderFaults} | dict.fromkeys(JOBS, JobUnderFaults)
    for name, kind in chosen(subjects, options.only).items():
        faults = options.faults * (1 if name in JOBS else len(JOBS))
        torment(name, kind, faults, options.cache, random.Random(f"{name} {options.seed}"))


if __name__ == "__main__":
    main()
