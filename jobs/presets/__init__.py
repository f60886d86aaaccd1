"""The models behind `--model`.

To add one, subclass `Preset` in its family's file or a new one, list it in `PRESETS`, and name it in `jobs/options.py`.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...feeds.batch import Schema
from ...protos.errors import InputError
from ...protos.net_pb2 import NetProto
from . import click, crosses, din, module, multi_task, two_tower
from .layers import TABLE
from .preset import NetOptions, Preset, Workload
from .two_tower import two_tower_net

__all__ = ["MODELS", "MODULE", "PRESETS", "TABLE", "Preset", "Workload", "preset_named", "preset_net", "two_tower_net"]

PRESETS: dict[str, Preset] = {
    "lr": click.LogisticRegression(),
    "fm": click.FactorisationMachine(),
    "dnn": click.Dnn(),
    "wide_deep": click.WideDeep(),
    "deepfm": click.DeepFm(),
    "dcn": click.Dcn(),
    "dcn_v2": crosses.DcnV2(),
    "dlrm": crosses.Dlrm(),
    "din": din.Din(),
    "mmoe": multi_task.Mmoe(),
    "esmm": multi_task.Esmm(),
    "two_tower": two_tower.TwoTower(),
}
MODULE = "module"  # as a job's model: the user's own
MODELS = tuple(name for name, preset in PRESETS.items() if isinstance(preset, click.ClickPreset))


def preset_named(model: str) -> Preset:
    """Return the preset of this name, or for "" the defaults of a job's own net. Raises InputError if there is none."""
    if model == MODULE:
        return module.OwnModule()
    if model and model not in PRESETS:
        raise InputError(f"unknown model {model!r}; choose one of {', '.join(PRESETS)}")
    return PRESETS[model] if model else Preset()


def preset_net(
    model: str,
    schema: Schema,
    *,
    dim: int,
    hidden: Sequence[int],
    bias: bool = True,
    regression: bool = False,
    item: Sequence[str] = (),
) -> NetProto:
    """Build a preset's net over these columns. `NetOptions` describes the keywords."""
    if schema.labels and not preset_named(model).takes_several_labels:
        raise InputError(f"{model} predicts one label, and --label names several; use --model mmoe or esmm")
    return preset_named(model).net(schema, NetOptions(dim, hidden, bias, regression, item))
