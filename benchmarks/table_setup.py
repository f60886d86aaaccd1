"""What the benchmarks of tables share: shards in this process, and a run of one's own module as a contender."""

import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rayps.protos.table_pb2 import SparseTableProto
from rayps.tables.memory.shm_dir import remove_shm_dirs
from rayps.tables.optim.config import updater_for
from rayps.tables.service.clients import SparseClient
from rayps.tables.service.remote import InProcess, ShardLocation
from rayps.tables.service.shards import SparseShard

from .options import CHECKOUT
from .rounds import Contender

DIM = 16


def table_of(rule: str, **fields: Any) -> SparseTableProto:
    return SparseTableProto(name="t", dim=DIM, updater=updater_for(rule), init={"type": "kUniform"}, **fields)


@contextmanager
def shards_with(table: SparseTableProto, shards: int = 1) -> Iterator[SparseClient]:
    job_id = secrets.token_hex(6)
    try:
        client = SparseClient(
            [ShardLocation(InProcess(SparseShard(job_id, n, shards)), "", job_id) for n in range(shards)], None
        )
        client.create(table)
        yield client
    finally:
        remove_shm_dirs(job_id)


def seconds_of(work: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def own_run(title: str, module: str, *flags: object) -> Contender:
    return Contender(title, [sys.executable, "-m", module, *flags], dict, {"PYTHONPATH": str(CHECKOUT)})
