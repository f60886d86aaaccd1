"""What the coordinator and a trainer say to each other."""

from typing import NamedTuple

from ..feeds.splitting.splits import Split

NEVER = 1 << 62


class Lease(NamedTuple):
    """A chunk of one pass. Its rows are shuffled by the job's seed and its two numbers, whoever holds it."""

    pass_number: int
    number: int
    split: Split
    skip: int = 0  # rows at its start that have been trained already


class TrainRequest(NamedTuple):
    """Add a lease to the backlog, and train as many whole windows as there are, up to step `until`."""

    lease: Lease | None = None
    until: int = NEVER
    flush: bool = False  # no more rows will come in this pass, so train a short last batch too
    settle: bool = False  # before answering, let every push arrive


class Progress(NamedTuple):
    """How far a group has come."""

    step: int = 0
    rows: int = 0


class TrainReply(NamedTuple):
    done: Progress  # trained, and safe at the shards
    started: Progress  # taken from the backlog
    lease_rows: int  # that the order's lease added to it
    skipped_rows: int
    rows: int  # that this seat has ever trained, by itself and by those that held it before
    loss: float  # summed over `loss_rows`, since the last report
    loss_rows: int
    lines: list[str]  # to show the user
    calls: int  # to shards, since the last report
    wire_bytes: int
    dense_wire_bytes: int  # of those
