"""How batchloom's time and memory follow the shape of the data, its size and the threads; and how soon it answers."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import generate
from benchmarks.bench import BATCHLOOM, Bench, arguments, bench_with_server, median_seconds, print_table
from benchmarks.measure import Measured
from benchmarks.workloads import sparse, table

BUDGET, OVERHEAD = 1e9, 0.6e9
JOB = {"source.label": "label", "partition.workers": 4, "normalize.method": "standard"}


def afresh(bench: Bench, source: Path, settings: dict[str, Any], tracking: str = "server") -> Measured:
    bench.start_afresh(source.parent if source.is_file() else source)
    return bench.run(source, settings, tracking)


def shapes(bench: Bench, scale: float, rounds: int) -> None:
    wide, pictures, rows = max(8, int(10_000 * scale)), max(8, int(4_000 * scale)), int(8_000_000 * scale)
    images = generate.images(bench.work, pictures)
    columns = max(64, int(50_000 * scale))
    balanced = JOB | {"balance.batch_size": 256}
    cases = {
        f"{columns:,} columns": (wide, generate.table(bench.work, wide, files=4, columns=columns), JOB),
        "images, 224 x 224 x 3": (pictures, images / "images.npy", JOB | {"source.label": str(images / "labels.npy")}),
        "10,000 classes, balanced": (rows, generate.table(bench.work, rows, classes=10_000), balanced),
    }
    lines = []
    for name, (examples, source, settings) in cases.items():
        results = [afresh(bench, source, settings | {"accept": ["many-classes"]}) for _ in range(rounds)]
        allowed = BUDGET + OVERHEAD
        peak = max(each.peak_bytes for each in results)
        lines.append(
            [name, f"{examples:,}", f"{median_seconds(results):.1f}", f"{peak / 1e9:.2f}", f"{allowed / 1e9:.2f}"]
        )
    print_table("shapes", ["", "examples", "seconds", "peak GB", "allowed GB"], lines)


def size(bench: Bench, scale: float, rounds: int) -> None:
    small = int(3_200_000 * scale)
    cases = {
        f"{rows:,} rows": (generate.table(bench.work, rows, files), JOB)
        for rows, files in ((small, 8), (10 * small, 80))
    }
    _in_turns("size", bench, cases, rounds, "server")


def threads(bench: Bench, scale: float, rounds: int) -> None:
    for make in (table, sparse):
        job = make(bench.work, scale)
        cases = {f"run.threads = {count}": (job.source, job.settings | {"run.threads": count}) for count in (2, 1)}
        _in_turns(f"threads: {make.__name__}, untracked", bench, cases, rounds, "untracked")


def _in_turns(
    title: str, bench: Bench, cases: dict[str, tuple[Path, dict[str, Any]]], rounds: int, tracking: str
) -> None:
    turns = [[afresh(bench, source, settings, tracking) for source, settings in cases.values()] for _ in range(rounds)]
    results = list(zip(*turns, strict=True))
    lines = [
        [
            name,
            f"{median_seconds(own):.1f}",
            f"{median_seconds(own) / median_seconds(results[0]):.2f}",
            f"{max(each.peak_bytes for each in own) / 1e9:.2f}",
        ]
        for name, own in zip(cases, results, strict=True)
    ]
    print_table(title, ["", "seconds", "time, first = 1", "peak GB"], lines)


def waiting(bench: Bench, scale: float, rounds: int) -> None:
    source, small = table(bench.work, scale).source, bench.work / "small.csv"
    small.write_text("".join(f"{row % 7}.1,3.5,1.4,0.{row},kind{row % 3}\n" for row in range(150)))

    def unchanged(tracking: str) -> float:
        result = bench.run(source, JOB, tracking)
        assert {stage["state"] for stage in json.loads(result.output)["stages"]} == {"cached"}
        return result.seconds

    def first_small_run() -> float:
        bench.start_afresh(small)
        return bench.run(small, JOB | {"source.label": 4}, "untracked").seconds

    def help_seconds() -> float:
        began = time.perf_counter()
        subprocess.run([*BATCHLOOM, "--help"], check=True, capture_output=True)
        return time.perf_counter() - began

    afresh(bench, source, JOB)
    cases: dict[str, Callable[[], float]] = {
        "an empty Prefect flow of as many tasks": lambda: (
            bench.on_server([sys.executable, "-c", _EMPTY_FLOW % 6]).seconds
        ),
        "an empty Prefect flow without tasks": lambda: bench.on_server([sys.executable, "-c", _EMPTY_FLOW % 0]).seconds,
        "`table` unchanged": lambda: unchanged("server"),
        "`table` unchanged, --untracked": lambda: unchanged("untracked"),
    }
    turns = [[case() for case in cases.values()] for _ in range(3 * rounds)]
    seconds = dict(zip(cases, map(median, zip(*turns, strict=True)), strict=True))
    seconds["150 rows, --untracked"] = median(first_small_run() for _ in range(3 * rounds))
    seconds["batchloom --help"] = median(help_seconds() for _ in range(3 * rounds))
    print_table("waiting", ["", "seconds"], [[name, f"{value:.2f}"] for name, value in seconds.items()])


_EMPTY_FLOW = """
from prefect import flow, task

@task
def nothing():
    pass

@flow
def empty():
    for _ in range(%d):
        nothing()

empty()
"""

BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (waiting, threads, shapes, size)}


def main() -> None:
    options = arguments(__doc__, list(BENCHMARKS)).parse_args()
    with bench_with_server(options.work) as bench:
        for name in options.only:
            BENCHMARKS[name](bench, options.scale, options.rounds)


if __name__ == "__main__":
    main()
