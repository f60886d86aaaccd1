"""What replicas cost a job on two test hosts, and how soon it trains again after one dies and another joins.

It needs root and a network namespace of its own. Ray's health checks are left as they come.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from .changing_cluster import ChangingCluster
from .criteo_dnn import MODEL
from .generated import click_log
from .kills import Job, wait_until, write_counted_job
from .namespaces import hosts
from .options import chosen, common_options, count
from .report import processor

SETTINGS = {"By RPC": "--transport rpc", "With two replicas": "--replicas 2"}


def compare_rates(cluster: ChangingCluster, data: list[object], scratch: str, rounds: int) -> None:
    runs: dict[str, list[dict]] = {title: [] for title in SETTINGS}
    job = [sys.executable, "-m", "rayps", "train", *data, *MODEL.split(), "--address", cluster.address, "--json"]
    for number in range(rounds):
        for place, (title, flags) in enumerate(SETTINGS.items()):
            output = cluster.head.run(*job, *flags.split(), f"--out={scratch}/{number}-{place}", env=cluster.env)
            runs[title].append(json.loads(output.splitlines()[-1]))
    rates = {title: statistics.median(run["samples_per_s"] for run in own) for title, own in runs.items()}
    print(f"Two hosts on {processor()}. Medians.\n\n| | Samples/s | Ratio | AUC |\n|---|--:|--:|--:|")
    for title, rate in rates.items():
        auc = statistics.median(run["test"]["auc"] for run in runs[title])
        print(f"| {title} | {rate:,.0f} | {rate / rates['By RPC']:.2f} | {auc:.4f} |")


def seconds_until_trainers(job: Job, trainers: int, began: float) -> float:
    def has_them() -> bool:
        return [event["trainers"] for event in job.events() if event["event"] == "resize"][-1:] == [trainers]

    wait_until(has_them, f"resize to {trainers} trainers", every_s=0.1)
    return time.monotonic() - began


def time_recovery(cluster: ChangingCluster, scratch: Path, rounds: int) -> None:
    write_counted_job(scratch)
    job = Job(
        scratch, "recovery", cluster.address, "--trainers 2 --min-trainers 1 --replicas 2", cluster.head, cluster.env
    )
    job.start()
    after_death, after_join = [], []
    for _ in range(rounds):
        job.await_progress()
        began = time.monotonic()
        cluster.remove(cluster.workers[0])
        after_death.append(seconds_until_trainers(job, 1, began))
        began = time.monotonic()
        cluster.join()
        after_join.append(seconds_until_trainers(job, 2, began))
    print(f"\nAfter a death, it trained again with two copies in {min(after_death):.0f} to {max(after_death):.0f} s.")
    print(f"From `ray start` on a new host, it trained there in {min(after_join):.0f} to {max(after_join):.0f} s.")


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--rows", type=count, default=2_000_000)
    options = parser.parse_args()
    parts = chosen(dict.fromkeys(["rates", "recovery"]), options.only)
    train, test = click_log(options.cache, options.rows, 0), click_log(options.cache, options.rows // 10, 1)
    with hosts(1) as (head,), TemporaryDirectory(dir=options.cache) as scratch:
        cluster = ChangingCluster(head, ray_settings={})
        try:
            cluster.join()
            cluster.join()
            if "rates" in parts:
                compare_rates(cluster, ["--train", train, "--test", test], scratch, options.rounds)
            if "recovery" in parts:
                time_recovery(cluster, Path(scratch), options.rounds)
        finally:
            cluster.close()


if __name__ == "__main__":
    main()
