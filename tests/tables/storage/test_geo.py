from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rayps.protos.errors import InputError
from rayps.tables.storage.dedup import request_ids


def changed(client, trainer):
    replies = client.broadcast(lambda shard: shard.pull_changed("t", trainer, None))
    return {int(key): float(row[0]) for keys, rows in replies for key, row in zip(keys, rows, strict=True)}


@pytest.mark.parametrize("mapped", [True, False])
def test_each_trainer_gets_each_change_once(tables, mapped):
    ours = tables(2, mapped).create(rule="sum", geo_trainers=2)
    ours.push([1, 2, 2], 1)
    assert changed(ours.sparse, 0) == {1: 1, 2: 2} and changed(ours.sparse, 0) == {}
    ours.push([2, 3], 0.5)
    assert changed(ours.sparse, 0) == {2: 2.5, 3: 0.5}
    assert changed(ours.sparse, 1) == {1: 1, 2: 2.5, 3: 0.5}


def test_no_change_is_missed_under_concurrency(tables):
    ours, copies = tables(2).create(dim=1, rule="sum", geo_trainers=2), [{}, {}]
    sent = np.random.default_rng(0).integers(8000, size=(3, 150, 40))

    def send(batches):
        client = ours.sparse_client()
        for batch in batches:
            keys = client.unique_keys(batch.astype(np.uint64))
            client.push_pull({"t": (keys, keys.summed(np.ones((40, 1))))}, {}).results()

    def follow(trainer):
        client, pulls = ours.sparse_client(), 0
        while True:
            last = all(sender.done() for sender in senders)
            copies[trainer] |= changed(client, trainer)
            pulls += 1
            if last:
                return pulls

    with ThreadPoolExecutor(5) as pool:
        senders = [pool.submit(send, batches) for batches in sent]
        assert min(pool.map(follow, (0, 1))) > 1
    assert copies[0] == copies[1] == dict(zip(*np.unique(sent, return_counts=True), strict=True))


def test_a_named_sender_s_changes_go_only_to_others_that_follow_the_row(tables):
    ours, keys = tables().create(dim=1, rule="sum", geo_trainers=3), np.array([1, 2], np.uint64)
    (partition,) = ours.sparse.mapped_partitions("t")
    assert partition.subscribe(0, keys)[0].tolist() == [False, False]
    assert partition.subscribe(1, np.array([2, 3], np.uint64))[0].tolist() == [True, False]
    partition.push_from(0, keys, np.ones((2, 1), np.float32), next(request_ids()), None, 1)
    assert [changed(ours.sparse, trainer) for trainer in range(3)] == [{}, {2: 1}, {}]


def test_a_loaded_table_starts_recording_afresh(tables, tmp_path):
    ours = tables(2).create(rule="sum", geo_trainers=1)
    ours.push([1], 1)
    ours.save(tmp_path)
    ours.push([1, 2], 1)
    assert changed(ours.load(tmp_path).sparse, 0) == {}
    ours.push([1, 2], 1)
    assert changed(ours.sparse, 0) == {1: 2, 2: 1}


@pytest.mark.parametrize("trainer", [-1, 2])
def test_an_unknown_trainer_is_refused(tables, trainer):
    with pytest.raises(InputError, match="trainers 0 to 1"):
        changed(tables().create(rule="sum", geo_trainers=2).sparse, trainer)


def test_a_repeated_call_is_told_the_same_and_the_next_call_only_what_is_new(tables):
    ours = tables().create(dim=1, rule="sum", geo_trainers=1)
    (partition,) = ours.sparse.mapped_partitions("t")
    rng = np.random.default_rng(0)
    calls = request_ids()
    for _ in range(30):
        request_id = next(calls)
        expected = set()
        for _ in range(rng.integers(1, 4)):
            keys = rng.integers(40, size=rng.integers(20))
            ours.push(keys, 1)
            expected |= set(keys.tolist())
            assert sorted(partition.pull_changed(0, request_id)[0].tolist()) == sorted(expected)
