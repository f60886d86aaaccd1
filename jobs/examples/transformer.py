"""A transformer over a user's history, as a whole job: python -m rayps.jobs.examples.transformer TRAIN TEST

The files have the columns `click`, `item` and `history`, which lists earlier items, oldest first.
"""

import sys
from typing import Any

import torch
from torch import nn

import rayps

DIM = 32
LENGTH = 20


class HistoryTransformer(nn.Module):
    """The candidate attends over the history and itself. An MLP reads what it finds there, beside the candidate."""

    def __init__(self) -> None:
        super().__init__()
        self.ages = nn.Embedding(LENGTH + 1, DIM)
        nn.init.normal_(self.ages.weight, std=0.02)
        self.encoder = nn.TransformerEncoderLayer(DIM, 2, 2 * DIM, dropout=0.0, batch_first=True, norm_first=True)
        self.head = nn.Sequential(nn.Linear(3 * DIM, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, batch: Any) -> torch.Tensor:
        item, history, mask = batch["item"], batch["history"], batch.mask("history")
        ages = mask.flip(1).cumsum(1).flip(1)  # 1 for the newest item, and 0 for the padding
        tokens = torch.cat([item[:, None], history + self.ages(ages)], 1)
        padding = nn.functional.pad(~mask, (1, 0))  # the candidate is always there, even after an empty history
        found = self.encoder(tokens, src_key_padding_mask=padding)[:, 0]
        interest = history.sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        return self.head(torch.cat([found, item, interest * item], 1))[:, 0] + (interest * item).sum(1)


def train(train: Any, test: Any, **options: Any) -> rayps.Result:
    features: Any = {"sequence": "history", "sequence_length": LENGTH, "share": [["item", "history"]], "dim": DIM}
    return rayps.train(train=train, test=test, label="click", model=HistoryTransformer, **features, **options)


if __name__ == "__main__":
    print(train(*sys.argv[1:3]))
