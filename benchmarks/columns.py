"""What `[columns]` costs at size: python -m benchmarks.columns [--scale 0.1]

Runs are whole `batchloom run --untracked` processes on an empty cache. All times are CPU times.
"""

import argparse
import os
import shutil
import sys
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import batchloom
from batchloom.reading.dataset import Dataset
from benchmarks import generate
from benchmarks.measure import measure

WORK = Path(__file__).parent / "work"
FILES = 10
RECORDS = 1000

MIXED = """
[source]
path = "mixed.parquet"
[columns]
"user*" = { encode = "codes" }
url = { encode = "hash", buckets = 100_000 }
"channel*" = { encode = "one-hot" }
tags = { encode = "multi-hot", separator = "|" }
paid_at = { encode = "calendar" }
"amount*" = { clip = [0, 5000], apply = "log1p", scale = "robust" }
"age*" = { on_missing = "median", flag_missing = true, scale = "quantile" }
[normalize]
"""
ENTRIES = """
[[preprocess]]
join = "channels.csv"
on = "channel0"
[[preprocess]]
derive = { ratio = "sensor0 / fee", size = "ln(1 + abs(sensor1))" }
"""


def run(work: Path, pipeline: str) -> tuple[float, float, Dataset]:
    """Seconds of CPU, the peak of resident memory in GB, and what was written."""
    for made in ("job.zarr", ".batchloom"):
        shutil.rmtree(work / made, ignore_errors=True)
    (work / "job.toml").write_text(pipeline)
    before = sum(os.times()[2:4])
    peak = measure([sys.executable, "-m", "batchloom", "run", work / "job.toml", "--untracked"]).peak_bytes
    return sum(os.times()[2:4]) - before, peak / 1e9, batchloom.open(work / "job.zarr")


def texts(prefix: str, numbers: Any) -> Any:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def vocabulary(work: Path, scale: float, turns: int) -> None:
    """Every id is in one row, and a fifth of them in a second."""
    each = int(10_000_000 * scale) // FILES

    def write(path: Path, number: int, rng: generate.Generator) -> None:
        ids = np.append(np.arange(number, each * FILES, FILES), rng.integers(0, each * FILES, each // 5))
        table = pa.table({"user": texts("user-", rng.permutation(ids) + 10**10), "amount": rng.random(len(ids))})
        pq.write_table(table, path.with_suffix(".parquet"))

    source = generate.generated(work / "ids", FILES, write)
    pipeline = f'source.path = "{source.name}"\ncolumns.user.encode = "codes"\nrun.memory = "2GB"\n[shuffle]'
    runs = [run(work, pipeline) for _ in range(turns)]
    seconds, peak, data = np.median([own[0] for own in runs]), max(own[1] for own in runs), runs[-1][2]
    assert data.cardinalities == {"user": each * FILES + 2}
    print(f"codes of {each * FILES:,} ids under a budget of 2 GB: {seconds:.1f} s, at most {peak:.2f} GB resident")


def one_hot(work: Path, scale: float, turns: int) -> None:
    rows, rng = int(100_000 * scale), np.random.default_rng(0)
    seconds: dict[int, list[float]] = {9: [], min(rows, 9000): []}
    for size in seconds:
        table = pa.table({"shop": texts("shop-", rng.permutation(rows) % size), "amount": rng.random(rows)})
        pq.write_table(table, work / f"shops{size}.parquet")
    for size in list(seconds) * turns:
        own, _, data = run(
            work, f'source.path = "shops{size}.parquet"\ncolumns.shop.encode = "one-hot"\n[normalize]\n[compress]'
        )
        assert data.example_shape == (size + 1,)
        seconds[size].append(own)
    for size, own in seconds.items():
        print(f"one-hot of {size:,} values in {rows:,} rows, compressed: {np.median(own):.2f} s")


def one(work: Path, scale: float, turns: int) -> None:
    rows, rng = max(RECORDS, int(100_000 * scale)), np.random.default_rng(0)
    columns = {
        **{f"user{at}": texts("u", rng.integers(0, rows, rows)) for at in range(3)},
        "url": texts("/page/", rng.integers(0, rows, rows)),
        **{f"channel{at}": texts("c", rng.integers(0, 8, rows)) for at in range(2)},
        "tags": ["|".join(rng.choice(list("abcdef"), size)) for size in rng.integers(1, 4, rows)],
        "paid_at": rng.integers(16 * 10**8, 17 * 10**8, rows).astype("M8[s]").astype(str),
        **{f"amount{at}": rng.lognormal(4, 1.5, rows) for at in range(3)},
        **{f"age{at}": pa.array(rng.integers(18, 90, rows), mask=rng.random(rows) < 0.1) for at in range(2)},
        **{f"sensor{at}": rng.normal(size=rows) for at in range(7)},
    }
    pq.write_table(table := pa.table(columns), work / "mixed.parquet")
    transform, records = run(work, MIXED)[2].transform, table[:RECORDS].to_pylist()
    assert np.array_equal([transform.one(record)["x"] for record in records], transform(records))
    (work / "channels.csv").write_text("channel0,fee\n" + "".join(f"c{at},{at + 1}\n" for at in range(8)))
    replaying = run(work, MIXED + ENTRIES)[2].transform
    for title, call in (
        ("one", lambda: [transform.one(record) for record in records]),
        (f"fields, {RECORDS:,} at a time", lambda: transform.fields(records)),
        ("one, with a join and two derived columns", lambda: [replaying.one(record) for record in records]),
        (f"fields with those, {RECORDS:,} at a time", lambda: replaying.fields(records)),
    ):
        seconds = np.median(timeit.repeat(call, timer=time.process_time, repeat=3 * turns, number=1))
        print(f"a record of {len(columns)} mixed columns through {title}: {seconds / RECORDS * 1e6:.0f} µs")


WORKLOADS = {"vocabulary": vocabulary, "one-hot": one_hot, "one": one}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", choices=WORKLOADS, nargs="+", default=WORKLOADS)
    parser.add_argument("--work", type=Path, default=WORK)
    options = parser.parse_args()
    (work := options.work.absolute() / "columns").mkdir(parents=True, exist_ok=True)
    try:
        for name in options.only:
            WORKLOADS[name](work, options.scale, options.turns)
    finally:
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
