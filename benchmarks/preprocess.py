"""What a filter, a join and two derived columns add to a run: python -m benchmarks.preprocess [--scale 0.25]

Whole `batchloom run` processes on an empty cache, in turns, on the same files with and without the entries.
"""

import argparse
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

import batchloom
from benchmarks import generate
from benchmarks.bench import BATCHLOOM, Bench, bench_with_server
from benchmarks.measure import measure

WORK = Path(__file__).parent / "work"
FILES, MERCHANTS = 16, 100_000
# Rows at scale 1, columns of numbers, the format, and for text the decimals.
WORKLOADS = {
    "parquet": (8_000_000, 64, "parquet", None),
    "csv": (3_200_000, 32, "csv", 6),
    "digits": (3_200_000, 32, "csv", 17),
    "narrow": (24_000_000, 6, "parquet", None),
}
TRACKINGS = ("server", "untracked")

PLAIN = """
[source]
path = "{source}"
label = "label"
ignore = ["merchant_id", "is_test"]
[partition]
workers = 4
[normalize]
"""
ENTRIES = """
[[preprocess]]
join = "merchants.csv"
on = "merchant_id"
[[preprocess]]
derive = { ratio = "f0 / avg_ticket", size = "ln(1 + abs(f1))" }
[[preprocess]]
where = "not is_test and f2 > -2"
"""


def payments(work: Path, rows: int, columns: int, format: str, decimals: int | None) -> Path:
    def write(path: Path, _: int, rng: generate.Generator) -> None:
        count = rows // FILES
        values = rng.standard_normal((columns, count), np.float32)
        named = {f"f{at}": own.astype(float).round(decimals) if decimals else own for at, own in enumerate(values)}
        named |= {"merchant_id": rng.integers(0, MERCHANTS, count), "is_test": rng.random(count) < 0.02}
        table = pa.table(named | {"label": rng.integers(0, 10, count)})
        (csv.write_csv if format == "csv" else pq.write_table)(table, path.with_suffix(f".{format}"))

    return generate.generated(work / f"payments-{rows}x{columns}-{format}-{decimals}", FILES, write)


def timed(bench: Bench, pipeline: str, tracking: str) -> tuple[float, float, float, int]:
    """Seconds, seconds of CPU, the peak in GB, and the examples written."""
    work, command = bench.work, [*BATCHLOOM, "run", bench.work / "job.toml"]
    (work / "job.toml").write_text(pipeline)
    before = sum(os.times()[2:4])
    run = bench.on_server(command) if tracking == "server" else measure([*command, "--untracked"])
    cpu_seconds = sum(os.times()[2:4]) - before
    examples = sum(len(batch["row"]) for batch in batchloom.open(work / "job.zarr").loader(batch_size=1 << 16))
    for made in ("job.zarr", ".batchloom"):
        shutil.rmtree(work / made)
    return run.seconds, cpu_seconds, run.peak_bytes / 1e9, examples


def compare(bench: Bench, source: Path, tracking: str, count: int) -> None:
    jobs, plain = {"without entries": "", "with them": ENTRIES}, PLAIN.format(source=source.name)
    turns = [[timed(bench, plain + entries, tracking) for entries in jobs.values()] for _ in range(count)]
    medians = np.median(turns, axis=0)
    for title, own in zip(jobs, medians, strict=True):
        line = "  {:16} {:6.2f} s {:6.2f} s of CPU {:5.2f} GB {:12,.0f} examples, ratios {:.2f} and {:.2f}"
        print(line.format(title, *own, *(own / medians[0])[:2]))
    ratios = [with_them[0] / without[0] for without, with_them in turns]
    print(f"  single turns give {min(ratios):.2f} to {max(ratios):.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--only", choices=WORKLOADS, nargs="+", default=WORKLOADS)
    parser.add_argument("--tracking", choices=TRACKINGS, nargs="+", default=TRACKINGS)
    parser.add_argument("--work", type=Path, default=WORK)
    options = parser.parse_args()
    (work := options.work.absolute() / "preprocess").mkdir(parents=True, exist_ok=True)
    tickets = np.random.default_rng(0).uniform(5, 200, MERCHANTS).round(2)
    csv.write_csv(pa.table({"merchant_id": np.arange(MERCHANTS), "avg_ticket": tickets}), work / "merchants.csv")
    try:
        with bench_with_server(work) as bench:
            for name in options.only:
                rows, columns, format, decimals = WORKLOADS[name]
                source = payments(work, int(rows * options.scale), columns, format, decimals)
                for tracking in options.tracking:
                    print(f"{name}: {columns + 3} columns of {format}, {tracking}")
                    compare(bench, source, tracking, options.turns)
                shutil.rmtree(source)
    finally:
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
