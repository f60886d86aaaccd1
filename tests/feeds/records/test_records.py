import argparse
import gzip
import struct

import lmdb
import numpy as np
import pytest

from rayps.feeds.records.convert import convert
from rayps.feeds.records.sets import image_mean, mean_and_std, open_lmdb, open_shard, open_store
from rayps.feeds.records.stores import KvFile, write_kvfile
from rayps.feeds.records.writers import open_output
from rayps.jobs.cli import convert_arguments as command
from rayps.protos.errors import InputError
from rayps.protos.net_pb2 import StoreProto
from rayps.protos.records_pb2 import CaffeBlob, CaffeDatum, RecordProto

RANDOM = np.random.default_rng(0)
DIGITS, PHOTOS = RANDOM.integers(0, 256, (7, 4, 5), np.uint8), RANDOM.integers(0, 256, (7, 3072), np.uint8)
LABELS = np.array([3, 0, 9, 1, 1, 4, 7], np.uint8)


@pytest.fixture
def idx(tmp_path):
    (tmp_path / "images.gz").write_bytes(gzip.compress(struct.pack(">4I", 0x803, *DIGITS.shape) + DIGITS.tobytes()))
    (tmp_path / "labels").write_bytes(struct.pack(">2I", 0x801, 7) + LABELS.tobytes())
    return [str(tmp_path / "labels"), str(tmp_path / "images.gz")]


@pytest.fixture
def cifar(tmp_path):
    rows = np.column_stack([LABELS, PHOTOS])
    rows[:4].tofile(tmp_path / "batch_1.bin")
    rows[4:].tofile(tmp_path / "batch_2.bin")
    return [str(tmp_path / "batch_1.bin"), str(tmp_path / "batch_2.bin")]


@pytest.fixture
def kvfile(idx, tmp_path):
    convert(idx, str(tmp_path / "data.bin"))
    return tmp_path / "data.bin"


def test_a_kvfile_has_singas_bytes(tmp_path):
    with open(tmp_path / "kv", "wb") as file:
        write_kvfile(file, [(b"a", b"xy")])
    assert (tmp_path / "kv").read_bytes() == bytes.fromhex("0100000000000000 61 0200000000000000 7879")
    assert KvFile(str(tmp_path / "kv")).values(0, 1) == [b"xy"]


@pytest.mark.parametrize(("start", "count"), [(0, 7), (5, 4), (3, 20), (7 * 10**12 + 2, 3), (4, 0)])
def test_rows_wrap_round(kvfile, start, count):
    records = open_store(StoreProto(path=str(kvfile)))
    batch, rows = records.read(start, count), np.arange(start, start + count) % 7
    assert (len(records), records.shape) == (7, (4, 5))
    np.testing.assert_array_equal(batch.dense, DIGITS.reshape(7, 20)[rows])
    np.testing.assert_array_equal(batch.labels, LABELS[rows])


def test_the_command_converts_cifar_with_its_mean(cifar, tmp_path, capsys):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    out, mean = str(tmp_path / "new/train.bin"), str(tmp_path / "new/mean.bin")
    command.run(parser.parse_args([str(tmp_path / "batch_*.bin"), "--out", out, "--mean", mean]))
    assert "7 records" in capsys.readouterr().err
    conf = StoreProto(backend="kvfile", path=out, mean_file=mean, std_value=2, shape=[3, 32, 32])
    np.testing.assert_array_equal(open_store(conf).read(0, 7).dense, PHOTOS)
    means, deviations = mean_and_std(conf, (3, 32, 32))
    np.testing.assert_allclose(means, PHOTOS.mean(0), rtol=1e-6)
    assert (deviations == 2).all()
    with pytest.raises(InputError, match="already exists"):
        convert(cifar, out)


def test_shards_and_their_mean_files(cifar, tmp_path):
    convert(cifar, str(tmp_path / "shard"), mean=str(tmp_path / "mean"), wrapped=True)
    records = open_shard(str(tmp_path / "shard"))
    assert records.shape == (3, 32, 32)
    np.testing.assert_array_equal(records.read(0, 7).dense, PHOTOS)
    np.testing.assert_allclose(image_mean(str(tmp_path / "mean"), records.shape), PHOTOS.mean(0), rtol=1e-6)
    (tmp_path / "m.binaryproto").write_bytes(CaffeBlob(data=[1, 2]).SerializeToString())
    assert image_mean(str(tmp_path / "m.binaryproto"), (2,)).tolist() == [1, 2]
    with pytest.raises(InputError, match="not the mean"):
        image_mean(str(tmp_path / "mean"), (3, 8, 8))
    with pytest.raises(InputError, match="kShardData reads wrapped"):
        open_store(StoreProto(path=str(tmp_path / "shard")))


def test_a_kvfile_cut_anywhere_gives_the_entrys_offset(kvfile):
    whole = kvfile.read_bytes()
    entry = len(whole) // 7
    for size in range(2 * entry + 1, 3 * entry):
        kvfile.write_bytes(whole[:size])
        with pytest.raises(InputError, match=f"entry 2 at offset {2 * entry}: the kvfile is cut short"):
            open_store(StoreProto(path=str(kvfile)))


@pytest.mark.parametrize("within", [0, 16, 24])
def test_a_corrupt_length_or_record_gives_the_entrys_offset(kvfile, within):
    whole = bytearray(kvfile.read_bytes())
    entry = 3 * len(whole) // 7
    whole[entry + within : entry + within + 8] = b"\xff" * 8
    kvfile.write_bytes(whole)
    with pytest.raises(InputError, match=f"entry 3 at offset {entry}: .*corrupt"):
        open_store(StoreProto(path=str(kvfile))).read(0, 7)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shape": [5, 5]}, "20 features do not make the shape"),
        ({"backend": "hdfs"}, "no backend 'hdfs'"),
        ({"encoded": True}, "does not decode"),
        ({"path": "absent.bin"}, "absent.bin: No such file"),
    ],
)
def test_a_wrong_store_is_named(kvfile, fields, message):
    with pytest.raises(InputError, match=message):
        open_store(StoreProto(**{"path": str(kvfile), **fields}))


def test_a_failed_conversion_leaves_nothing(cifar, idx, tmp_path):
    with open(cifar[1], "r+b") as file:
        file.truncate(5000)
    with pytest.raises(InputError, match=r"batch_2\.bin is cut short at offset 5000"):
        convert(cifar, str(tmp_path / "out/data"), mean=str(tmp_path / "out/mean"))
    with pytest.raises(InputError, match="exactly two idx files"):
        convert(idx[:1], str(tmp_path / "out/data"))
    assert not list((tmp_path / "out").iterdir())


def test_text_files(tmp_path):
    (tmp_path / "rows").write_bytes(b"\xef\xbb\xbf1,0.5,2\r\n\r\n0, -1e2 ,3\r\n2,x,1")
    (tmp_path / "mean").write_text("1,2\n")
    conf = StoreProto(path=str(tmp_path / "rows"), mean_file=str(tmp_path / "mean"))
    records = open_store(conf, csv=True)
    assert records.read(0, 2).dense.tolist() == [[0.5, 2], [-100, 3]]
    assert records.read(0, 2).labels.tolist() == [1, 0]
    assert mean_and_std(conf, (2,), csv=True)[0].tolist() == [1, 2]
    with pytest.raises(InputError, match=r"line 4: .*'x'"):
        records.read(2, 1)
    with pytest.raises(InputError, match="not 0"):
        mean_and_std(StoreProto(std_value=0), (2,))


def test_lmdb(tmp_path):
    for name in ("whole", "cut"):
        with lmdb.open(str(tmp_path / name)) as database, database.begin(write=True) as transaction:
            for i in range(200):
                datum = CaffeDatum(channels=1, height=1, width=2, data=bytes([i, 255 - i]), label=i % 10)
                transaction.put(b"%08d" % i, datum.SerializeToString())
    batch, rows = open_lmdb(str(tmp_path / "whole")).read(130, 150), np.arange(130, 280) % 200
    np.testing.assert_array_equal(batch.dense, np.column_stack([rows, 255 - rows]))
    np.testing.assert_array_equal(batch.labels, rows % 10)
    with open(tmp_path / "cut/data.mdb", "r+b") as file:
        size = file.truncate(file.seek(0, 2) - 100)
    with pytest.raises(InputError, match=f"cut short at offset {size}"):
        open_lmdb(str(tmp_path / "cut"))


@pytest.mark.parametrize(("csv", "backend"), [(False, ""), (True, ""), (True, "kvfile")])
def test_what_an_output_layer_writes_an_input_layer_reads(tmp_path, csv, backend):
    conf = StoreProto(path=str(tmp_path / "out/features"), backend=backend)
    for _ in range(2):
        with open_output(conf, csv=csv) as writer:
            writer.write(DIGITS[:3] / 4, LABELS[:3])
            writer.write(DIGITS[3:] / 4, LABELS[3:])
    records = open_store(conf, csv=csv)
    np.testing.assert_array_equal(records.read(0, len(records)).dense, DIGITS.reshape(7, 20) / 4)
    np.testing.assert_array_equal(records.read(0, 7).labels, LABELS)


def test_output_without_labels(tmp_path):
    conf = StoreProto(path=str(tmp_path / "out"))
    with open_output(conf, csv=True) as writer:
        writer.write(np.array([[1 / 3, -2]]))
    assert (tmp_path / "out").read_text() == "0.333333,-2.000000\n"
    with open_output(conf) as writer:
        writer.write(np.array([[0.5]]))
    assert RecordProto.FromString(KvFile(conf.path).values(0, 1)[0]) == RecordProto(data=[0.5])


def test_real_mnist(shared, tmp_path):
    images, labels = (shared / f"data/mnist/t10k-{kind}-ubyte.gz" for kind in ("images-idx3", "labels-idx1"))
    assert convert([str(images), str(labels)], str(tmp_path / "kv")) == 2000
    batch = open_store(StoreProto(path=str(tmp_path / "kv"), shape=[784])).read(0, 2000)
    assert batch.dense.astype(np.uint8).tobytes() == gzip.decompress(images.read_bytes())[16:]
    assert batch.labels[:5].tolist() == [7, 2, 1, 0, 4]
