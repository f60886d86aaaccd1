"""A PyTorch click model under Ray Train: its dense weights under DDP, its embeddings in a rayps table.

Run it with `python -m rayps.jobs.examples.ray_train_ddp`, after `pip install 'rayps[torch]' 'ray[train]'`.
"""

import tempfile
from itertools import pairwise
from typing import Any

import ray.train
import ray.train.torch
import torch
from torch import Tensor, nn

import rayps
from rayps.nets.torch import Embedding

SLOTS = 3
IDS = 200
DIM = 8
BATCH = 256


def clicks(rows: int, seed: int) -> tuple[Tensor, Tensor]:
    """Make up ids [rows, SLOTS] and labels [rows]. Ids are spread over all 64 bits, and each has a hidden appeal."""
    world = torch.Generator().manual_seed(0)
    sampler = torch.Generator().manual_seed(1 + seed)
    ids = torch.randint(-(2**63), 2**63 - 1, (IDS,), generator=world)
    appeal = 2 * torch.randn(IDS, generator=world)
    chosen = torch.randint(IDS, (rows, SLOTS), generator=sampler)
    return ids[chosen], torch.bernoulli(appeal[chosen].sum(1).sigmoid(), generator=sampler)


def train_worker(config: dict[str, Any]) -> None:
    """Train on one worker of Ray Train, then report the accuracy and a checkpoint of the tower."""
    rank = ray.train.get_context().get_world_rank()
    device = ray.train.torch.get_device()
    embedding = Embedding(config["table"])  # the table came here as a handle
    tower = nn.Sequential(nn.Flatten(), nn.Linear(SLOTS * DIM, 32), nn.ReLU(), nn.Linear(32, 1), nn.Flatten(0))
    model = ray.train.torch.prepare_model(nn.Sequential(embedding, tower))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)  # of the tower; the table has a rule of its own

    batches = [clicks(BATCH, seed=rank * config["steps"] + step) for step in range(config["steps"] + 1)]
    for (ids, labels), (next_ids, _) in pairwise(batches):
        loss = nn.functional.binary_cross_entropy_with_logits(model(ids), labels.to(device))
        embedding.prefetch(next_ids)
        optimizer.zero_grad()
        loss.backward()  # averages the tower's gradients over the workers, and pushes this worker's to the table
        optimizer.step()

    with tempfile.TemporaryDirectory() as folder:
        torch.save(tower.state_dict(), f"{folder}/tower-{rank}.pt")
        model.eval()
        ids, labels = clicks(4096, seed=10**6)
        accuracy = ((model(ids) > 0) == labels.to(device)).float().mean().item()
        ray.train.report({"accuracy": accuracy}, ray.train.Checkpoint.from_directory(folder))


def train(table: Any, folder: str, *, workers: int = 2, steps: int = 60) -> ray.train.Result:
    """Run the workers against `table`, a rayps sparse table. Ray Train keeps its results in `folder`."""
    return ray.train.torch.TorchTrainer(
        train_worker,
        train_loop_config={"table": table, "steps": steps},
        scaling_config=ray.train.ScalingConfig(num_workers=workers),
        run_config=ray.train.RunConfig(storage_path=folder),
    ).fit()


if __name__ == "__main__":
    with rayps.Cluster() as cluster, tempfile.TemporaryDirectory() as runs:
        items = cluster.sparse_table("items", dim=DIM, optimizer="adagrad", lr=0.1)
        print(f"{train(items, runs).metrics}, with {len(items)} rows")
