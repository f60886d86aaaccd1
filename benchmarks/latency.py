"""What a network's delay costs three hosts: their rate, and how long their trainers wait.

Two of the hosts' links go through relay programs, which share this machine's cores. So each delay is compared with
the same relays adding none, and the relays' own CPU time is given.
"""

import contextlib
import statistics
import tempfile
from collections import defaultdict

import psutil

from .criteo_dnn import MODEL
from .generated import click_log
from .hosts import environment, start_ray, submit
from .namespaces import Host, delayed, hosts
from .options import chosen, common_options, count

DELAYS_MS = {"direct": None, "0-ms": 0, "1-ms": 1, "5-ms": 5}  # each way, on each of the two links
COLUMNS = {
    "Round trip, ms": ".1f",
    "Samples/s": ",.0f",
    "Waiting for shards": ".0%",
    "For leases": ".0%",
    "Relays' cores": ".2f",
    "Segments sent again": ".1%",
}
_ROUND_TRIP = """
import socket, statistics, sys, time
def once():
    began = time.perf_counter()
    socket.create_connection((sys.argv[1], 6379)).close()
    return time.perf_counter() - began
print(1000 * statistics.median(once() for _ in range(21)))
"""


def measure(cluster: list[Host], job: list[object], delay_ms: int | None) -> list[float]:
    """Run the job once, and return a figure for each of COLUMNS."""
    env = environment(cluster)
    with contextlib.ExitStack() as stack:
        slowed = [] if delay_ms is None else cluster[1:]
        relays = [psutil.Process(pid) for host in slowed for pid in stack.enter_context(delayed(host, delay_ms))]
        round_trip = float(cluster[1].run("python", "-c", _ROUND_TRIP, cluster[0].address, env=env))
        before = cluster[1].segments()
        run = submit(cluster, env, job)
        sent, again = (now - then for now, then in zip(cluster[1].segments(), before, strict=True))
        relay_s = sum(sum(relay.cpu_times()[:2]) for relay in relays)
    shares = [seconds / run["seconds"] for seconds in (run["shard_wait_seconds"], run["lease_wait_seconds"], relay_s)]
    return [round_trip, run["samples_per_s"], *shares, again / sent]


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--rows", type=count, default=1_000_000)
    parser.add_argument("--flags", default="--set window=32", help="of `rayps train`; by default a long job's window")
    options = parser.parse_args()
    train = click_log(options.cache, options.rows, 0)
    job = ["python", "-m", "rayps", "train", "--train", train, *MODEL.split(), "--trainers=3", "--json"]
    runs = defaultdict(list)
    with hosts(3) as cluster, tempfile.TemporaryDirectory(dir=options.cache) as out:
        start_ray(cluster, environment(cluster))
        for number in range(options.rounds):
            for name, delay_ms in chosen(DELAYS_MS, options.only).items():
                flags = [*options.flags.split(), f"--out={out}/{name}-{number}"]
                runs[name].append(measure(cluster, [*job, *flags], delay_ms))
    print(f"| Links | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    for name, figures in runs.items():
        medians = map(statistics.median, zip(*figures, strict=True))
        print(f"| {name} | {' | '.join(map(format, medians, COLUMNS.values()))} |")


if __name__ == "__main__":
    main()
