"""A program that `faults.py` runs on each host. It pushes ones to a named Cluster, and notes each acknowledgement.

On the head it also answers commands, a line each.
"""

import json
import sys
import threading
import time
from pathlib import Path

import numpy as np

import rayps

KEYS, BALLAST_KEYS = 1000, 200_000


def keys_of(pusher: int) -> np.ndarray:
    return KEYS * pusher + np.arange(KEYS)


def push(cluster: rayps.Cluster, number: int, notes: Path, stopping: threading.Event) -> None:
    """The file of notes gains a byte for each acknowledged push."""
    sparse = cluster.table("counts")
    with notes.open("ab", buffering=0) as file:
        while not stopping.wait(0.05):
            sparse.push(keys_of(number), np.ones((KEYS, 1)))
            file.write(b".")


class Head:
    """Its public methods are the commands."""

    def __init__(self, cluster: rayps.Cluster, folder: Path) -> None:
        self._cluster, self._folder, self._stopping = cluster, folder, threading.Event()
        self._counts = cluster.sparse_table("counts", 1, optimizer="sum", init=0.0)
        self._ballast = cluster.sparse_table("ballast", 16, optimizer="sum", init=0.0)  # so that moves take a while
        self._ballast.push(np.arange(BALLAST_KEYS), np.ones((BALLAST_KEYS, 16)))
        self._dense = cluster.dense_table("weights", np.zeros(9000), optimizer="sum")
        self._dense_pushes = 0
        self._resizing: threading.Thread | None = None
        self._threads = [
            threading.Thread(target=push, args=(cluster, 0, folder / "0.notes", self._stopping), daemon=True),
            threading.Thread(target=self._push_dense_and_save, daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def _push_dense_and_save(self) -> None:
        while not self._stopping.wait(0.05):
            self._dense.push(np.ones(9000))
            self._dense_pushes += 1
            if self._dense_pushes % 50 == 0:
                self._cluster.save(self._folder / "save")

    def resize(self, shards: int) -> None:
        """Only begin it, so that the next fault may come in the middle."""
        earlier = self._resizing

        def in_turn() -> None:
            if earlier:
                earlier.join()
            self._cluster.resize(shards)

        self._resizing = threading.Thread(target=in_turn, daemon=True)
        self._resizing.start()

    def await_copies(self) -> None:
        time.sleep(1.5)  # the Cluster looks at its nodes once a second
        while self._cluster.copies < 2:
            time.sleep(0.05)

    def counts(self, pusher: int) -> list[int]:
        return self._counts.pull(keys_of(pusher), create=False).ravel().astype(int).tolist()

    def finish(self) -> bool:
        """Stop pushing, and say whether the other two tables are right."""
        self._stopping.set()
        for thread in filter(None, [*self._threads, self._resizing]):
            thread.join()
        ballast = self._ballast.pull(np.arange(BALLAST_KEYS), create=False)
        return bool((ballast == 1).all() and (self._dense.pull() == self._dense_pushes).all())


def main() -> None:
    address, number, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    cluster = rayps.Cluster(name="faults", replicas=2, address=address)
    if number:
        push(cluster, number, folder / f"{number}.notes", threading.Event())
    head = Head(cluster, folder)
    for line in sys.stdin:
        command, *arguments = json.loads(line)
        print("reply", json.dumps(getattr(head, command)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
