"""The time to score a request with the small DNN from raw values, beside eager PyTorch on ids already numbered."""

import json
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

import rayps

from .options import CHECKOUT, chosen, common_options, folder
from .report import Column, Target, print_report
from .rounds import Contender, Figures, run_rounds

NUMBERS = [f"I{number}" for number in range(1, 14)]
CATEGORIES = [f"C{number}" for number in range(1, 27)]
OF_CANDIDATES = ["C3", "C4", "C12", "C16"]  # large ones, as an item's are
ROWS = 200
KEYS = 700_000  # about as many as the model has


def microseconds(call: Callable[[], object]) -> float:
    call()
    return 1e6 * sorted(timeit.repeat(call, number=20, repeat=51))[25] / 20


def gain_of_two_threads(call: Callable[[], object]) -> float:
    seconds = []
    for threads in (1, 2):
        with ThreadPoolExecutor(threads) as pool:
            began = time.perf_counter()
            list(pool.map(lambda _: [call() for _ in range(500)], range(4)))
            seconds.append(time.perf_counter() - began)
    return seconds[0] / seconds[1]


def small_dnn(train: str) -> rayps.Result:
    return rayps.train(train=train, model="dnn", dim=16, hidden=[64, 32], passes=1, local=True, out="run")


def frame_of(path: str, rows: int) -> pd.DataFrame:
    names = ["label", *NUMBERS, *CATEGORIES]
    frame = pd.read_csv(path, sep="\t", names=names, dtype=dict.fromkeys(CATEGORIES, str), nrows=rows)
    return frame.drop(columns="label")


def time_rayps(train: str) -> Figures:
    model = small_dnn(train).model
    frame = frame_of(train, ROWS)
    figures = {"frame": microseconds(lambda: model.predict(frame))}
    if not hasattr(model, "rank"):  # an earlier release
        return figures
    rows = json.loads(frame.to_json(orient="records"))
    context = {name: value for name, value in rows[0].items() if name not in OF_CANDIDATES}
    candidates = {name: [row[name] for row in rows] for name in OF_CANDIDATES}
    return figures | {
        "one": microseconds(lambda: model.predict(rows[:1])),
        "many": microseconds(lambda: model.rank(context, candidates)),
        "threads": gain_of_two_threads(lambda: model.rank(context, candidates)),
    }


def time_torch() -> Figures:
    import torch

    from .own_module import DIM, SmallDnn

    embedding = torch.nn.Embedding(KEYS, DIM)
    net = torch.nn.Sequential(*SmallDnn())

    @torch.inference_mode()
    def score(ids: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        return net(torch.cat([embedding(ids).flatten(1), numbers], 1)).sigmoid()

    ids = torch.randint(KEYS, (1, len(CATEGORIES))).repeat(ROWS, 1)
    ids[:, : len(OF_CANDIDATES)] = torch.randint(KEYS, (ROWS, len(OF_CANDIDATES)))
    numbers = torch.rand(ROWS, len(NUMBERS))
    one = ids[:1], numbers[:1]
    return {
        "one": microseconds(lambda: score(*one)),
        "many": microseconds(lambda: score(ids, numbers)),
        "threads": gain_of_two_threads(lambda: score(ids, numbers)),
    }


def main() -> None:
    parser = common_options(__doc__, cores=2)
    parser.add_argument("--release", type=folder, default="release", help="a folder that holds an earlier rayps")
    parser.add_argument("--once", metavar="TRAIN", help="only time rayps on this file, or `torch`, once")
    options = parser.parse_args()
    if options.once:
        print(json.dumps(time_torch() if options.once == "torch" else time_rayps(options.once)))
        return
    from .criteo_dnn import click_log  # which an earlier release cannot import

    train = click_log(options.cache, 200_000, 0)
    once = [sys.executable, "-m", __spec__.name, "--once"]
    env = {"PYTHONPATH": str(CHECKOUT), "OMP_NUM_THREADS": "1"}
    earlier = env | {"PYTHONPATH": f"{options.release}:{CHECKOUT}"}
    contenders = {
        "torch": Contender("PyTorch", [*once, "torch"], dict, env),
        "rayps": Contender("rayps", [*once, train], dict, env),
        "release": Contender("The earlier release", [*once, train], dict, earlier, [options.release / "rayps"]),
    }
    field = chosen(contenders, options.only)
    print_report(
        "the small DNN, in microseconds a call",
        field,
        run_rounds(field, options.rounds, options.cores),
        [
            Column("One row", "one", ".0f"),
            Column(f"{ROWS} candidates", "many", ".0f"),
            Column(f"A frame of {ROWS}", "frame", ",.0f"),
            Column("Two threads to one", "threads", ".2f"),
        ],
        [
            Target("One row", "rayps", "one", 3, "torch", at_most=True),
            Target("Candidates", "rayps", "many", 2, "torch", at_most=True),
            Target("The earlier release's time for a frame", "release", "frame", 3, "rayps"),
        ],
    )


if __name__ == "__main__":
    main()
