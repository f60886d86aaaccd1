import os
import pickle
import secrets
import signal
import subprocess
import sys
import traceback
from concurrent.futures import Future

import numpy as np
import pytest

from rayps.protos.table_pb2 import DenseTableProto, SparseTableProto
from rayps.tables.memory.shm_dir import remove_shm_dirs
from rayps.tables.optim.config import updater_for
from rayps.tables.saved import load_tables, save_tables
from rayps.tables.service.clients import DenseClient, SparseClient
from rayps.tables.service.remote import ShardLocation
from rayps.tables.service.shards import DenseShard, SparseShard


def shipped(message):
    """As Ray delivers it: a copy whose arrays are read-only."""
    buffers = []
    return pickle.loads(pickle.dumps(message, 5, buffer_callback=buffers.append), buffers=map(bytes, buffers))


class Shipping:
    """A handle on a shard of this process that shares no object with its caller."""

    def __init__(self, kind, *arguments):
        self._shard = kind(*arguments)

    def call(self, method, *arguments):
        future = Future()
        future.set_result(shipped(getattr(self._shard, method)(*shipped(arguments))))
        return future


class Tables:
    """Some shards, and the verbs that the tests need."""

    def __init__(self, shards, mapped, start):
        self.job_id, self.described, self._node = secrets.token_hex(6), {}, "here" if mapped else None
        self.addresses = {
            kind: [
                ShardLocation(start(kind, self.job_id, number, shards), "here", self.job_id) for number in range(shards)
            ]
            for kind in (SparseShard, DenseShard)
        }
        self.sparse, self.dense = self.sparse_client(), DenseClient(self.addresses[DenseShard], self._node)

    def sparse_client(self):
        return SparseClient(self.addresses[SparseShard], self._node)

    def create(self, name="t", dim=4, rule="sgd", lr=1.0, init=0.0, **fields):
        fields.setdefault("updater", updater_for(rule, lr))
        init = init if isinstance(init, dict) else {"type": "kConstant", "value": init}
        table = SparseTableProto(name=name, dim=dim, init=init, **fields)
        self.sparse.create(table)
        self.described[name] = table
        return self

    def create_dense(self, name="w", shapes=((7,),), rule="sgd", updater=None):
        params = [{"name": f"p{number}", "shape": shape} for number, shape in enumerate(shapes)]
        self.described[name] = DenseTableProto(name=name, updater=updater or updater_for(rule, 1.0), param=params)
        self.dense.create(self.described[name])
        return self

    def push(self, keys, grads, name="t"):
        distinct = self.sparse.unique_keys(np.asarray(keys, np.uint64))
        grads = np.broadcast_to(np.float32(grads), (len(keys), self.sparse.table(name).dim))
        self.sparse.push_pull({name: (distinct, distinct.summed(grads))}, {}).results()

    def pull(self, keys, name="t", create=False, served=False):
        distinct = self.sparse.unique_keys(np.asarray(keys, np.uint64))
        pending = self.sparse.push_pull({}, {name: distinct}, create=[name] * create, served=served)
        return pending.values()[name][distinct.inverse]

    def size(self, name="t"):
        return self.sparse.stats(name)

    def contents(self, name="t", store="rows"):
        """Each key's whole row, as bytes, without the mark that a save clears."""
        contents = {}
        for number, address in enumerate(self.addresses[SparseShard]):
            shard = SparseShard(address.job_id, number, len(self.sparse.shards), must_exist=True)
            part = shard.partition(name).store(store)
            keys = np.concatenate([part.keys_of(index_part) for index_part in range(64)])
            words = part.rows.copy(part.index.find(keys)).view(np.uint32)
            words[:, -1] |= 1
            contents |= {int(key): row.tobytes() for key, row in zip(keys, words, strict=True)}
        return contents

    def remove(self, keys, name="t"):
        for shard in range(len(self.sparse.shards)):
            self.sparse.store(shard, name).remove(np.asarray(keys, np.uint64))

    def save(self, folder, base=None, **options):
        tables = list(self.described.values())
        save_tables(str(folder), self.sparse, self.dense, tables, base=base and str(base), **options)
        return str(folder)

    def load(self, folder, **options):
        manifest = load_tables(str(folder), self.sparse, self.dense, **options)
        self.described = {table.name: table for table in (*manifest.sparse, *manifest.dense)} | self.described
        return self


@pytest.fixture
def tables():
    made = []

    def make(shards=1, mapped=True, start=Shipping):
        made.append(Tables(shards, mapped, start))
        return made[-1]

    yield make
    for each in made:
        remove_shm_dirs(each.job_id)


@pytest.fixture
def on_a_small_device():
    """Run a script in a mount namespace of its own, in which a folder is a new file system of some size."""

    def run(folder, size, script, *arguments):
        mounted = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
        mounted += ['mount -t tmpfs -o "size=$1" none "$2" && shift 2 && exec "$@"', "sh", size, str(folder)]
        if subprocess.run([*mounted, "true"], capture_output=True).returncode:
            pytest.skip("needs the right to mount a tmpfs in a private namespace")
        command = [*mounted, sys.executable, "-c", script, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


class Forked:
    """A child process that calls `work`. It is ended after a minute, so that a deadlock fails the test."""

    def __init__(self, work, *arguments):
        self.pid = os.fork()
        self._status = None
        if not self.pid:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)
                work(*arguments)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)

    def wait(self):
        """Its exit status, or minus the signal that ended it."""
        if self._status is None:
            self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self._status

    def kill(self):
        if self._status is None:
            os.kill(self.pid, signal.SIGKILL)
        return self.wait()


@pytest.fixture
def forked():
    """Starts `Forked` children, and ends those that the test leaves behind."""
    children = []

    def start(work, *arguments):
        children.append(Forked(work, *arguments))
        return children[-1]

    yield start
    for child in children:
        child.kill()
