"""Running contenders in interleaved rounds, so that a machine whose speed drifts treats them alike."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

Figures = dict[str, float]


@dataclass(frozen=True)
class Contender:
    """A command that prints a JSON object as its last line. Each run starts in a new, empty folder."""

    title: str
    command: Sequence[object]
    figures: Callable[[dict[str, Any]], Figures]  # picks the figures to keep from that object
    env: dict[str, str] = field(default_factory=dict)
    needs: Sequence[Path] = ()  # if one of these is absent, the contender is skipped
    warm_up: bool = False  # run once beforehand, to fill a cache of compiled code


@dataclass
class Results:
    runs: dict[str, list[Figures]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # why

    def values(self, name: str, figure: str) -> list[float]:
        return [run[figure] for run in self.runs.get(name, []) if run.get(figure) is not None]

    def median(self, name: str, figure: str) -> float | None:
        values = self.values(name, figure)
        return statistics.median(values) if values else None


def run_rounds(contenders: dict[str, Contender], rounds: int, cores: int) -> Results:
    """Run each contender once a round. This process, and so every run, is confined to `cores` cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    results = Results()
    for name, contender in contenders.items():
        if absent := [path for path in contender.needs if not path.exists()]:
            results.skipped[name] = f"{absent[0]} is not installed"
            print(f"Skipping {name}: {results.skipped[name]}", file=sys.stderr)
            continue
        results.runs[name] = []
        if contender.warm_up:
            print(f"Warming up {name}", file=sys.stderr)
            _run(contender)
    for number in range(1, rounds + 1):
        for name, runs in results.runs.items():
            runs.append(_run(contenders[name]))
            print(f"Round {number} of {rounds}, {name}: {json.dumps(runs[-1])}", file=sys.stderr)
    return results


def _run(contender: Contender) -> Figures:
    # These would tie OpenBLAS to another processor's kernels, send rayps to another machine, or keep a cache cold.
    unwanted = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "RAY_ADDRESS", "PYTHONDONTWRITEBYTECODE")
    env = {name: value for name, value in os.environ.items() if name not in unwanted} | contender.env
    with TemporaryDirectory() as folder:
        command = [str(word) for word in contender.command]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{contender.title} ended with status {done.returncode}:\n{done.stderr[-4000:]}")
    return contender.figures(json.loads(done.stdout.splitlines()[-1]))
