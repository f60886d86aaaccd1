"""The Ray Train example, with two real DDP workers."""

from pathlib import Path

import pytest
import torch

import rayps
from rayps.jobs.examples import ray_train_ddp as example


@pytest.mark.slow
def test_workers_share_one_table_and_keep_one_tower(ray_cluster, tmp_path):
    with rayps.Cluster(1) as cluster:
        table = cluster.sparse_table("items", dim=example.DIM, optimizer="adagrad", lr=0.1)
        result = example.train(table, str(tmp_path), steps=40)
        assert len(table) == example.IDS
        ids, labels = example.clicks(4096, seed=12345)
        vectors = torch.from_numpy(table.pull(ids, create=False)).flatten(1)

    first, second = (torch.load(Path(result.checkpoint.path, f"tower-{rank}.pt")) for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    hidden = (vectors @ first["1.weight"].T + first["1.bias"]).relu()
    logits = (hidden @ first["3.weight"].T + first["3.bias"]).ravel()
    assert ((logits > 0) == labels).float().mean() > 0.8 and result.metrics["accuracy"] > 0.8  # guessing gets 0.5
