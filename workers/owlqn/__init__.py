"""OWL-QN: full-batch quasi-Newton with an L1 penalty. Trainers sum gradients, and shards keep the vectors."""

from .checks import check_owlqn
from .schedule import OwlqnSchedule

__all__ = ["OwlqnSchedule", "check_owlqn"]
