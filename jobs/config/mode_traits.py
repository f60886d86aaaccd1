"""What each mode means for a job's defaults and checks. `workers/modes.py` says which parts train it."""

from typing import NamedTuple

from ...protos import job_pb2 as pb


class ModeTraits(NamedTuple):
    """How one mode differs from the others while a job is being resolved."""

    by_batches: bool = True  # or else by a line search over all the rows, on the CPU, with no optimizer to choose
    one_node: bool = False  # whether all its trainers share a node
    resizable: bool = False  # whether a step is the same for any number of trainers, so a resumed run may choose anew
    model: str = "deepfm"  # by default
    passes: int = 1  # by default, where no rows are held out
    exclusive_fields: tuple[str, ...] = ()  # of the job: every other mode refuses them


TRAITS = {
    pb.sync: ModeTraits(exclusive_fields=("staleness",)),
    pb.downpour: ModeTraits(resizable=True, exclusive_fields=("dense_on_shard", "async_lagged_grad_discard_ratio")),
    pb.hogwild: ModeTraits(resizable=True, one_node=True),
    pb.geo: ModeTraits(),
    pb.owlqn: ModeTraits(by_batches=False, model="lr", passes=2000),  # it stops sooner, on convergence
}


def traits_of(job: pb.JobProto) -> ModeTraits:
    return TRAITS[job.mode]


def stops_early(job: pb.JobProto) -> bool:
    """Tell whether the job validates, on held-out rows or on the user's own, and keeps its best model."""
    return bool(job.input.holdout or job.input.validates)
