"""Rows written to and read from disk stores, a window's keys at a time: rayps's own beside LMDB, RocksDB and SQLite.

The packages `lmdb` and `rocksdict` are left out where they are not installed. All files stay in the page cache.
"""

import importlib.util
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from rayps.protos.table_pb2 import SparseTableProto
from rayps.tables.optim.config import updater_for
from rayps.tables.storage.sparse import sparse_optimizer
from rayps.tables.storage.tiered import DiskStore

from .options import common_options, count
from .report import processor

KEYS_A_CALL, WORDS = 20_000, 18
Store = tuple[Callable[[np.ndarray, np.ndarray], object], Callable[[np.ndarray], object]]  # to write, and to read


def as_bytes(array: np.ndarray) -> list[bytes]:
    return array.reshape(len(array), -1).view(f"V{array[0].nbytes}").ravel().tolist()


def own(folder: Path) -> Store:
    table = SparseTableProto(name="rows", dim=16, updater=updater_for("rowwise_adagrad"), init={"type": "kConstant"})
    store = DiskStore(folder / "rows", sparse_optimizer(table), None)

    def write(keys: np.ndarray, rows: np.ndarray) -> None:
        with store.locked():
            store._insert(keys, rows)

    return write, lambda keys: store.rows.copy(store.find_and_fetch(keys))


def lmdb(folder: Path) -> Store:
    import lmdb

    store = lmdb.open(str(folder), map_size=2**34, sync=False, writemap=True)

    def write(keys: np.ndarray, rows: np.ndarray) -> None:
        with store.begin(write=True) as transaction:
            transaction.cursor().putmulti(zip(as_bytes(keys), as_bytes(rows), strict=True))

    def read(keys: np.ndarray) -> bytes:
        with store.begin() as transaction:
            return b"".join(row for _, row in transaction.cursor().getmulti(as_bytes(keys)))

    return write, read


def rocksdict(folder: Path) -> Store:
    from rocksdict import Options, Rdict, WriteBatch

    store = Rdict(str(folder), Options(raw_mode=True))

    def write(keys: np.ndarray, rows: np.ndarray) -> None:
        batch = WriteBatch(raw_mode=True)
        for key, row in zip(as_bytes(keys), as_bytes(rows), strict=True):
            batch.put(key, row)
        store.write(batch)

    return write, lambda keys: b"".join(store[as_bytes(keys)])


def sqlite(folder: Path) -> Store:
    store = sqlite3.connect(folder / "rows.db")
    store.executescript(
        "pragma synchronous=off; pragma journal_mode=wal; pragma mmap_size=17179869184;"
        "create table rows (key integer primary key, row blob)"
    )

    def write(keys: np.ndarray, rows: np.ndarray) -> None:
        with store:
            store.executemany("insert into rows values (?, ?)", zip(keys.tolist(), as_bytes(rows), strict=True))

    def read(keys: np.ndarray) -> bytes:
        query = f"select row from rows where key in ({','.join('?' * len(keys))})"
        return b"".join(row for (row,) in store.execute(query, keys.tolist()))

    return write, read


def main() -> None:
    parser = common_options(__doc__, cores=1)
    parser.add_argument("--rows", type=count, default=2_000_000)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    chance = np.random.default_rng(0)
    keys = chance.integers(2**63, size=options.rows, dtype=np.uint64)
    rows = chance.random((KEYS_A_CALL, WORDS), np.float32)
    calls = range(0, options.rows - KEYS_A_CALL + 1, KEYS_A_CALL)
    stores = {"rayps": own, "sqlite3": sqlite, "lmdb": lmdb, "rocksdict": rocksdict}
    print(f"Millions of rows a second, of {options.rows:,}, on {processor()}.\n\n| | Write | Read |\n|---|--:|--:|")
    for name in filter(importlib.util.find_spec, stores):
        with TemporaryDirectory(dir=options.cache) as folder:
            write, read = stores[name](Path(folder))
            write(np.arange(KEYS_A_CALL, dtype=np.uint64), rows)  # loads kernels
            read(np.arange(KEYS_A_CALL, dtype=np.uint64))
            shuffled = chance.permutation(keys)
            began = time.perf_counter()
            for start in calls:
                write(keys[start : start + KEYS_A_CALL], rows)
            written = time.perf_counter()
            for start in calls:
                read(shuffled[start : start + KEYS_A_CALL])
            millions = options.rows / 1e6
            print(f"| {name} | {millions / (written - began):.2f} | {millions / (time.perf_counter() - written):.2f} |")
            del write, read


if __name__ == "__main__":
    main()
