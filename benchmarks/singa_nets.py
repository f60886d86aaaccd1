"""Training steps of SINGA's three classic nets on one core, beside the same nets in PyTorch."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from rayps.feeds.batch import Batch
from rayps.nets.graph import Net
from rayps.nets.layers.activations import STANH_HEIGHT, STANH_SLOPE
from rayps.protos import net_pb2 as pb
from rayps.protos.table_pb2 import DenseTableProto
from rayps.tables.optim.schedules import Timestep
from rayps.tables.storage.dense import DensePartition

from .options import CHECKOUT, chosen, common_options
from .report import Column, Target, print_report, processor
from .rounds import Contender, run_rounds

CLASSES, RATE, BATCHES, LRN_ALPHA = 10, 0.001, 8, 5e-5

Step = Callable[[int], object]  # trains on the batch of that number


@dataclass(frozen=True)
class Recipe:
    title: str
    image: tuple[int, ...]
    batch: int
    layers: list[tuple[Any, ...]]  # a kind and its sizes; the classifier and the loss follow
    momentum: float
    weight_decay: float
    target: float  # times PyTorch


RECIPES = {
    "mlp": Recipe(
        "MNIST MLP", (784,), 64,
        [layer for width in (2500, 2000, 1500, 1000, 500) for layer in (("dense", width), ("stanh",))],
        momentum=0, weight_decay=0, target=1.0,
    ),
    "lenet": Recipe(
        "LeNet", (1, 28, 28), 64,
        [("conv", 20, 5, 0), ("max", 2, 2), ("conv", 50, 5, 0), ("max", 2, 2), ("dense", 500), ("relu",)],
        momentum=0.9, weight_decay=0.0005, target=0.7,
    ),
    "cifar": Recipe(
        "CIFAR net", (3, 32, 32), 100,
        [
            ("conv", 32, 5, 2), ("max", 3, 2), ("relu",), ("lrn", 3),
            ("conv", 32, 5, 2), ("relu",), ("mean", 3, 2), ("lrn", 3),
            ("conv", 64, 5, 2), ("relu",), ("mean", 3, 2),
        ],
        momentum=0.9, weight_decay=0.004, target=0.7,
    ),
}  # fmt: skip


def describe(recipe: Recipe) -> pb.NetProto:
    params = [{"init": {"type": "kUniformSqrtFanIn"}}, {"init": {"type": "kConstant", "value": 0}}]

    def pooling(pool: str) -> Callable[[int, int], dict[str, Any]]:
        return lambda size, stride: {
            "type": pb.kPooling,
            "pooling_conf": {"pool": pool, "kernel": size, "stride": stride},
        }

    fields: dict[str, Callable[..., dict[str, Any]]] = {
        "dense": lambda width: {"type": pb.kInnerProduct, "innerproduct_conf": {"num_output": width}, "param": params},
        "conv": lambda filters, size, pad: {
            "type": pb.kConvolution,
            "convolution_conf": {"num_filters": filters, "kernel": size, "pad": pad},
            "param": params,
        },
        "max": pooling("MAX"),
        "mean": pooling("AVG"),
        "lrn": lambda size: {"type": pb.kLRN, "lrn_conf": {"local_size": size, "alpha": LRN_ALPHA}},
        "relu": lambda: {"type": pb.kReLU},
        "stanh": lambda: {"type": pb.kSTanh},
    }
    net = pb.NetProto()
    net.layer.add(name="data", type=pb.kRecordInput, store_conf={"shape": recipe.image})
    for number, (kind, *sizes) in enumerate([*recipe.layers, ("dense", CLASSES)], 1):
        net.layer.add(name=f"{kind}{number}", srclayers=[net.layer[-1].name], **fields[kind](*sizes))
    net.layer.add(name="loss", type=pb.kSoftmaxLoss, srclayers=[net.layer[-1].name, "data"])
    return net


def generate(recipe: Recipe) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    images = rng.standard_normal((BATCHES, recipe.batch, *recipe.image), np.float32)
    return images, rng.integers(0, CLASSES, (BATCHES, recipe.batch))


def rayps_step(recipe: Recipe) -> Step:
    net = Net(describe(recipe), None)
    updater = {"type": "kSGD", "momentum": recipe.momentum, "weight_decay": recipe.weight_decay}
    table = DenseTableProto(
        name="weights",
        updater={**updater, "learning_rate": {"type": "kFixed", "base_lr": RATE}},
        param=[{"name": param.name, "shape": param.shape} for param in net.params],
    )
    part = DensePartition(None, table)
    part.values[...] = net.initial_weights()
    net.bind(part.values)
    batches = [
        Batch(images.reshape(recipe.batch, -1), np.empty(0, np.uint64), 0, labels=labels.astype(np.float32))
        for images, labels in zip(*generate(recipe), strict=True)
    ]

    def step(number: int) -> None:
        net.run(batches[number % BATCHES], {}, pb.PASS_TRAIN)
        part.step_in_place(net.grads, Timestep(number))

    return step


def torch_step(recipe: Recipe, *, channels_last: bool = False) -> Step:
    import torch
    from torch import nn

    class STanh(nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return STANH_HEIGHT * torch.tanh(STANH_SLOPE * x)

    modules: dict[str, Callable[..., nn.Module]] = {
        "dense": lambda width: nn.Sequential(nn.Flatten(), nn.LazyLinear(width)),
        "conv": lambda filters, size, pad: nn.LazyConv2d(filters, size, padding=pad),
        "max": nn.MaxPool2d,
        "mean": nn.AvgPool2d,
        "lrn": lambda size: nn.LocalResponseNorm(size, LRN_ALPHA),
        "relu": nn.ReLU,
        "stanh": STanh,
    }
    torch.set_num_threads(1)
    model = nn.Sequential(*(modules[kind](*sizes) for kind, *sizes in [*recipe.layers, ("dense", CLASSES)]))
    images, labels = map(torch.from_numpy, generate(recipe))
    model(images[0])  # gives the lazy modules their shapes
    if channels_last:
        model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), RATE, recipe.momentum, weight_decay=recipe.weight_decay, fused=True)

    def step(number: int) -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[number % BATCHES]), labels[number % BATCHES]).backward()
        optimizer.step()

    return step


SIDES: dict[str, tuple[str, Callable[[Recipe], Step]]] = {
    "rayps": ("rayps", rayps_step),
    "torch": ("PyTorch", torch_step),
    "torch-last": ("PyTorch, channels last", lambda recipe: torch_step(recipe, channels_last=True)),
}


def samples_per_s(name: str, seconds: float) -> float:
    net, side = name.split("-", 1)
    step = SIDES[side][1](RECIPES[net])
    for number in range(3):  # compiles, and allocates
        step(number)
    start, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() - start < seconds:
        step(steps)
        steps += 1
    return steps * RECIPES[net].batch / (time.perf_counter() - start)


def contenders(options: Any) -> dict[str, Contender]:
    env = {"PYTHONPATH": str(CHECKOUT), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    torch_env, shim = {**env, "THP_MEM_ALLOC_ENABLE": "1"}, options.peer_envs / "intel.so"
    needs = [] if find_spec("torch") else [CHECKOUT / "torch"]
    if "AMD" in processor():  # where MKL would choose slow kernels
        torch_env["LD_PRELOAD"], needs = str(shim), [*needs, shim]
    return {
        f"{net}-{side}": Contender(
            f"{recipe.title}, {title}",
            [sys.executable, "-m", __spec__.name, "--measure", f"{net}-{side}", "--seconds", options.seconds],
            dict,
            env if side == "rayps" else torch_env,
            needs=() if side == "rayps" else needs,
        )
        for net, recipe in RECIPES.items()
        for side, (title, _) in SIDES.items()
        if side != "torch-last" or len(recipe.image) > 1
    }


def main() -> None:
    parser = common_options(__doc__, cores=1)
    parser.add_argument("--seconds", type=float, default=3, help="of each run")
    parser.add_argument("--measure", metavar="NAME", help="run one contender in this process, and print its rate")
    options = parser.parse_args()
    if options.measure:
        print(json.dumps({"samples_per_s": samples_per_s(options.measure, options.seconds)}))
        return
    field = chosen(contenders(options), options.only)
    results = run_rounds(field, options.rounds, options.cores)
    targets = [
        Target(f"{recipe.title} against {title}", f"{net}-rayps", "samples_per_s", recipe.target, f"{net}-{side}")
        for net, recipe in RECIPES.items()
        for side, (title, _) in SIDES.items()
        if side != "rayps" and f"{net}-{side}" in field
    ]
    columns = [Column("Samples/s", "samples_per_s", ",.0f")]
    print_report("SINGA's nets, float32, SGD step included", field, results, columns, targets)


if __name__ == "__main__":
    main()
