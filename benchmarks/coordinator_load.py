"""The CPU time of the coordinator, and of the streamer, as a share of two trainers', for each kind of input."""

import argparse

import pyarrow.parquet as pq
import ray

from .input_kinds import parts_of, serving, start_ray, train
from .options import CHECKOUT, chosen, count, folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=count, default=1_000_000)
    parser.add_argument("--only", metavar="NAME,NAME", help="the inputs to run")
    parser.add_argument("--cache", type=folder, default=CHECKOUT / ".build/bench", help="where generated data is kept")
    options = parser.parse_args()
    parts = parts_of(options.cache, options.rows)
    with serving(parts, delay_ms=0) as s3:
        start_ray()
        inputs = {
            "parquet": ("Eight Parquet parts", True, lambda: parts / "parquet"),
            "gzip": ("Eight gzip parts", False, lambda: parts / "gzip"),
            "s3": ("Eight text parts on S3", False, lambda: s3.address_of(parts / "text")),
            "ray-data": ("Ray Data", True, lambda: ray.data.read_parquet(str(parts / "parquet"))),
            "frame": ("A frame", True, lambda: pq.read_table(parts / "parquet")),
            "streamed": ("Four gzip parts, streamed", False, lambda: sorted((parts / "gzip").iterdir())[:4]),
        }
        print("| Input | Trainers' CPU, s | Coordinator | Streamer |\n|---|--:|--:|--:|")
        for title, is_table, data in chosen(inputs, options.only).values():
            _, seconds = train(data(), is_table=is_table)
            shares = [f"{seconds[role] / seconds['Trainer']:.1%}" for role in ("Coordinator", "Streamer")]
            print(f"| {title} | {seconds['Trainer']:.1f} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
