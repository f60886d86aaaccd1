"""The peer for `deepfm`: a DeepFM in plain PyTorch, with the settings that its usual recipes have."""

import copy

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_svmlight_file
from torch import nn

DIM = 16
HIDDEN = (256, 128)
DROPOUT = 0.2
BATCH = 512
PATIENCE = 2
MOST_PASSES = 40


class DeepFm(nn.Module):
    """A field is one or more keys with a weight each: 1 for a category, a share of a list, or a scaled number."""

    def __init__(self, keys: int, widths: list[int]) -> None:
        super().__init__()
        self.rows = nn.Embedding(keys, DIM + 1, padding_idx=0)
        nn.init.normal_(self.rows.weight[1:], std=0.01)
        self.register_buffer("fields", torch.block_diag(*(torch.ones(1, width) for width in widths)))
        layers, width = [], len(widths) * DIM
        for units in HIDDEN:
            layers += [nn.Linear(width, units), nn.BatchNorm1d(units), nn.ReLU(), nn.Dropout(DROPOUT)]
            width = units
        self.deep = nn.Sequential(*layers, nn.Linear(width, 1))

    def forward(self, keys: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        rows = self.fields @ (self.rows(keys) * weights[..., None])
        vectors = rows[..., :DIM]
        pairs = (vectors.sum(1).square() - vectors.square().sum(1)).sum(1) / 2
        return rows[..., DIM].sum(1) + pairs + self.deep(vectors.flatten(1))[:, 0]


def _field(train: pd.Series, cells: pd.Series, is_number: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's keys, from 0 and with -1 for none, and their weights, both [rows, width]."""
    if is_number:
        known, values = (np.arcsinh(each.astype(float)) for each in (train, cells))
        scaled = ((values - known.mean()) / (known.std() or 1)).fillna(0)
        return np.zeros((len(cells), 1), int), scaled.to_numpy()[:, None]
    if not isinstance(train.iloc[0], list | np.ndarray):
        keys = pd.Index(train.astype(str).unique()).get_indexer(cells.astype(str))
        return keys[:, None], np.ones((len(cells), 1))
    lengths = cells.map(len).to_numpy()
    present = np.arange(lengths.max()) < lengths[:, None]
    keys = np.full(present.shape, -1)
    keys[present] = pd.Index(np.unique(np.concatenate([*train]))).get_indexer(np.concatenate([*cells]))
    return keys, present / np.maximum(lengths, 1)[:, None]


def scores(train: pd.DataFrame, test: pd.DataFrame, label: str, numbers: list[str], seed: int) -> np.ndarray:
    """Train on nine tenths of the rows, keep the pass that is best on the rest, and return the test rows' logits."""
    torch.manual_seed(seed)
    train = train.sample(frac=1, random_state=seed)
    fitted = len(train) * 9 // 10
    both = pd.concat([train, test])
    fields = [_field(train[name][:fitted], both[name], name in numbers) for name in train if name != label]
    firsts = np.cumsum([1, *(keys.max() + 1 for keys, _ in fields)])
    keys = torch.tensor(
        np.hstack([(keys >= 0) * (keys + first) for (keys, _), first in zip(fields, firsts, strict=False)])
    )
    weights = torch.tensor(np.hstack([weights for _, weights in fields]), dtype=torch.float32)
    labels = torch.tensor(both[label].to_numpy(np.float32))
    model = DeepFm(firsts[-1], [each.shape[1] for each, _ in fields])
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    loss_of = nn.BCEWithLogitsLoss()
    held_out = slice(fitted, len(train))
    best, least, stale = model, np.inf, 0
    for _ in range(MOST_PASSES):
        model.train()
        for rows in torch.randperm(fitted).tensor_split(-(-fitted // BATCH)):
            optimizer.zero_grad()
            loss_of(model(keys[rows], weights[rows]), labels[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            loss = loss_of(model.eval()(keys[held_out], weights[held_out]), labels[held_out]).item()
        best, least, stale = (copy.deepcopy(model), loss, 0) if loss < least else (best, least, stale + 1)
        if stale >= PATIENCE:
            break
    with torch.no_grad():
        return best(keys[len(train) :], weights[len(train) :]).numpy()


def read_libsvm(path: str) -> pd.DataFrame:
    """Read a LIBSVM file as one list column of the indices that each row has."""
    matrix, labels = load_svmlight_file(path, zero_based=True)
    return pd.DataFrame({"label": 1 * (labels > 0), "features": np.split(matrix.indices, matrix.indptr[1:-1])})
