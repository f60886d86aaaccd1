"""Training from S3 on the loopback interface, with a delay added to each request, against the same local files."""

import argparse
from statistics import median

from .input_kinds import cpu_seconds, parts_of, serving, start_ray, train
from .options import CHECKOUT, count, folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=count, default=1_000_000)
    parser.add_argument("--rounds", type=count, default=2)
    parser.add_argument("--delay-ms", type=float, default=30)
    parser.add_argument("--forms", nargs="+", choices=["text", "gzip", "parquet"], default=["text", "parquet"])
    parser.add_argument("--cache", type=folder, default=CHECKOUT / ".build/bench", help="where generated data is kept")
    options = parser.parse_args()
    parts = parts_of(options.cache, options.rows)
    with serving(parts, options.delay_ms) as s3:
        start_ray()
        print("| Eight parts | Local, rows/s | S3, rows/s | Ratio | Trainers' CPU, ratio | Server's CPU a run, s |")
        print("|---|--:|--:|--:|--:|--:|")
        for form in options.forms:
            before = cpu_seconds(s3.process)
            places = [parts / form, s3.address_of(parts / form)] * options.rounds
            runs = [train(place, is_table=form == "parquet") for place in places]
            local, remote = (median(result.samples_per_s for result, _ in runs[first::2]) for first in (0, 1))
            local_s, remote_s = (median(seconds["Trainer"] for _, seconds in runs[first::2]) for first in (0, 1))
            server_s = (cpu_seconds(s3.process) - before) / options.rounds
            figures = f"{local:,.0f} | {remote:,.0f} | {remote / local:.2f} | {remote_s / local_s:.2f} | {server_s:.2f}"
            print(f"| {form} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
