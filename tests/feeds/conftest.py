import gzip
import hashlib
import re

import pytest

from rayps.feeds.batch import Batch
from rayps.feeds.detection.inspect import inspect_file
from rayps.feeds.reader import Reader
from rayps.feeds.schema.columns import describe
from rayps.feeds.splitting.splits import splits
from rayps.protos.input_pb2 import InputProto

BITS = 2**64 - 1


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & BITS
    x = (x ^ x >> 27) * 0x94D049BB133111EB & BITS
    return x ^ x >> 31


def documented_key(column, value):
    """The recipe in docs/columns.md. Bytes are hashed as they are, and an integer as its eight bytes."""
    if isinstance(value, int):
        value = (value & BITS).to_bytes(8, "little")
    elif isinstance(value, str):
        value = re.sub(r"\A(-?[0-9]+)\.0+\Z", r"\1", value.strip(" \t\r")).encode(errors="surrogateescape")
        value = value.lower() if value.lower() in (b"true", b"false") else value
    salt = int.from_bytes(hashlib.blake2b(column.encode(), digest_size=8).digest(), "little")
    key = salt + len(value) * 0x9E3779B97F4A7C15 & BITS
    for at in range(0, max(len(value), 1), 8):
        key = mix(key ^ int.from_bytes(value[at : at + 8], "little"))
    return key


@pytest.fixture(scope="session")
def key():
    return documented_key


@pytest.fixture
def write(tmp_path):
    def write(content, name="data"):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(gzip.compress(content, 1) if name.endswith(".gz") else content)
        return str(tmp_path / name)

    return write


@pytest.fixture(scope="session")
def described():
    def described(source, data_desc=None, **fields):
        spec = InputProto(train=[source] if isinstance(source, str) else [], **fields)
        describe(spec, data_desc, inspected=None if spec.train else [(source, inspect_file(source))])
        return spec

    return described


@pytest.fixture(scope="session")
def read(described):
    """All the rows of a source, in order, by a spec that is given or else described from that source."""

    def read(source, spec=None, *, labelled=True, **fields):
        spec = spec or described(source, **fields)
        reader = Reader(spec, labelled=labelled)
        return Batch.join([reader.read(split) for split in splits([source], spec)])

    return read


@pytest.fixture(scope="session")
def plain():
    """A batch as lists: for each row its label, its numbers, and each slot's keys or (key, value) pairs."""

    def plain(batch, values=False):
        items = batch.keys.tolist()
        if values:
            items = list(zip(items, [1.0] * len(items) if batch.values is None else batch.values.tolist(), strict=True))
        edges = range(len(items) + 1) if batch.offsets is None else batch.offsets.tolist()
        slots = [items[edges[i] : edges[i + 1]] for i in range(len(batch) * batch.slots)]
        labels = [None] * len(batch) if batch.labels is None else batch.labels.tolist()
        return [
            (labels[row], batch.dense[row].tolist(), slots[row * batch.slots : (row + 1) * batch.slots])
            for row in range(len(batch))
        ]

    return plain
