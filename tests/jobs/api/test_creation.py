"""Creating a Cluster's tables is atomic, and a save notices when their files have gone."""

import multiprocessing
import os
import pickle
import secrets
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rayps
from rayps.tables.service.remote import InProcess

FORK = multiprocessing.get_context("fork")
SIZE = 10_000  # more than two blocks, so each of three shards has a part


def create_or_get(cluster, name, first_value, sparse=False):
    """Returns whether this caller made the table. Either way it adds 1 to it."""
    try:
        if sparse:
            table = cluster.sparse_table(name, dim=SIZE, optimizer="sum", init=first_value)
        else:
            table = cluster.dense_table(name, np.full(SIZE, first_value), optimizer="sum")
        won = True
    except rayps.InputError as error:
        assert "there is already a table" in str(error)
        table = cluster.table(name)
        won = False
    if hasattr(table, "dim"):
        table.push([7], np.ones((1, SIZE)))
    else:
        table.push(np.ones(SIZE))
    return won


def values_of(table):
    return set((table.pull([7]) if hasattr(table, "dim") else table.pull()).ravel().tolist())


def assert_one_winner_and_every_push(cluster, name, wins):
    """Creator n offered the first value 100 * (n + 1)."""
    assert sum(wins) == 1
    assert values_of(cluster.table(name)) == {100 * (wins.index(True) + 1) + len(wins)}


@pytest.fixture
def cluster():
    with rayps.Cluster(3, local=True) as cluster:
        yield cluster


@pytest.fixture
def before_call(monkeypatch):
    """Has a function run before this process's n-th call to a shard. Returns a list that is then not empty."""
    call = InProcess.call

    def arrange(n, function):
        calls = iter(range(n + 1))
        has_run = []

        def counted(self, *arguments):
            if next(calls, None) == n:
                has_run.append(True)
                function()
            return call(self, *arguments)

        monkeypatch.setattr(InProcess, "call", counted)
        return has_run

    return arrange


def another_hold_on(cluster):
    """What another process has: the same shards, through clients and locks of its own."""
    other = object.__new__(rayps.Cluster)
    other._client = pickle.loads(pickle.dumps(cluster._client))
    return other


@pytest.mark.parametrize("sparse", [(False, False), (False, True), (True, False), (True, True)])
def test_one_creator_wins_whichever_call_a_rival_comes_before(cluster, before_call, sparse):
    other = another_hold_on(cluster)
    winners = set()
    for n in range(100):
        wins = []
        has_run = before_call(n, lambda: wins.append(create_or_get(other, f"t{n}", 200, sparse[1])))  # noqa: B023
        wins.insert(0, create_or_get(cluster, f"t{n}", 100, sparse[0]))
        if not has_run:
            break
        assert_one_winner_and_every_push(cluster, f"t{n}", wins)
        winners.add(wins.index(True))
    assert winners == {0, 1}


@pytest.mark.parametrize("by_load", [False, True])
def test_a_creator_that_dies_leaves_a_whole_table_or_a_free_name(before_call, tmp_path, mapped_folders, by_load):
    with rayps.Cluster(local=True) as source:
        create_or_get(source, "t", 99)
        source.save(tmp_path)

    def create_and_die(cluster, n):
        before_call(n, lambda: os._exit(9))
        cluster.load(tmp_path) if by_load else cluster.dense_table("t", np.full(SIZE, 100), optimizer="sum")

    outcomes = set()
    for n in range(100):
        with rayps.Cluster(2, local=True) as cluster:
            creator = FORK.Process(target=create_and_die, args=(cluster, n))
            creator.start()
            creator.join()
            if creator.exitcode == 0:
                break
            assert creator.exitcode == 9
            won = create_or_get(cluster, "t", 200)
            assert values_of(cluster.table("t")) == {201 if won else 101}
            assert sum(len(list(folder.glob("*.rows"))) for folder in mapped_folders()) == 2
            outcomes.add(won)
    assert outcomes == {False, True}


def test_a_load_and_a_save_beside_a_creator_see_only_whole_tables(before_call, tmp_path):
    with rayps.Cluster(local=True) as source:
        create_or_get(source, "t", 99)
        source.save(tmp_path / "source")

    for n in range(0, 100, 2):
        with rayps.Cluster(2, local=True) as cluster, rayps.Cluster(local=True) as copy:
            other = another_hold_on(cluster)
            wins = []

            def save_and_create(other=other, wins=wins):
                other.save(tmp_path / "meanwhile")
                wins.append(create_or_get(other, "t", 200))

            has_run = before_call(n, save_and_create)
            cluster.load(tmp_path / "source")
            if not has_run:
                before_call(0, lambda: None)
                break
            assert values_of(cluster.table("t")) == {100 if wins[0] else 101}
            copy.load(tmp_path / "meanwhile")
            assert "no tables" in repr(copy) if wins[0] else values_of(copy.table("t")) == {100}


def test_every_call_of_a_creation_may_be_repeated(cluster, monkeypatch):
    call = InProcess.call
    monkeypatch.setattr(InProcess, "call", lambda *arguments: call(*arguments) and call(*arguments))
    for name, sparse in (("dense", False), ("sparse", True)):
        assert_one_winner_and_every_push(cluster, name, [create_or_get(cluster, name, v, sparse) for v in (100, 200)])


def test_all_of_a_tables_files_outlast_its_creation(tmp_path):
    with rayps.Cluster(local=True) as first, rayps.Cluster(local=True) as second:
        first.sparse_table("t", dim=1, init=5.0, admit_count=2).pull([7])
        first.save(tmp_path)
        second.load(tmp_path)
        assert second.table("t").pull([7, 8]).ravel().tolist() == [5, 0]


def test_a_load_does_not_give_one_name_to_two_kinds(cluster, tmp_path):
    with rayps.Cluster(local=True) as source:
        create_or_get(source, "t", 100)
        source.save(tmp_path)
    create_or_get(cluster, "t", 200, sparse=True)
    with pytest.raises(rayps.InputError, match="'t' is sparse here, but dense in the save"):
        cluster.load(tmp_path)
    assert values_of(cluster.table("t")) == {201}


def test_racing_creators_on_a_named_cluster_have_one_winner(ray_cluster):
    name = secrets.token_hex(4)
    holds = [rayps.Cluster(2, name=name, transport=transport) for transport in ("auto", "rpc", "auto", "rpc")]
    start = threading.Barrier(len(holds))

    def race(number, table):
        start.wait()
        return create_or_get(holds[number], table, 100 * (number + 1), sparse=number > 1 and table < "t5")

    try:
        with ThreadPoolExecutor(len(holds)) as pool:
            for table in (f"t{n}" for n in range(10)):
                assert_one_winner_and_every_push(holds[0], table, list(pool.map(race, range(4), [table] * 4)))
    finally:
        holds[0].destroy()


@pytest.mark.parametrize("emptied", [False, True])
@pytest.mark.parametrize("lost", ["shard", "sparse-shard-0", "sparse-shard-1", "dense-shard-0", "dense-shard-1"])
def test_a_save_of_tables_whose_files_have_gone_leaves_the_last_one(lost, emptied, tmp_path, mapped_folders):
    with rayps.Cluster(2, local=True) as cluster:
        create_or_get(cluster, "sparse", 100, sparse=True)
        create_or_get(cluster, "dense", 200)
        cluster.save(tmp_path)
        for folder in mapped_folders():
            if lost in folder.name:
                shutil.rmtree(folder)
                if emptied:  # as a restarted shard leaves it
                    folder.mkdir()
        with pytest.raises(rayps.JobError, match="are gone"):
            cluster.save(tmp_path)
    with rayps.Cluster(local=True) as cluster:
        cluster.load(tmp_path)
        assert [values_of(cluster.table(name)) for name in ("sparse", "dense")] == [{101}, {201}]
