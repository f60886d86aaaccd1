"""The layer reference is complete, and its examples work."""

import re
from pathlib import Path

from rayps.nets.registry import LAYERS
from rayps.protos import net_pb2 as pb

from .kit import build, lookups_for, random_batch
from .twin import assert_agrees

PAGE = (Path(__file__).parents[2] / "docs" / "layers.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))


def test_it_names_every_layer_type():
    assert {pb.LayerType.Name(kind) for kind in LAYERS} <= set(re.findall(r"\w+", PAGE))


def test_the_example_net_trains():
    net = build(EXAMPLES["protobuf"])
    batch = random_batch(net)
    assert_agrees(net, batch, lookups_for(net, batch))


def test_the_example_layer_passes_its_gradient_check():
    exec(EXAMPLES["python"], {})
