"""Geo trainers' copies against the shard's rows, by arithmetic: each step adds a known amount to a row."""

import numpy as np
import pytest

from rayps.protos.table_pb2 import SparseTableProto
from rayps.tables.optim.config import updater_for
from rayps.tables.service.requests import GeoRequest
from rayps.tables.service.shards import SparseShard
from rayps.tables.storage.dedup import request_ids
from rayps.workers.runtime.local import LocalLauncher
from rayps.workers.sync.geo import GeoLocalTable

FIRST_VALUE = 100


def described(**fields):
    init = {"type": "kConstant", "value": FIRST_VALUE}
    return SparseTableProto(name="t", dim=1, init=init, updater=updater_for("sum"), **fields)


def as_keys(keys):
    return np.array(keys, np.uint64)


def values_in(part, keys):
    return part.pull(as_keys(keys), create=False).ravel().tolist()


class Trainer:
    def __init__(self, shard, number):
        self.shard = shard
        self.number = number
        self.local = GeoLocalTable(described())
        self.request_ids = request_ids()

    def next_request(self, trained=(), coming=()):
        deltas = {"t": (as_keys(trained), self.local.take_deltas(as_keys(trained)))}
        return GeoRequest(
            self.number, next(self.request_ids), None, deltas, {"t": self.local.register_keys(as_keys(coming))}
        )

    def finish(self, request):
        keys, values = self.shard.geo_sync(request)["t"]
        assert len(set(keys)) == len(keys)
        self.local.apply_remote(keys, values)

    def add(self, keys, amount):
        """Fetch the rows, train them, and send the change."""
        self.finish(self.next_request(coming=keys))
        self.local.rows.push(as_keys(keys), np.full((len(keys), 1), amount, np.float32), next(self.request_ids))
        self.finish(self.next_request(trained=keys))


@pytest.fixture
def shard():
    launcher = LocalLauncher()
    shard = SparseShard(launcher.job_id, 0, 1)
    shard.create(described(geo_trainers=2))
    yield shard
    launcher.close()


@pytest.mark.parametrize("met_first", [[], [7], [7, 8]])
def test_a_replacement_is_not_misled_by_the_changes_queued_for_the_dead_trainer(shard, met_first):
    Trainer(shard, 0).add([7, 8], 1)
    Trainer(shard, 1).add([7, 8], 2)
    replacement = Trainer(shard, 0)
    replacement.finish(replacement.next_request(coming=met_first))
    replacement.add([7, 8], 4)
    assert values_in(shard.partition("t"), [7, 8]) == values_in(replacement.local.rows, [7, 8]) == [FIRST_VALUE + 7] * 2
    assert replacement.local.rows.count() == 2


def test_a_row_from_a_checkpoints_copy_takes_its_value_from_the_shard(shard):
    Trainer(shard, 0).add([7], 1)
    Trainer(shard, 1).add([7], 2)
    resumed = Trainer(shard, 0)
    resumed.local.rows.restore(as_keys([7]), np.float32([[55]]))
    resumed.add([8], 1)
    resumed.add([7], 4)
    assert values_in(shard.partition("t"), [7]) == values_in(resumed.local.rows, [7]) == [FIRST_VALUE + 7]


def test_a_request_that_is_repeated_adds_once_and_reports_all_that_its_lost_reply_did(shard):
    ours = Trainer(shard, 0)
    other = Trainer(shard, 1)
    ours.add([7, 8], 1)
    other.add([7], 2)
    ours.local.rows.push(as_keys([8]), np.float32([[4]]), next(ours.request_ids))
    request = ours.next_request(trained=[8], coming=[9])
    shard.geo_sync(request)
    other.add([9], 8)
    ours.finish(request)
    expected = [FIRST_VALUE + 3, FIRST_VALUE + 5, FIRST_VALUE + 8]
    assert values_in(shard.partition("t"), [7, 8, 9]) == values_in(ours.local.rows, [7, 8, 9]) == expected
    assert len(shard.geo_sync(ours.next_request())["t"][0]) == 0


def test_a_share_of_a_change_is_sent_and_kept_but_counters_stay_whole():
    init = {"type": "kConstant", "value": 0}
    local = GeoLocalTable(SparseTableProto(name="t", dim=3, counters=True, init=init, updater=updater_for("sum")))
    keys = local.register_keys(as_keys([1, 2]))
    local.rows.push(keys, np.array([[1, 1, 8], [1, 0, 8]], np.float32), next(request_ids()))
    sent = local.take_deltas(keys, np.array([0.25, 1], np.float32))
    assert sent.tolist() == local.rows.pull(keys, create=False).tolist() == [[1, 1, 2], [1, 0, 8]]
    assert not local.take_deltas(keys).any()
