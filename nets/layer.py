"""The base class of layers, and what a layer sees while its net is built and run."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..feeds.batch import Batch, Schema
from ..protos.errors import InputError
from ..protos.net_pb2 import LayerProto, LayerType
from ..tables.kernels.hashing import mix, salt
from ..tables.kernels.jit import kernel
from ..tables.kernels.lookup import Lookup
from .blob import NO_FLOATS, Blob, Floats, Shape, flat
from .features import TableFeatures
from .kernels.gemm import Gemm
from .params import Param, default_param_name, make_param
from .sharding import Partition, ShardingType, share_of
from .user_module import UserModule

MAX_SIZE = 2**31 - 1  # of one param, and of one row of a layer's output
MAX_AXES = 8
MAX_SOURCES = 1024  # the most sources that a layer may have


@dataclass
class Outcome:
    """The results of one pass. `loss` and each metric are sums over the rows, each row times its weight."""

    rows: int
    loss: float = 0.0
    scores: Floats | None = None  # a logistic loss's probabilities or a squared loss's predictions, [rows]
    metrics: dict[str, float] = field(default_factory=dict)
    weight: float | None = None  # the sum of the rows' weights, if they have any
    regression: bool = False  # the scores are predictions of a number
    tasks: dict[str, TaskOutcome] = field(default_factory=dict)  # of several labels, whose scores are [rows, labels]


class TaskOutcome(NamedTuple):
    """The results of one pass for one of several labels, over the rows that have it."""

    outcome: Outcome
    labels: Floats  # of those rows
    rows: NDArray[np.bool_]  # marks them in the batch


@dataclass
class PassContext:
    """One run of a net over one batch: the `run` that each layer's `forward` and `backward` are given.

    A layer only reads it, but for `outcome`.
    """

    type: int  # a PassType
    training: bool  # dropout drops, and a backward pass follows
    batches: Mapping[str, Batch]  # by input layer
    lookups: Mapping[str, Lookup]  # by table
    scale: float  # what a loss multiplies its gradient by
    seed: tuple[int, ...]  # of this pass's random numbers
    cd_k: int  # the Gibbs steps of contrastive divergence; 0 for back-propagation
    outcome: Outcome  # losses and metrics add to it
    weights: Floats | None = None  # of the rows, [rows]
    first_row: int = 0  # where this worker's rows begin in the group's batch
    row_offsets: Sequence[int] = ()  # with a partition: where each worker's rows begin, and the last one's end
    probing: bool = False  # a gradient check has nudged the weights: keep to the choices of its first pass


@dataclass
class BuildContext:
    """What the layers of one net share while it is built."""

    schema: Schema | None
    shapes: Mapping[str, Sequence[int]]  # of records, by input layer, where only the data can tell
    gemm: Gemm = field(default_factory=Gemm)
    tables: dict[str, TableFeatures] = field(default_factory=dict)
    module: UserModule | None = None  # what a kModule layer runs


class Layer:
    """A node of a net. A subclass writes `setup`, `forward` and, if gradients pass through it, `backward`.

    The net calls `setup` once for each instance. In each pass it calls every `forward`, sources first, and in a
    training pass then the `backward` of each layer whose output was given a gradient, in the reverse order.

    `proto` is the layer's description, `sources` has a `Blob` for each of its `srclayers`, and `output` is the `Blob`
    that it fills, which exists once `setup` has returned. Their `data` and `grad` are C-contiguous float32 arrays of
    [rows, *shape]. Never write to a source's `data`, to `output.grad` or to a param's `value`.

    Refuse a wrong setting or input by `raise self.error(...)`. Any exception ends the pass, and reaches the caller of
    `Net.run`. docs/layers.md has an example, and `register_layer` makes a subclass known to job files.
    """

    confs: ClassVar[tuple[str, ...]] = ()  # the `*_conf` fields that it reads; any other is refused
    source_counts: ClassVar[tuple[int, int]] = (1, 1)  # the fewest and the most sources
    differentiable: ClassVar[bool] = True  # a gradient of its output can flow back through it
    skippable: ClassVar[bool] = True  # `skip_ops` may replace it by the identity
    passes_labels: ClassVar[bool] = False  # its output carries the labels of its first source
    needs_all_rows: ClassVar[bool] = False  # one row's result depends on the others
    cpu_only: ClassVar[bool] = False  # a net that has it cannot run through PyTorch
    has_labels = False  # its output carries labels

    # Model parallelism. The `ShardingPlanner` sets these, and only in a net with `partition_dim` 1.
    sharding = ShardingType.ROWS
    partition: Partition | None = None  # set where this worker computes only some of the features
    total_features = 0  # then: how many there are in all
    local_features = slice(None)  # and which are this worker's

    output: Blob

    def __init__(self, proto: LayerProto, context: BuildContext) -> None:
        self.proto = proto
        self.name = proto.name
        self.context = context
        self.type_name = proto.user_type or LayerType.Name(proto.type)
        self.source_layers: list[Layer] = []
        self.readers: list[Layer] = []  # in the order of the file
        self.sources: list[Blob] = []
        self.params: list[Param] = []
        self.shape: Shape | None = None  # of one row of the output; None until the data tells

    def setup(self) -> Shape | None:
        """Check the settings against `sources`, call `add_param` for each param, and return the shape of an output row.

        The sources have their `shape`, but no data yet. By default the output is shaped as the first source.
        """
        return self.sources[0].shape

    def forward(self, run: PassContext) -> None:
        """Compute the output from the sources' `data`, usually by filling `output.allocate(self.rows())`.

        The number of rows may differ from pass to pass. `run.training` says whether a backward pass follows.
        """
        raise NotImplementedError

    def backward(self, run: PassContext) -> None:
        """From `output.grad`, overwrite each param's `grad` in place and `give` each source its gradient.

        A param's gradient is the sum over the rows: the losses have already divided by their number.
        """
        raise NotImplementedError

    def values(self) -> Floats:
        """Return the output of the last pass, [rows, *shape], for a caller outside the net."""
        return self.output.data

    def wants_backward(self, run: PassContext) -> bool:
        """Say whether `backward` is to run in this pass: by default, if a reader has given the output a gradient."""
        return self.output.grad is not NO_FLOATS

    def shape_without_sources(self) -> Shape | None:
        """Return the shape of an output row, if that can be told while a source's shape is unknown."""
        return None

    def learns(self) -> bool:
        """Say whether this layer, or one that leads to it, is trained, so that its output needs a gradient."""
        return self.differentiable and bool(self.params or any(source.needs_grad for source in self.sources))

    def source_sharding(self) -> ShardingType | None:
        """Say how the sources must be sharded for this layer to compute only some features, or None if it cannot.

        FEATURES suits a layer that treats each feature alone. With EVERYWHERE, `setup` must call `shard_features`.
        """
        return None

    def shard_features(self, features: int) -> int:
        """Set `local_features` to this worker's part of that many features, and return its length."""
        if self.partition is None:
            return features
        self.total_features = features
        self.local_features = share_of(features, self.partition.rank, self.partition.count)
        return self.local_features.stop - self.local_features.start

    def changes_rows(self) -> bool:
        """Say whether the output may have another number of rows than the sources."""
        return False

    def source_shape(self) -> Shape:
        """Return the shape of a whole row of the first source, of which this worker may hold only a part."""
        shape = self.source_layers[0].shape
        assert shape is not None
        return shape

    def uniform(self, run: PassContext, out: Floats, draw: int = 0) -> Floats:
        """Fill `out`, a C-contiguous float32 array of [rows, ...], with random numbers from [0, 1), and return it.

        They depend only on the seed, the pass, the layer's name and `draw`, so give each call in one pass another
        `draw`. An element gets the same number however the batch is divided among workers.
        """
        width = flat(out).shape[1]
        first = run.first_row * width
        if self.sharding is ShardingType.FEATURES:
            per_feature = math.prod(out.shape[2:])
            first = self.local_features.start * per_feature
            width = self.total_features * per_feature
        _uniform(salt(*run.seed, self.name, draw), first, width, flat(out))
        return out

    def connect(self, reader: Layer) -> Blob:
        """Return the blob that `reader` is to read. It is called once for each edge, while the net is built."""
        return self.output

    def blobs(self) -> list[Blob]:
        """Return all the blobs that this layer fills."""
        return [self.output]

    def add_param(self, *shape: int, role: str) -> Param:
        """Declare the next `param` of the layer's description to have this shape, and return it. Call it in `setup`.

        `role`, such as "weight", names it in errors. Raises InputError if the description has no such param, if that is
        wrong, or if it would hold more than `MAX_SIZE` values.
        """
        index = len(self.params)
        if index == len(self.proto.param):
            raise self.error(f"param {index + 1}, its {role}, is missing; add a param {{ }} for it")
        try:
            param = make_param(self.proto.param[index], shape, default_name=default_param_name(self.name, index))
        except InputError as error:
            raise self.error(str(error)) from None
        if param.size > MAX_SIZE:
            raise self.error(f"its {role} would hold {param.size} values, and the limit is {MAX_SIZE}")
        self.params.append(param)
        return param

    def report(self, run: PassContext, metric: str, total: float) -> None:
        """Record a metric's sum over the rows. The first layer to report it has its plain name, others `layer.name`."""
        metrics = run.outcome.metrics
        metrics[f"{self.name}.{metric}" if metric in metrics else metric] = float(total)

    def rows(self) -> int:
        """Return the number of rows that the sources hold in this pass. Raises InputError if they disagree."""
        rows = len(self.sources[0].data)
        for source in self.sources:
            if len(source.data) != rows:
                raise self.error(f"one source has {rows} rows, and another {len(source.data)}")
        return rows

    def positive(self, name: str, value: int) -> int:
        """Return the setting's value, or raise InputError if it is below 1."""
        if value < 1:
            raise self.error(f"{name} is {value}; set it to 1 or more")
        return value

    def sizes(self, name: str, sizes: Sequence[int]) -> Shape:
        """Return the setting as a shape, or raise InputError unless it has 1 to `MAX_AXES` positive sizes."""
        if not 1 <= len(sizes) <= MAX_AXES:
            raise self.error(f"{name} needs from 1 to {MAX_AXES} sizes, and has {len(sizes)}")
        return tuple(self.positive(name, size) for size in sizes)

    def image_shape(self) -> tuple[int, int, int]:
        """Return the first source's channels, height and width. A source with two axes is one channel."""
        shape = self.sources[0].shape
        if len(shape) not in (2, 3):
            raise self.error(f"its source must be [channels, height, width] or [height, width], and is {list(shape)}")
        return math.prod(shape[:-2]), shape[-2], shape[-1]

    def error(self, message: str) -> InputError:
        """Return, for the caller to raise, an InputError that names this layer before the message."""
        return InputError(f"layer {self.name!r} ({self.type_name}): {message}")


@kernel
def _uniform(seed: Any, first: int, row_step: int, out: Any) -> None:
    for row in range(len(out)):
        for column in range(out.shape[1]):
            bits = mix(seed + np.uint64(first + row * row_step + column) * np.uint64(0x9E3779B97F4A7C15))
            out[row, column] = np.float32(np.int32(bits >> np.uint64(40))) * np.float32(2**-24)


class Elementwise(Layer):
    """A layer in which each value of the output depends only on the same value of the source."""

    def source_sharding(self) -> ShardingType | None:
        return ShardingType.FEATURES if self.source_layers else None


class Identity(Elementwise):
    """A layer that hands values forward and gradients back, without a copy."""

    passes_labels = True

    def forward(self, run: PassContext) -> None:
        self.output.data = self.sources[0].data
        self.output.labels = self.sources[0].labels

    def backward(self, run: PassContext) -> None:
        self.sources[0].give(self.output.grad)
