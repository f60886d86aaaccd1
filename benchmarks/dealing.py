"""How many rows a second the coordinator can deal out, to stand-in trainers that answer without training.

The coordinator is the real one. With `ray`, one actor stands in for all the trainers, so every lease costs a real call.
With `in-process` they answer one at a time, which is the worst case for work that grows with their number.
"""

import argparse
import pickle
import tempfile
import time
from collections import defaultdict, deque
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import ray

from rayps.actors.runtime.channel import ActorChannel
from rayps.feeds.detection.inspect import inspect_file
from rayps.jobs.compiler.spec import compile_job
from rayps.jobs.config.builder import JobBuilder, finish_job
from rayps.jobs.options import parse_options
from rayps.tables.service.remote import Channel
from rayps.workers.messages import Progress, TrainReply, TrainRequest
from rayps.workers.runtime.local import LocalLauncher
from rayps.workers.service import Coordinator

from .generated import click_log
from .options import CHECKOUT, count, folder

_FILE_ROWS = 1_000_000
_BATCH_ROWS = 512


class StandIns:
    """Answers for any number of trainers. Each has trained its lease as soon as it gets it."""

    def __init__(self) -> None:
        self._progress: defaultdict[int, Progress] = defaultdict(Progress)
        self._inspect = cache(inspect_file)

    def answer(self, rank: int, method: str, *arguments: Any) -> Any:
        if method == "train":
            return self._train(rank, *arguments)
        if method == "inspect":
            return [replace(self._inspect(path)) for path in arguments[0]]  # each is sent as a file of its own
        return "float32" if method == "precision" else True

    def _train(self, rank: int, request: TrainRequest) -> TrainReply:
        rows = _rows_in(request.lease.split) if request.lease else 0
        before = self._progress[rank]
        after = self._progress[rank] = Progress(before.step + rows // _BATCH_ROWS, before.rows + rows)
        return TrainReply(after, after, rows, 0, after.rows, 0.5 * rows, rows, [], 0, 0, 0)


def _rows_in(split: Any) -> int:
    """Return the rows in a split's byte ranges, by their share of the file."""
    return sum(_FILE_ROWS * block.size // block.file_format.size for block in split.blocks)


class OneAtATime:
    """A channel to stand-ins of this process. A request to train waits until `answer_next` gets to it."""

    def __init__(self) -> None:
        self._stand_ins = StandIns()
        self._waiting: deque[tuple[Future, bytes]] = deque()

    def call(self, method: str, *arguments: Any) -> Future:
        reply: Future = Future()
        if arguments[1] == "train":
            self._waiting.append((reply, pickle.dumps(arguments)))
        else:
            reply.set_result(self._stand_ins.answer(*arguments))
        return reply

    def answer_next(self) -> None:
        if self._waiting:
            reply, arguments = self._waiting.popleft()
            reply.set_result(self._stand_ins.answer(*pickle.loads(arguments)))


class _OneRank:
    """A channel to one of the stand-ins."""

    def __init__(self, channel: Channel, rank: int) -> None:
        self._channel = channel
        self._rank = rank

    def call(self, method: str, *arguments: Any) -> Future:
        return self._channel.call("answer", self._rank, method, *arguments)


class StandInLauncher(LocalLauncher):
    """Starts real shards, and stand-ins for the trainers."""

    def __init__(self, stand_ins: Channel) -> None:
        super().__init__()
        self._stand_ins = stand_ins

    def start(self, kind: type, name: str, node: str, arguments: Any, *, rank: int | None = None) -> Channel:
        return super().start(kind, name, node, arguments) if rank is None else _OneRank(self._stand_ins, rank)

    def check(self) -> None:
        if isinstance(self._stand_ins, OneAtATime):  # the coordinator calls this each time that it has waited
            self._stand_ins.answer_next()


def deal(stand_ins: Channel, train: Path, trainers: int, rows: int) -> tuple[float, float]:
    """Return the rows dealt a second, and the microseconds of this process's CPU time for a thousand rows."""
    job, inputs, _ = JobBuilder(None, parse_options({"train": train, "trainers": trainers, "passes": 1})).resolve()
    finish_job(job, inputs, free_cpus=None, nodes=1)
    inputs = inputs._replace(train=[*inputs.train] * (rows // _FILE_ROWS), rows=rows)
    with tempfile.TemporaryDirectory() as out:
        began = time.process_time()
        result = Coordinator(lambda: StandInLauncher(stand_ins)).run(
            compile_job(job, inputs, local=True, out=out), inputs
        )
        cpu_s = time.process_time() - began
    return result["samples_per_s"], 1e9 * cpu_s / result["rows"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainers", type=count, nargs="+", default=[8, 64, 512])
    parser.add_argument("--rows", type=count, default=400_000_000, help="one file, named many times over")
    parser.add_argument("--cache", type=folder, default=CHECKOUT / ".build/bench", help="where generated data is kept")
    options = parser.parse_args()
    train = click_log(options.cache, _FILE_ROWS, 0)
    ray.init("local", include_dashboard=False, log_to_driver=False)
    actor = ray.remote(enable_task_events=False)(StandIns)
    channels = {"in-process": OneAtATime, "ray": lambda: ActorChannel(actor.remote(), "the stand-ins")}
    deal(OneAtATime(), train, 1, _FILE_ROWS)  # loads the kernels
    print("| Stand-ins | Trainers | Million rows a second | CPU time for 1,000 rows, µs |\n|---|--:|--:|--:|")
    for name, channel in channels.items():
        for trainers in options.trainers:
            rate, cpu_us = deal(channel(), train, trainers, options.rows)
            print(f"| {name} | {trainers} | {rate / 1e6:.0f} | {cpu_us:.0f} |", flush=True)


if __name__ == "__main__":
    main()
