import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rayps.feeds.reader import Reader
from rayps.feeds.schema.columns import describe
from rayps.feeds.sources import expand
from rayps.feeds.splitting.splits import estimate_rows, splits
from rayps.protos.errors import InputError
from rayps.protos.input_pb2 import InputProto

TEXT = "click,a\n" + "".join(f"{i % 2},x{i}\n" for i in range(50_000))


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_files_folders_and_globs(tmp_path, write, scheme):
    for name in ("b.csv", "a.csv", "day/c.csv", "day/d.txt", "_SUCCESS", ".hidden", "_temporary/e.txt"):
        write("", name)

    def found(*paths):
        root = f"{scheme}{tmp_path}/"
        return [path.removeprefix(root) for path in expand([root + path for path in paths])]

    assert found("") == found("*") == ["a.csv", "b.csv", "day/c.csv", "day/d.txt"]
    assert found("day/d.txt", "*.csv", "_SUCCESS") == ["day/d.txt", "a.csv", "b.csv", "_SUCCESS"]
    assert found("**/*.csv") == ["a.csv", "b.csv", "day/c.csv"]
    (tmp_path / "empty").mkdir()
    for wrong in ("absent", "*.json", "empty"):
        with pytest.raises(InputError, match=wrong.lstrip("*")):
            found(wrong)


@pytest.mark.parametrize("name", ["100% plain.csv", "zipped.gz", "table.parquet"])
def test_an_address_reads_as_its_file_does(tmp_path, write, read, plain, name):
    path = write(TEXT, name)
    if name.endswith("parquet"):
        pq.write_table(pa.table({"click": [0, 1], "a": ["x", "y"]}), path)
    (address,) = expand([tmp_path.as_uri()])
    assert address.startswith("file://") and plain(read(address)) == plain(read(path))
    assert estimate_rows([address], InputProto()) == pytest.approx(len(read(path)), rel=0.15)


def test_what_cannot_be_read_is_named(tmp_path, write, read):
    with pytest.raises(InputError, match="nothing://bucket/file"):
        expand(["nothing://bucket/file"])
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        expand([str(tmp_path / "pipe")])
    path = Path(write(TEXT, "cut.gz"))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"cut\.gz: the gzip data is cut short"):
        read(str(path))


def test_a_pipe_command(write):
    def rows(command):
        spec = InputProto(train=[write(TEXT)])
        describe(spec, pipe_command=command)
        return sum(len(Reader(spec).read(split)) for split in splits(spec.train, spec, pipe_command=command))

    assert rows("grep -v ^1") == 25_000
    with pytest.raises(InputError, match="ended with status 3: sorry"):
        rows("cat; echo sorry >&2; exit 3")
