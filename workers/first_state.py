"""What the tables hold before the first step."""

from __future__ import annotations

from typing import Any

from ..protos.errors import InputError
from ..protos.updater_pb2 import PARAMETER_VALUE
from ..tables.dense import DenseState
from ..tables.saved import load_tables, read_manifest
from .crew import Crew
from .plan import DENSE


def saved_progress(folder: str) -> dict[str, Any]:
    extra = read_manifest(folder).extra
    if "position" not in extra:
        raise InputError(f"{folder} holds tables but no position in the data, so a run cannot resume from it")
    return extra


def fill_tables(crew: Crew, checkpoint: str | None) -> None:
    if checkpoint:
        load_tables(checkpoint, crew.sparse, crew.dense)
    else:
        crew.dense.restore(DENSE, DenseState({PARAMETER_VALUE: crew.plan.net().initial_weights()}, {}))
