"""Ingest of one large file beside the parser that people use: python -m benchmarks.ingest [--scale 0.1]

batchloom's time is the whole ingest stage on an empty cache: hashing the file, parsing it and writing the blocks with
their checksums. Contenders take turns in one process, so imports are not counted, and the best turn of each is shown.
"""

import argparse
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv
from sklearn.datasets import load_svmlight_file

from batchloom.storage.pipeline_file import load_pipeline
from batchloom.tasks.engine.runner import Runner
from benchmarks import generate

WORK = Path(__file__).parent / "work"


def csv_file(work: Path, rows: int) -> Path:
    """32 columns of numbers with six decimals, and a label of ten names."""

    def write(path: Path, _: int, rng: generate.Generator) -> None:
        with open(path.with_suffix(".csv"), "wb") as file:
            for start in range(0, rows, 100_000):
                count = min(100_000, rows - start)
                columns = {f"f{number}": rng.standard_normal(count).round(6) for number in range(32)}
                labels = pa.array([f"class{number}" for number in range(10)]).take(rng.integers(0, 10, count))
                options = csv.WriteOptions(include_header=start == 0, quoting_style="none")
                csv.write_csv(pa.table(columns | {"label": labels}), file, options)

    return generate.generated(work / f"csv-{rows}", 1, write)


def ingest(path: Path, scratch: Path, **source: str) -> None:
    tables = {"source": {"path": path, **source}, "output": {"path": scratch / "out"}, "run": {"cache": scratch / "c"}}
    Runner(load_pipeline(tables)).execute("ingest")


def arrow_and_write(read: Callable[[Path], pa.Table], path: Path, scratch: Path) -> None:
    """On all cores, and with the columns written as they are: not turned into rows, and with no checksum."""
    table = read(path)
    with open(scratch / "columns", "wb") as file:
        for column in table.drop_columns("label").columns:
            file.writelines(chunk.buffers()[1] for chunk in column.chunks)


def scikit_learn(path: Path, scratch: Path) -> None:
    load_svmlight_file(path)


def compare(path: Path, contenders: dict[str, Callable[[Path, Path], None]], turns: int, scratch: Path) -> None:
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for _ in range(turns):
        for name, contender in contenders.items():
            scratch.mkdir()
            began, cpu_began = time.perf_counter(), time.process_time()
            contender(path, scratch)
            times[name].append((time.perf_counter() - began, time.process_time() - cpu_began))
            shutil.rmtree(scratch)
    best = {name: np.min(measured, axis=0) for name, measured in times.items()}
    print(f"{path.suffix[1:]}, {path.stat().st_size / 1e6:,.0f} MB")
    for name, (seconds, cpu_seconds) in best.items():
        print(f"  {name:28} {seconds:6.2f} s  {cpu_seconds:6.2f} s of CPU")
    ours, theirs = best.values()
    print("  {:28} {:6.2f}    {:6.2f}".format("ratio", *(ours / theirs)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="1 is a CSV file of 1 GB")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", choices=["csv", "parquet", "libsvm"])
    parser.add_argument("--work", type=Path, default=WORK)
    options = parser.parse_args()
    work, labelled = options.work / "ingest", partial(ingest, label="label")
    workloads = {
        "csv": (
            partial(csv_file, work, int(3_300_000 * options.scale)),
            {"batchloom": labelled, "read_csv and a write": partial(arrow_and_write, csv.read_csv)},
        ),
        "parquet": (
            partial(generate.table, work, int(2_000_000 * options.scale), files=1),
            {"batchloom": labelled, "read_table and a write": partial(arrow_and_write, pq.read_table)},
        ),
        "libsvm": (
            partial(generate.libsvm, work, int(200_000 * options.scale), 1_000_000, files=1),
            {"batchloom": ingest, "load_svmlight_file": scikit_learn},
        ),
    }
    try:
        for name, (make, contenders) in workloads.items():
            if options.only in (None, name):
                compare(next(make().iterdir()), contenders, options.turns, work / "scratch")
    finally:
        shutil.rmtree(work, ignore_errors=True)


if __name__ == "__main__":
    main()
