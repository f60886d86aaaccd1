"""criteo-dnn on a Ray cluster of three hosts, through `ray job submit`: its calls, its bytes and its AUC.

The hosts share this machine's cores, so their rates say little. The counts are those of real machines.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .criteo_dnn import MODEL
from .generated import click_log
from .namespaces import Host, hosts
from .options import chosen, common_options, count

BIN = Path(sys.executable).parent
SETTINGS = {
    "usual": "",
    "2-shards": "--shards 2",
    "4-shards": "--shards 4",
    "8-shards": "--shards 8",
    "6-trainers": "--trainers 6",
    "16-bits": "--set sparse_table.0.wire_precision=BFLOAT16",
    "geo": "--mode geo",
}


def start_ray(cluster: list[Host], env: dict[str, str]) -> None:
    for host in cluster:
        role = "--head --port=6379" if host is cluster[0] else f"--address={cluster[0].address}:6379"
        flags = f"{role} --node-ip-address={host.address} --num-cpus=1 --object-store-memory=1000000000"
        host.run("sh", "-c", f"ray start {flags} >/tmp/start.log 2>&1 || (cat /tmp/start.log; false)", env=env)


def submit(cluster: list[Host], env: dict[str, str], job: list[object]) -> dict:
    """Also watch which files each host maps."""
    command = cluster[0].command("ray", "job", "submit", "--address", "http://127.0.0.1:8265", "--", *job)
    mapped: list[set[tuple[str, str]]] = [set() for _ in cluster]
    with tempfile.TemporaryFile("w+") as log:
        submitted = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        while submitted.poll() is None:
            for own, host in zip(mapped, cluster, strict=True):
                own |= host.mapped_files()
            time.sleep(1)
        log.seek(0)
        output = log.read()
    if submitted.returncode:
        raise SystemExit(output[-4000:])
    for part in 0, 1:  # devices, and folders
        by_host = [{file[part] for file in own} for own in mapped]
        if not all(by_host) or len(set.union(*by_host)) < sum(map(len, by_host)):
            raise SystemExit(f"FAILED: each host must map files, and only its own: {mapped}")
    return json.loads(next(line for line in output.splitlines() if line.startswith('{"')))


def environment(cluster: list[Host]) -> dict[str, str]:
    direct = ",".join(["127.0.0.1", "localhost", *(host.address for host in cluster)])
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "no_proxy": direct, "NO_PROXY": direct}
    return env | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_USAGE_STATS_ENABLED": "0"}


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--rows", type=count, default=4_000_000)
    options = parser.parse_args()
    settings = chosen(SETTINGS, options.only)
    train, test = click_log(options.cache, options.rows, 0), click_log(options.cache, options.rows // 10, 1)
    job = ["python", "-m", "rayps", "train", "--train", train, "--test", test, *MODEL.split(), "--json"]
    with hosts(3) as cluster, tempfile.TemporaryDirectory(dir=options.cache) as out:
        env = environment(cluster)
        alone = json.loads(cluster[0].run(*job, "--trainers=1", "--local", f"--out={out}/alone", env=env))
        start_ray(cluster, env)
        print(f"One local trainer reaches AUC {alone['test']['auc']:.4f} on {options.rows:,} rows.\n")
        print("| Three hosts | Samples/s | AUC | Calls a 1,000 samples | Bytes a sample | Dense bytes |")
        print("|---|--:|--:|--:|--:|--:|")
        for name, flags in settings.items():
            run = submit(cluster, env, [*job, "--trainers=3", *flags.split(), f"--out={out}/{name}"])
            calls, sent, dense = (run[count] / run["rows"] for count in ("calls", "wire_bytes", "dense_wire_bytes"))
            cells = f"{run['samples_per_s']:,.0f} | {run['test']['auc']:.4f} | {1000 * calls:.2f}"
            print(f"| {name} | {cells} | {sent:,.0f} | {dense:,.0f} |", flush=True)
    print("\nNo host mapped another's memory.")


if __name__ == "__main__":
    main()
