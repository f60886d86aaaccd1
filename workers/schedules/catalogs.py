"""Collecting the items among which a retrieval model is tested."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from itertools import chain

from ...feeds.batch import Batch
from ...feeds.reader import Reader
from ...feeds.splitting.cursors import Absent
from ..coordinator.worker_group import WorkerGroup
from ..messages import Lease, TestReply
from ..model.retrieval import Catalog, distinct_items, items_in, retrieval_loss
from ..trainer.service import TrainerStub


def collect_catalog(workers: WorkerGroup, parts: Iterable[Batch]) -> Catalog | None:
    """Merge the items that the trainers list, and share them. For any other model, `parts` is not read: return None."""
    spec = workers.spec
    if retrieval_loss(spec.model.neuralnet) is None:
        return None
    none = items_in(spec.model, Reader(spec.input).no_rows())  # in case there is no lease at all
    return Catalog(secrets.token_hex(8), workers.share(distinct_items(chain([none], parts))))


def test_call(
    catalog: Catalog | None,
) -> Callable[[Lease, TrainerStub], Future[tuple[TestReply, Absent | None]]]:
    """Return the call by which a trainer tests on a lease."""
    if catalog is None:
        return lambda lease, trainer: trainer.evaluate(lease)
    return lambda lease, trainer: trainer.rank_items(lease, catalog)
