"""The models behind `--model`.

To add one, subclass `Preset` in its family's file or a new one, list it in `PRESETS`, and name it in `jobs/options.py`.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...feeds.batch import Schema
from ...protos.errors import InputError
from ...protos.net_pb2 import NetProto
from . import click, crosses, din, two_tower
from .layers import TABLE
from .preset import NetOptions, Preset, Workload
from .two_tower import two_tower_net

__all__ = ["MODELS", "PRESETS", "TABLE", "Preset", "Workload", "preset_named", "preset_net", "two_tower_net"]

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
    "two_tower": two_tower.TwoTower(),
}
MODELS = tuple(name for name, preset in PRESETS.items() if isinstance(preset, click.ClickPreset))


def preset_named(model: str) -> Preset:
    """Return the preset of this name, or for "" the defaults of a job's own net. Raises InputError if there is none."""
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
    return preset_named(model).net(schema, NetOptions(dim, hidden, bias, regression, item))
