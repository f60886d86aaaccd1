"""Does a job learn the same model on many nodes? Test AUC and calibration with default settings, beside one trainer's.

The nodes are simulated by `nodes.py`, or with --ray are real Ray nodes on this machine.
"""

import argparse
import contextlib
import functools
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import rayps

from .generated import click_log
from .nodes import Machines, simulate
from .options import CHECKOUT, chosen, count, folder

_TEST_ROWS = 400_000
_LATE_S = 0.016  # eight steps
UNFITTED = {  # what one node gets
    "updater.learning_rate.base_lr": 0.001,
    "sparse_table.0.updater.learning_rate.base_lr": 0.05,
    "window": 32,
    "trainer.pull_dense_param.threshold": 8,
    "hot_key_count": 0,
    "pull_share": 1,
}


@dataclass(frozen=True)
class Case:
    """A job, and the cluster that it is compared on. With no `rows`, it trains on the sample of Criteo's log."""

    machines: Machines
    rows: int = 4_000_000
    model: str = "dnn"
    batch: int = 512
    options: dict[str, Any] = field(default_factory=dict)  # that the lone trainer does not get


CASES = {
    "8": Case(Machines(8)),
    "16": Case(Machines(16)),
    "32": Case(Machines(32), 8_000_000),
    "4x8": Case(Machines(4, cpus=8), 8_000_000),
    "4x8-short": Case(Machines(4, cpus=8)),
    "4x8-deepfm": Case(Machines(4, cpus=8), 8_000_000, "deepfm"),
    "4x8-lr": Case(Machines(4, cpus=8), 8_000_000, "lr"),
    "8-long": Case(Machines(8), 8_000_000, "deepfm"),
    "5-short": Case(Machines(5), 1_000_000, "deepfm"),
    "1x16": Case(Machines(1, cpus=16)),
    "8-late": Case(Machines(8, dense_call_s=_LATE_S)),
    "16-late": Case(Machines(16, dense_call_s=_LATE_S)),
    "8-uneven": Case(Machines(8, speed_spread=0.3)),
    **{f"{nodes}-{model}": Case(Machines(nodes), model=model) for model in ("deepfm", "lr") for nodes in (8, 16)},
    **{f"32-{model}": Case(Machines(32), 8_000_000, model) for model in ("deepfm", "lr")},
    **{f"{nodes}-geo": Case(Machines(nodes), options={"mode": "geo"}) for nodes in (8, 16)},
    "8-unfitted": Case(Machines(8), options={"set": UNFITTED}),
    "16-not-extrapolated": Case(Machines(16), options={"set": {"hot_key_count": 0}}),
    # The sample is small, so it takes small batches to give each trainer as many steps as above.
    **{f"criteo-{model}": Case(Machines(8), 0, model, batch=8) for model in ("dnn", "deepfm", "lr")},
}


@contextlib.contextmanager
def ray_nodes(machines: Machines) -> Iterator[None]:
    """Connect to a new cluster of real Ray nodes, which share this machine's cores."""
    import ray
    from ray.cluster_utils import Cluster

    node = {"num_cpus": machines.cpus, "object_store_memory": 200_000_000}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        for _ in range(machines.nodes - 1):
            cluster.add_node(**node)
        ray.init(cluster.address, log_to_driver=False)
        yield
    finally:
        ray.shutdown()
        cluster.shutdown()


def on_ray(machines: Machines, **options: Any) -> dict[str, Any]:
    with ray_nodes(machines), tempfile.TemporaryDirectory() as out:
        result = rayps.train(**options, out=out)
    if len(result.keys_by_shard) != machines.nodes:
        raise SystemExit(f"FAILED: the job ran on {len(result.keys_by_shard)} of the {machines.nodes} nodes")
    return result.test


def simulated(machines: Machines, **options: Any) -> dict[str, Any]:
    return simulate(machines, **options)[1]["test"]


@functools.cache
def alone(**options: Any) -> dict[str, Any]:
    return simulated(Machines(), **options)


def files(case: Case, options: argparse.Namespace) -> tuple[Path, Path]:
    if case.rows:
        return click_log(options.cache, case.rows, 0), click_log(options.cache, _TEST_ROWS, 1)
    return options.data / "criteo/train.tsv.gz", options.data / "criteo/test.tsv.gz"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="NAME,NAME", help=f"of {', '.join(CASES)}")
    parser.add_argument("--ray", action="store_true", help="use real nodes, whose delays are their own")
    parser.add_argument("--seeds", type=count, default=1, help="give the mean of so many")
    parser.add_argument("--cache", type=folder, default=CHECKOUT / ".build/bench", help="where generated data is kept")
    parser.add_argument("--data", type=folder, default=CHECKOUT.parent / "shared/data", help="has criteo/*.tsv.gz")
    options = parser.parse_args()
    run = on_ray if options.ray else simulated
    print("| Case | One trainer | AUC | Lost | Calibration |\n|---|--:|--:|--:|--:|")
    for name, case in chosen(CASES, options.only).items():
        train, test = files(case, options)
        if not train.exists():
            print(f"| {name} | needs {train} | | | |")
            continue
        job = {"train": train, "test": test, "model": case.model, "batch": case.batch, "passes": 1}
        seeds = range(options.seeds)
        one = statistics.mean(alone(**job, seed=seed)["auc"] for seed in seeds)
        runs = [run(case.machines, **job, **case.options, seed=seed) for seed in seeds]
        auc, calibration = (statistics.mean(each[figure] for each in runs) for figure in ("auc", "calibration"))
        print(f"| {name} | {one:.4f} | {auc:.4f} | {one - auc:.4f} | {calibration:.3f} |", flush=True)


if __name__ == "__main__":
    main()
