"""criteo-dnn on PaddlePaddle 2.6.2: fleet parameter server (async or geo), or one-process Hogwild.

Started plainly, this file is the launcher; it starts itself again as the server and the workers.
Paddle's processes listen on TCP ports without authentication: use a loopback-only network namespace.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from common import BATCH, DENSE, DIM, HIDDEN, SLOTS, arguments, auc, build_converter, convert, peak_rss_mb, report

SERVER, WORKER_PORT = "127.0.0.1:36011", 36021
PARTS = 4


def number_keys(path, vocabulary):
    """Rewrite a MultiSlot file with row numbers in place of keys, for a table of fixed size."""
    lines = []
    for line in path.read_text().splitlines():
        head, *keys = line.rsplit(" ", SLOTS)
        lines.append(" ".join([head, *[vocabulary.setdefault(key, str(len(vocabulary))) for key in keys]]) + "\n")
    path.write_text("".join(lines))


def prepare(args):
    """Outside the timed pass and kept for later runs: split, convert and (for fixed tables) number the keys."""
    fixed = args.mode != "async"
    names = [f"{p.stem}-{p.stat().st_size}-{p.stat().st_mtime_ns}" for p in (args.train, args.test) if p]
    folder = args.cache / "-".join([*names, "fixed" if fixed else "keyed"])
    if not (folder / "meta.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        converter, vocabulary = build_converter(folder), {}
        lines = args.train.read_text().splitlines(keepends=True)
        for part in range(PARTS):
            (folder / f"{part}.raw").write_text("".join(lines[part::PARTS]))

        def to_slots(source, target):
            convert(converter, "slots", source, target)
            if fixed:
                number_keys(target, vocabulary)

        start = time.time()
        for part in range(PARTS):
            to_slots(folder / f"{part}.raw", folder / f"{part}.slots")
        convert_s = time.time() - start
        if args.test:
            to_slots(args.test, folder / "test.slots")
            table = np.loadtxt(folder / "test.slots", ndmin=2)  # float64 holds a 37-bit key exactly
            np.savez(folder / "test.npz", label=table[:, 1], dense=np.float32(table[:, 3 : 3 + DENSE]),
                     keys=np.int64(table[:, -SLOTS:]))  # fmt: skip
        meta = {"rows": len(lines), "table_rows": len(vocabulary), "convert_s": convert_s}
        (folder / "meta.json").write_text(json.dumps(meta))
    return folder


def build(args, table_rows):
    import paddle
    from paddle import static

    label = static.data("label", [None, 1], "float32")
    dense = static.data("dense", [None, DENSE], "float32")
    keys = static.data("keys", [None, 1], "int64", lod_level=1)  # one slot of 26 keys: one lookup a batch
    table = paddle.ParamAttr("embedding", paddle.nn.initializer.Uniform(-0.01, 0.01))
    if args.mode == "async":
        rows = static.nn.sparse_embedding(keys, [1, DIM], param_attr=table)
    else:
        rows = static.nn.embedding(keys, [table_rows, DIM], is_sparse=True, param_attr=table)
    x = paddle.concat([rows.reshape([-1, SLOTS * DIM]), dense], axis=1)
    for width in HIDDEN[args.model]:
        x = static.nn.fc(x, width, activation="relu")
    logit = static.nn.fc(x, 1)
    forward = static.default_main_program().clone(for_test=True)
    loss = paddle.nn.functional.binary_cross_entropy_with_logits(logit, label)
    return [label, dense, keys], logit, loss, forward


def cpu_seconds(processes):
    return sum(sum(p.cpu_times()[:4]) for p in processes)


def run_role(args, folder):
    import paddle
    from paddle import static
    from paddle.distributed import fleet

    paddle.enable_static()
    paddle.seed(0)
    meta = json.loads((folder / "meta.json").read_text())
    feeds, logit, loss, forward = build(args, meta["table_rows"])
    index = int(os.environ["PADDLE_TRAINER_ID"])
    if args.mode == "hogwild":
        pairs = static.append_backward(loss)
        paddle.optimizer.Adagrad(args.lr, 1e-8).apply_gradients([p for p in pairs if p[0].name == "embedding"])
        paddle.optimizer.Adam(1e-3).apply_gradients([p for p in pairs if p[0].name != "embedding"])
    else:
        fleet.init()
        strategy = fleet.DistributedStrategy()
        strategy.a_sync = True
        if args.mode == "geo":
            strategy.a_sync_configs = {"k_steps": 100}
            optimizer = paddle.optimizer.Adam(1e-3, lazy_mode=True)
        else:
            strategy.fleet_desc_configs = {"use_cvm": False, "embedding": {
                "sparse_optimizer": args.rule, "sparse_learning_rate": args.lr, "sparse_initial_range": 0.01,
                "sparse_initial_g2sum": args.g2sum, "sparse_shard_num": args.shards,
                "sparse_embedx_dim": DIM - 1, "sparse_embedx_threshold": 0}}  # fmt: skip
            optimizer = paddle.optimizer.Adam(1e-3)
        fleet.distributed_optimizer(optimizer, strategy).minimize(loss)
        if fleet.is_server():
            fleet.init_server()
            return fleet.run_server()

    program = static.default_main_program()  # only now: minimize() has replaced it
    executor = static.Executor(paddle.CPUPlace())
    executor.run(static.default_startup_program())
    servers = []
    if args.mode != "hogwild":
        fleet.init_worker()
        servers = [psutil.Process(int(os.environ["SERVER_PID"]))] if index == 0 else []

    raw = args.input == "raw"
    dataset = paddle.distributed.InMemoryDataset() if args.input == "memory" else paddle.distributed.QueueDataset()
    pipe = shlex.join([str(folder / "convert"), "slots"]) if raw else "cat"
    dataset.init(batch_size=BATCH, thread_num=args.threads, use_var=feeds, pipe_command=pipe)
    dataset.set_filelist([str(folder / f"{p}.{'raw' if raw else 'slots'}") for p in range(index, PARTS, args.workers)])
    if args.input == "memory":
        dataset.load_into_memory()

    watched = [psutil.Process(), *servers]
    empty = sum(s.memory_info().rss for s in servers)
    start, cpu = time.time(), cpu_seconds(watched)
    executor.train_from_dataset(program, dataset)
    result = {"start": start, "stop": time.time(), "cpu_s": cpu_seconds(watched) - cpu, "auc": None}
    result["server_growth"] = sum(s.memory_info().rss for s in servers) - empty
    result["rss_mb"] = peak_rss_mb() + (empty + result["server_growth"]) / 2**20
    if args.mode == "geo":
        fleet.stop_worker()  # its background thread crashes if the scope changes under it
    if args.test and index == 0:
        test = dict(np.load(folder / "test.npz"))
        scores = []
        for i in range(0, len(test["label"]), 8192):
            keys = test["keys"][i : i + 8192].reshape(-1, 1)
            feed = {"dense": test["dense"][i : i + 8192], "keys": keys}
            if args.mode == "async":  # only the rewritten program pulls rows from the server
                scores += executor.run(program, feed, [logit], use_prune=True)
            else:
                scores += executor.run(forward, feed, [logit.name])
        result["auc"] = auc(test["label"], np.concatenate(scores))
    Path(os.environ["RESULT"]).write_text(json.dumps(result))
    if args.mode == "async":
        fleet.stop_worker()
    return None


def launch(args, folder):
    workers = ",".join(f"127.0.0.1:{WORKER_PORT + i}" for i in range(args.workers))
    env = {"MKL_DEBUG_CPU_TYPE": "5", "GLOG_minloglevel": "1", **os.environ,
           "CPU_NUM": str(args.threads), "POD_IP": "127.0.0.1",
           "PADDLE_PSERVERS_IP_PORT_LIST": SERVER, "PADDLE_PORT": SERVER.split(":")[1], "PADDLE_TRAINER_ID": "0",
           "PADDLE_TRAINER_ENDPOINTS": workers, "PADDLE_TRAINERS_NUM": str(args.workers)}  # fmt: skip
    children, launched = [], time.time()

    def start(**extra):
        children.append(subprocess.Popen([sys.executable, *sys.argv], env=env | extra, stdout=sys.stderr))

    with tempfile.TemporaryDirectory() as tmp:
        try:
            if args.mode != "hogwild":
                start(TRAINING_ROLE="PSERVER")
                env["SERVER_PID"] = str(children[0].pid)
            paths = [Path(tmp, f"{i}.json") for i in range(args.workers)]
            for i, path in enumerate(paths):
                start(TRAINING_ROLE="TRAINER", PADDLE_TRAINER_ID=str(i), RESULT=str(path))
            while any(child.poll() is None for child in children[-args.workers :]):
                if any(child.poll() for child in children) or time.time() - launched > args.timeout:
                    break
                time.sleep(0.2)
            if not all(path.exists() for path in paths):
                sys.exit(f"no result; exit codes {[child.poll() for child in children]}")
        finally:
            for child in children:
                child.kill()
                child.wait()
        results = [json.loads(path.read_text()) for path in paths]

    meta = json.loads((folder / "meta.json").read_text())
    first = min(r["start"] for r in results)
    report(meta["rows"], max(r["stop"] for r in results) - first, sum(r["cpu_s"] for r in results),
           peak_rss_mb=round(sum(r["rss_mb"] for r in results)), auc=results[0]["auc"], first_batch_s=first - launched,
           convert_s=0.0 if args.input == "raw" else meta["convert_s"],
           server_growth_mb=round(results[0]["server_growth"] / 2**20))  # fmt: skip


def main():
    parser = arguments(__doc__)
    parser.add_argument("--mode", choices=["async", "geo", "hogwild"], default="async")
    parser.add_argument("--input", choices=["slots", "memory", "raw"], default="slots",
                        help="stream converted text, preload it, or pipe the TSV through convert.c")  # fmt: skip
    parser.add_argument("--workers", type=int, choices=[1, 2, 4], default=1)
    parser.add_argument("--threads", type=int, choices=[1, 2, 4], default=2, help="per worker")
    parser.add_argument("--rule", choices=["adagrad", "std_adagrad"], default="adagrad", help="row- or element-wise")
    parser.add_argument("--lr", type=float, default=0.2, help="of the embeddings")
    parser.add_argument("--g2sum", type=float, default=0.001, help="initial Adagrad sum on the server")
    parser.add_argument("--shards", type=int, default=10, help="of the server's table")
    parser.add_argument("--cache", type=Path, default=Path("paddle-cache"))
    parser.add_argument("--timeout", type=float, default=300)
    args = parser.parse_args()
    if (args.input == "raw" and args.mode != "async") or (args.mode == "hogwild" and args.workers > 1):
        parser.error("--input raw needs --mode async, and --mode hogwild is one worker")
    (run_role if "TRAINING_ROLE" in os.environ else launch)(args, prepare(args))


if __name__ == "__main__":
    main()
