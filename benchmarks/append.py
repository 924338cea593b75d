"""What a night costs: the bytes that a run writes after 1% more rows, beside those of the first run.

python -m benchmarks.append [--rows N] [--work FOLDER]
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

import batchloom
from batchloom.core.wording import byte_size

_COLUMNS = 32
_FILES = 10
_MOST_SHARE = 0.15


def rows_of(count: int, seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    columns = {f"f{column}": rng.standard_normal(count, np.float32) for column in range(_COLUMNS)}
    return pa.table(columns | {"label": rng.integers(0, 10, count)})


def add_a_file(folder: Path, count: int, number: int) -> None:
    pq.write_table(rows_of(count, number), folder / f"{number:03}.parquet")


def add_lines(folder: Path, count: int, number: int) -> None:
    with open(folder / "all.csv", "ab") as file:
        csv.write_csv(rows_of(count, number), file, csv.WriteOptions(include_header=number == 0))


def files_in(folder: Path) -> dict[int, int]:
    """Their sizes by inode, so that a file counts once however many links it has."""
    return {status.st_ino: status.st_size for status in (p.stat() for p in folder.rglob("*") if p.is_file())}


def night(work: Path) -> tuple[int, int, float]:
    """The bytes written to the store and to the cache, and the CPU seconds."""
    places = work / "out.zarr", work / "cache"
    pipeline = {
        "source": {"path": work / "in", "label": "label"},
        "holdout": {"validation": 0.1, "test": 0.1},
        "normalize": {},
        "fit": {"from": "previous"},
        "check": {"min_rows": 1, "max_shift": 3, "max_missing": 0},
        "output": {"path": places[0]},
        "run": {"cache": places[1]},
    }
    before, began = [files_in(place) for place in places], time.process_time()
    batchloom.run(pipeline, tracked=False)
    seconds = time.process_time() - began
    store, cache = (
        sum(size for inode, size in files_in(place).items() if inode not in old)
        for place, old in zip(places, before, strict=True)
    )
    return store, cache, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--work", type=Path, help="where the temporary files go")
    options = parser.parse_args()
    print("| 1% more rows as | store | cache | CPU seconds |\n| --- | --- | --- | --- |")
    worst = 0.0
    for name, add in (("a new Parquet file", add_a_file), ("lines at the end of a CSV file", add_lines)):
        with tempfile.TemporaryDirectory(dir=options.work) as folder:
            os.mkdir(source := Path(folder, "in"))
            for number in range(_FILES):
                add(source, options.rows // _FILES, number)
            first = night(Path(folder))
            add(source, options.rows // 100, _FILES)
            second = night(Path(folder))
        sizes = [f"{byte_size(b)} of {byte_size(a)} ({b / a:.1%})" for a, b in zip(first[:2], second, strict=False)]
        print(f"| {name} | {' | '.join(sizes)} | {second[2]:.1f} after {first[2]:.1f} |")
        worst = max(worst, second[0] / first[0])
    if worst > _MOST_SHARE:
        sys.exit(f"An append wrote {worst:.0%} of the first version's bytes, and the limit is {_MOST_SHARE:.0%}.")


if __name__ == "__main__":
    main()
