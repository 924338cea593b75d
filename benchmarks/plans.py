"""Memory and time where rows are narrow, and examples, series, classes or workers are many."""

import json
import shutil
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.bench import Bench, arguments, median_seconds, print_table
from benchmarks.generate import Generator, generated
from benchmarks.measure import Measured

ALLOWED_BYTES = 1e9 + 0.6e9
ROWS_IN_A_FILE = 2_500_000
DEALT = {"source.label": "label", "holdout.test": 0.1, "partition.workers": 4}

Case = tuple[Path, dict[str, Any]]


def narrow(work: Path, rows: int, classes: int = 10) -> Path:
    """Two features and a label."""
    files = -(-rows // ROWS_IN_A_FILE)

    def write(path: Path, _: int, rng: Generator) -> None:
        first, second = rng.standard_normal((2, rows // files), np.float32)
        table = pa.table({"a": first, "b": second, "label": rng.integers(0, classes, rows // files)})
        pq.write_table(table, path.with_suffix(".parquet"))

    return generated(work / f"narrow-{rows}-{classes}", files, write)


def interleaved(work: Path, count: int, days: int) -> Path:
    """A file a day, with a row for each series in a new order."""

    def write(path: Path, day: int, rng: Generator) -> None:
        time = np.full(count, np.datetime64("2024-01-01", "s") + 86_400 * day)
        table = pa.table({"shop": rng.permutation(count), "day": time, "sales": rng.random(count, np.float32)})
        pq.write_table(table, path.with_suffix(".parquet"))

    return generated(work / f"interleaved-{count}x{days}", days, write)


def examples(work: Path, scale: float) -> dict[str, Case]:
    settings = DEALT | {"balance.batch_size": 256, "normalize.method": "standard"}
    sizes = (int(20_000_000 * scale), int(200_000_000 * scale))
    return {f"{rows:,} rows": (narrow(work, rows), settings) for rows in sizes}


def series(work: Path, scale: float) -> dict[str, Case]:
    count = max(10, int(1_000_000 * scale))
    settings = {"source.series": "shop", "source.time": "day", "source.target": "sales", "window.length": 7}
    settings |= {"holdout.by": "time", "holdout.test": "3d", "partition.workers": 4, "normalize.method": "standard"}
    return {f"{count:,} series of {days} days": (interleaved(work, count, days), settings) for days in (20, 60)}


def workers(work: Path, scale: float) -> dict[str, Case]:
    classes = max(2, int(5_000 * scale))
    source, settings = narrow(work, 1_000 * classes, classes), DEALT | {"balance.batch_size": 256}
    return {
        f"{classes:,} classes, {count} workers": (source, settings | {"partition.workers": count})
        for count in (16, 160)
    }


BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (workers, series, examples)}


def _run(bench: Bench, source: Path, settings: dict[str, Any]) -> Measured:
    bench.start_afresh(source)
    return bench.run(source, settings, "untracked")


def _by_stage(rounds: list[Measured]) -> str:
    runs = [{stage["name"]: stage["seconds"] for stage in json.loads(each.output)["stages"]} for each in rounds]
    return ", ".join(f"{name} {median(run[name] for run in runs):.1f}" for name in runs[0])


def main() -> None:
    options = arguments(__doc__, list(BENCHMARKS)).parse_args()
    bench = Bench(options.work.resolve())
    for title in options.only:
        cases = BENCHMARKS[title](bench.work, options.scale)
        turns = [[_run(bench, *case) for case in cases.values()] for _ in range(options.rounds)]
        results = list(map(list, zip(*turns, strict=True)))
        lines = [
            [
                name,
                f"{median_seconds(own):.1f}",
                f"{median_seconds(own) / median_seconds(results[0]):.2f}",
                f"{max(each.peak_bytes for each in own) / 1e9:.2f}",
                f"{ALLOWED_BYTES / 1e9:.2f}",
                _by_stage(own),
            ]
            for name, own in zip(cases, results, strict=True)
        ]
        print_table(title, ["", "seconds", "time, first = 1", "peak GB", "allowed GB", "seconds by stage"], lines)
    shutil.rmtree(bench.work / "run", ignore_errors=True)


if __name__ == "__main__":
    main()
