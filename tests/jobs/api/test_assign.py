"""Setting and listing a table's rows."""

import numpy as np
import pytest

import rayps


@pytest.fixture(
    params=[
        pytest.param({"local": True}, id="local"),
        pytest.param({"transport": "rpc"}, marks=pytest.mark.ray, id="rpc"),
    ]
)
def cluster(request):
    if "transport" in request.param:
        request.getfixturevalue("ray_cluster")
    with rayps.Cluster(shards=2, **request.param) as cluster:
        yield cluster


def test_assigned_rows_are_read_listed_and_trained(cluster):
    table = cluster.sparse_table("items", dim=2, optimizer="sgd", lr=1, admit_count=3)
    assert table.keys().tolist() == []
    before = table.nbytes
    keys = np.arange(-1, 100_000)
    table.assign(keys, np.stack([keys, -keys], 1))
    table.prefetch([7, 8])
    table.assign([[7, 8, 7]], [[[1, 1], [2, 2], [3, 3]]])
    assert table.pull([7, 8]).tolist() == [[3, 3], [2, 2]]
    table.push([9], [[1, 1]])
    assert table.pull([9, -1]).tolist() == [[8, -10], [-1, 1]]
    assert sorted(table.keys().view(np.int64)) == keys.tolist()
    assert table.nbytes >= max(before + 1, 8 * len(keys))
    with pytest.raises(rayps.InputError, match="finite"):
        table.assign([1], [[np.nan, 0]])

    averaged = cluster.sparse_table("averaged", dim=1, optimizer="sgd", lr=1, average_window=0.5)
    for _ in range(20):
        averaged.push([1], [[1]])
    averaged.assign([1, 2], [[5], [6]])
    assert averaged.pull([1, 2], create=False).ravel() == pytest.approx([5, 6])

    geo = cluster.geo_table("geo", dim=1, trainers=1)
    geo.assign([4], [[2.5]])
    assert [part.tolist() for part in geo.pull_geo_param(0)] == [[4], [[2.5]]]

    weights = cluster.dense_table("weights", np.zeros((2, 5000)))
    weights.assign(np.ones((2, 5000)))
    assert (weights.pull() == 1).all()
