"""Published versions: each equals the model that was trained, whichever way a reader comes to it."""

import queue
import shutil
import time

import numpy as np
import pytest

import rayps
from rayps.jobs.saves import saved_in
from rayps.jobs.serving.service import ScoringService
from rayps.protos.table_pb2 import SparseTableProto
from rayps.tables.files.chain import read_chain
from rayps.tables.files.manifest import Manifest
from rayps.tables.saved import read_manifest, sharded_rows
from rayps.tables.saved.inference import Snapshot, served_rows
from rayps.tables.saved.node_rows import NodeRows
from rayps.tables.saved.published import PublishedFolder, SparseVersion
from rayps.tables.saved.sharded_rows import RowShard, ShardedSnapshot
from rayps.tables.storage.store import TableClock
from rayps.workers.coordinator import publisher

from ..waiting import wait_for
from .stream_kit import Background, numbered


def rows_of(folder):
    parts = list(served_rows(read_chain(saved_in(str(folder))), "embedding"))
    return {key: row.tolist() for keys, values in parts for key, row in zip(keys.tolist(), values, strict=True)}


class Publishing(Background):
    """A stream that is fed by hand, and publishes at once."""

    def __init__(self, tmp_path, **options):
        self.tables = queue.SimpleQueue()
        self.rows = options.pop("rows", 0)
        self.live = tmp_path / "live"
        super().__init__(
            train=iter(self.tables.get, "end"), out=tmp_path / "run", publish=self.live, publish_every=0, **options
        )

    def train(self, table):
        self.rows += len(table)
        self.tables.put(table.to_dict("records"))
        self.wait_for_rows(self.rows, "publish")
        return self.last("publish", "version")

    def end(self):
        self.tables.put("end")
        return self.result()


@pytest.mark.parametrize(
    "options",
    [
        {"shards": 3, "set": {"sparse_table.embedding.eviction.max_idle_updates": 8}},
        {"memory": "400KB", "transport": "rpc", "set": {"sparse_table.embedding.precision": "FLOAT16"}},
        {"mode": "geo", "trainers": 2},
        {"mode": "sync", "trainers": 2, "l2": 0.01},
    ],
    ids=str,
)
@pytest.mark.sampled(every=3)
def test_the_last_version_is_the_model_for_a_follower_and_for_a_late_reader(options, tmp_path):
    job = Publishing(tmp_path, **options)
    job.train(numbered(0, 500))
    follower = rayps.load(job.live, follow=True)
    for number in range(1, 10):
        job.train(numbered(400 * number, 500))
    result = job.end()
    assert rows_of(job.live) == rows_of(result.out)
    assert bool(result.evicted) == ("mode" not in options)
    assert any(event.get("delta") for event in job.events) == ("l2" not in options)
    wait_for(lambda: follower.version == PublishedFolder(str(job.live)).latest())
    for model in (follower, rayps.load(job.live)):
        np.testing.assert_array_equal(model.predict(numbered(0, 5000)), result.model.predict(numbered(0, 5000)))
    follower.close()


def test_a_delta_holds_only_what_has_changed_and_an_earlier_version_stays_as_it_was(tmp_path):
    job = Publishing(tmp_path, batch=20_000)
    first = job.train(numbered(0, 20_000))
    before = rayps.load(job.live).predict(numbered(0, 100))
    job.train(numbered(0, 7))
    manifest = read_manifest(saved_in(str(job.live)))
    assert [file.rows for file in manifest.sparse_tables["embedding"].files] == [7]
    job.end()
    pinned = rayps.load(job.live, version=first)
    assert pinned.version == first and (pinned.predict(numbered(0, 100)) == before).all()
    assert (rayps.load(job.live).predict(numbered(0, 100)) != before).any()
    with pytest.raises(rayps.InputError, match=r"no version 99.*has versions 1 to"):
        rayps.load(job.live, version=99)
    with pytest.raises(rayps.InputError, match="is not one"):
        rayps.load(tmp_path / "run", follow=True)


def test_new_bases_let_old_versions_go_and_every_kind_of_reader_keeps_up(tmp_path, monkeypatch):
    monkeypatch.setattr(publisher, "_FEWEST_DELTAS", 3)
    job = Publishing(tmp_path, batch=500, set={"keep_bases": 2})
    job.train(numbered(0, 300))
    behind = rayps.load(job.live)
    on_node = [NodeRows(str(job.live)) for _ in range(2)]
    shards = [RowShard(number, 3) for number in range(3)]
    calls = []

    def call_to(shard):
        return lambda *given: (calls.append(shard), lambda: shard.pull(*given))[1]

    for number in range(20):
        job.train(numbered(5 * number, 300))
        folder = saved_in(str(job.live))
        expected = rows_of(folder)
        keys = np.array([*expected, 1], np.uint64)
        snapshots = [each.newest(lambda folder=folder: folder) for each in on_node[: 1 + number % 2]]
        assert len({snapshot.rows("embedding").layers[0].rows.stem for snapshot in snapshots}) == 1
        snapshots.append(ShardedSnapshot(folder, list(map(call_to, shards))))
        calls.clear()
        for snapshot in snapshots:
            assert snapshot.pull("embedding", keys)[:-1].tolist() == list(expected.values())
        assert calls == shards
    result = job.end()
    published = PublishedFolder(str(job.live))
    assert published.versions()[0] == published.bases()[0] > 10 and len(published.bases()) == 2
    for version in published.versions():
        Snapshot(read_chain(published.folder_of(version).address))
    behind.update(job.live)
    np.testing.assert_array_equal(behind.predict(numbered(0, 500)), result.model.predict(numbered(0, 500)))


def test_a_trainer_that_goes_back_to_an_earlier_save_takes_its_readers_along(tmp_path):
    job = Publishing(tmp_path)
    job.train(numbered(0, 100))
    job.end()
    shutil.copytree(tmp_path / "run", tmp_path / "earlier")
    job = Publishing(tmp_path, resume=True, rows=100)
    job.train(numbered(100, 100))
    job.end()
    newest = job.last("publish", "version")
    follower = rayps.load(job.live, follow=True)
    assert follower.vectors("row_id", [150]).any()

    shutil.rmtree(tmp_path / "run")
    (tmp_path / "earlier").rename(tmp_path / "run")
    (job.live / f"{newest + 1:09}").mkdir()  # as a killed publisher leaves it
    job = Publishing(tmp_path, resume=True, rows=100)
    assert job.train(numbered(200, 100)) > newest + 1
    result = job.end()
    wait_for(lambda: follower.version == job.last("publish", "version"))
    assert not follower.vectors("row_id", [150]).any()
    np.testing.assert_array_equal(follower.predict(numbered(0, 300)), result.model.predict(numbered(0, 300)))


def test_a_failed_write_is_a_warning_and_the_next_version_is_whole(tmp_path, caplog):
    job = Publishing(tmp_path, batch=100)
    first = job.train(numbered(0, 100))
    (job.live / f"{first + 1:09}").write_text("in the way")
    assert job.train(numbered(100, 100)) == first + 2
    assert rows_of(job.live) == rows_of(job.end().out)
    assert "Publishing has failed" in caplog.text


def test_a_job_that_stops_early_publishes_the_model_that_it_ends_with(tmp_path):
    result = rayps.train(
        train=numbered(0, 300).assign(shop=np.arange(300) % 4),
        local=True,
        out=tmp_path / "run",
        publish=tmp_path / "live",
    )
    assert rows_of(tmp_path / "live") == rows_of(result.out)


def test_a_version_that_fails_half_way_leaves_no_files(tmp_path):
    def rows():
        yield np.arange(3, dtype=np.uint64), np.ones((3, 2), np.float32)
        raise rayps.JobError("the disk is full")

    folder = PublishedFolder(str(tmp_path))
    table = SparseVersion(SparseTableProto(name="embedding", dim=2), 3, TableClock(), rows())
    with pytest.raises(rayps.JobError, match="the disk is full"):
        folder.write(1, Manifest(values_only=True), [table], {})
    assert list(tmp_path.iterdir()) == []


def test_a_shard_lets_go_of_a_replaced_version_and_its_loss_is_a_503(tmp_path, monkeypatch):
    job = Publishing(tmp_path)
    job.train(numbered(0, 100))
    shards = [RowShard(0, 1)]

    def call(*given):
        if not shards:
            raise rayps.JobError("a shard has not answered")
        return lambda: shards[0].pull(*given)

    service = ScoringService(str(job.live), None, None, [call])
    job.end()
    wait_for(lambda: service.health()["version"] == job.last("publish", "version"))
    assert len(shards[0]._snapshots) == 2
    monkeypatch.setattr(sharded_rows, "_KEPT_S", 1e-6)
    assert service.predict(b'{"rows": [{"row_id": 3}]}')[0] == 200
    assert len(shards.pop()._snapshots) == 1
    assert service.predict(b'{"rows": [{"row_id": 3}]}') == (503, {"error": "a shard has not answered"})


def test_whole_versions_are_spaced_by_the_time_that_they_take(tmp_path, monkeypatch):
    write = PublishedFolder.write
    monkeypatch.setattr(PublishedFolder, "write", lambda *arguments: (time.sleep(0.03), write(*arguments)))
    job = Publishing(tmp_path, l2=0.01, batch=100)
    versions = [job.train(numbered(100 * number, 100)) for number in range(3)]
    folders = [PublishedFolder(str(job.live)).folder_of(version).address for version in versions]
    _, second, third = (read_manifest(folder).extra["published_at"] for folder in folders)
    job.end()
    assert third - second > 19 * 0.03
