"""Giving keys their pretrained vectors."""

import numpy as np

from ...feeds.reader import Reader
from ...feeds.splitting.splits import splits
from ...tables.service.clients import SparseClient
from ..spec import ModelSpec, Pretrained


def add_vectors(client: SparseClient, model: ModelSpec, pretrained: Pretrained) -> None:
    """Make a row for each id that has a vector, a split at a time. A row that a warm start has trained is kept."""
    place = model.vector_columns(pretrained.column)
    assert place is not None
    table, columns = place
    reader = Reader(pretrained.input, labelled=False)
    for split in splits(pretrained.sources, pretrained.input):
        batch = reader.read(split)
        distinct = client.unique_keys(batch.keys)
        missing = [
            client.store(shard, table).missing(distinct.keys[span]) for shard, span in enumerate(distinct.by_shard)
        ]
        wanted = np.isin(batch.keys, np.concatenate(missing)) & batch.dense.any(axis=1)
        rows = np.zeros((wanted.sum(), client.table(table).dim), np.float32)
        rows[:, columns] = batch.dense[wanted]
        client.restore(table, batch.keys[wanted], rows)
