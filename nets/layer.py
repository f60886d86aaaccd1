"""What a layer is, and what it sees of one pass over the net."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from ..feeds.batch import Batch, Schema
from ..protos.errors import InputError
from ..protos.net_pb2 import LayerProto, LayerType
from ..tables.lookup import Lookup
from .blob import NO_FLOATS, Blob, Floats, Shape
from .params import Param, make_param
from .slots import TableUse

MAX_SIZE = 2**31 - 1  # of one param, and of one row of a layer's output
MAX_AXES = 8
ANY = 1024  # the most sources that a layer may have


@dataclass
class Outcome:
    """What a pass found. `loss` and each metric are sums over the rows."""

    rows: int
    loss: float = 0.0
    scores: Floats | None = None  # a logistic loss's probabilities, [rows]
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass
class Pass:
    """One run of a net over one batch."""

    type: int  # a PassType
    training: bool  # dropout drops, and a backward pass follows
    batches: Mapping[str, Batch]  # by input layer
    lookups: Mapping[str, Lookup]
    scale: float  # what a loss multiplies its gradient by
    rng: np.random.Generator
    cd_k: int
    outcome: Outcome


@dataclass
class Context:
    """What the layers of one net share while it is built."""

    schema: Schema | None
    shapes: Mapping[str, Sequence[int]]  # of records, by input layer, where only the data can tell
    tables: dict[str, TableUse] = field(default_factory=dict)


class Layer:
    """A node of the graph. A subclass writes `setup`, `forward` and, if gradients pass through it, `backward`."""

    confs: ClassVar[tuple[str, ...]] = ()  # the `*_conf` fields that it reads
    source_counts: ClassVar[tuple[int, int]] = (1, 1)  # the fewest and the most
    differentiable: ClassVar[bool] = True
    skippable: ClassVar[bool] = True
    passes_labels: ClassVar[bool] = False  # from its sources to its readers
    has_labels = False

    output: Blob

    def __init__(self, proto: LayerProto, context: Context) -> None:
        self.proto, self.name, self.context = proto, proto.name, context
        self.type_name = proto.user_type or LayerType.Name(proto.type)
        self.source_layers: list[Layer] = []
        self.readers: list[Layer] = []  # in the order of the file
        self.sources: list[Blob] = []
        self.params: list[Param] = []
        self.shape: Shape | None = None  # of one row of the output; None until the data tells

    def setup(self) -> Shape | None:
        """Check the settings against `sources`, call `add_param`, and return the shape of one output row."""
        return self.sources[0].shape

    def forward(self, run: Pass) -> None:
        """Set `output.data`, usually by filling `output.allocate(rows)`."""
        raise NotImplementedError

    def backward(self, run: Pass) -> None:
        """From `output.grad`, overwrite each param's `grad` and `give` each source its gradient."""
        raise NotImplementedError

    def wants_backward(self, run: Pass) -> bool:
        return self.output.grad is not NO_FLOATS

    def shape_without_sources(self) -> Shape | None:
        """The output's shape, if it can be told while that of a source is unknown."""
        return None

    def learns(self) -> bool:
        """Whether anything at or below this layer is trained, so that it wants a gradient."""
        return self.differentiable and bool(self.params or any(source.needs_grad for source in self.sources))

    def connect(self, reader: Layer) -> Blob:
        """The blob that `reader` reads."""
        return self.output

    def blobs(self) -> list[Blob]:
        return [self.output]

    def add_param(self, *shape: int, role: str) -> Param:
        """Give the next `param` of the layer's description its shape."""
        index = len(self.params)
        if index == len(self.proto.param):
            raise self.error(f"param {index + 1}, its {role}, is missing; add a param {{ }} for it")
        try:
            param = make_param(self.proto.param[index], shape, default_name=f"{self.name}@00{'$' * (index + 1)}")
        except InputError as error:
            raise self.error(str(error)) from None
        if param.size > MAX_SIZE:
            raise self.error(f"its {role} would hold {param.size} values, and the limit is {MAX_SIZE}")
        self.params.append(param)
        return param

    def report(self, run: Pass, metric: str, total: float) -> None:
        """Give a sum over the rows. The first layer to report a metric has its plain name, later ones `layer.name`."""
        metrics = run.outcome.metrics
        metrics[f"{self.name}.{metric}" if metric in metrics else metric] = float(total)

    def rows(self) -> int:
        """How many rows the sources hold in this pass."""
        rows = len(self.sources[0].data)
        for source in self.sources:
            if len(source.data) != rows:
                raise self.error(f"one source has {rows} rows, and another {len(source.data)}")
        return rows

    def positive(self, name: str, value: int) -> int:
        if value < 1:
            raise self.error(f"{name} is {value}; set it to 1 or more")
        return value

    def sizes(self, name: str, sizes: Sequence[int]) -> Shape:
        if not 1 <= len(sizes) <= MAX_AXES:
            raise self.error(f"{name} needs from 1 to {MAX_AXES} sizes, and has {len(sizes)}")
        return tuple(self.positive(name, size) for size in sizes)

    def image_shape(self) -> tuple[int, int, int]:
        """The first source's channels, height and width. With two axes it is one channel."""
        shape = self.sources[0].shape
        if len(shape) not in (2, 3):
            raise self.error(f"its source must be [channels, height, width] or [height, width], and is {list(shape)}")
        return math.prod(shape[:-2]), shape[-2], shape[-1]

    def error(self, message: str) -> InputError:
        return InputError(f"layer {self.name!r} ({self.type_name}): {message}")


class Identity(Layer):
    """Hands values forward and gradients back, without a copy."""

    passes_labels = True

    def forward(self, run: Pass) -> None:
        self.output.data, self.output.labels = self.sources[0].data, self.sources[0].labels

    def backward(self, run: Pass) -> None:
        self.sources[0].give(self.output.grad)
