"""The loader beside annbatch, a NumPy memory map and fancy indexing: `python -m benchmarks.loader`.

Every contender reads one shuffled epoch from the page cache, in turn, for several rounds. batchloom's time includes
opening the store. annbatch needs Python 3.12 or later, and is installed in an environment of its own.
"""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.lib.stride_tricks import sliding_window_view

import batchloom

HERE = Path(__file__).parent
ANNBATCH = ["annbatch==0.3.1", "zarrs==0.2.3"]
CLASSES, COLUMNS, BATCH = 10, 64, 256
JENA_ROWS, JENA_COLUMNS, JENA_BATCH, LENGTH, STEP, HORIZON = 420_551, 14, 128, 240, 6, 144

Seconds = tuple[float, float]  # by the clock, and of CPU time
Contenders = dict[str, Callable[[], Seconds]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--work", type=Path, default=HERE / "work")
    parser.add_argument("--python", default="python3.12", help="the Python for annbatch, or 'none' to leave it out")
    options = parser.parse_args()
    folder = options.work / f"loader-{options.rows}"
    folder.mkdir(parents=True, exist_ok=True)

    in_class_order, shuffled = table_stores(folder, options.rows)
    x, labels = np.load(folder / "x.npy", mmap_mode="r"), np.load(folder / "label.npy")
    plain = np.asarray(x)  # still the map, without the cost of the subclass on every batch
    contenders = {
        "batchloom": timed(lambda: batchloom.open(shuffled).loader(batch_size=BATCH)),
        "batchloom, stored in class order": timed(lambda: batchloom.open(in_class_order).loader(batch_size=BATCH)),
        "memmap[indices]": timed(lambda: ((plain[at], labels[at]) for at in shuffles(len(x), BATCH))),
        "memmap.take(indices)": timed(lambda: ((plain.take(at, 0), labels.take(at)) for at in shuffles(len(x), BATCH))),
    }
    if options.python != "none":
        contenders |= annbatch(options.work / "annbatch", options.python, folder)
    compare(f"Batches of {BATCH} from {len(x):,} x {COLUMNS} float32", len(x), contenders, options.rounds)

    ours = mean_entropy(batch["label"] for batch in batchloom.open(in_class_order).loader(batch_size=BATCH))
    true = mean_entropy(labels[at] for at in shuffles(len(x), BATCH))
    print(f"\nMean label entropy of a batch, stored in class order: {ours / true:.3f} of a true shuffle's")
    compare_windows(folder, options.rounds)
    compare_mapped(folder, 2 * options.rows, options.rounds)


def table_stores(folder: Path, rows: int) -> list[Path]:
    if not (folder / "label.npy").exists():
        np.save(folder / "x.npy", np.random.default_rng(0).standard_normal((rows, COLUMNS), np.float32))
        np.save(folder / "label.npy", np.arange(rows) * CLASSES // rows)
    source = {"path": folder / "x.npy", "label": str(folder / "label.npy")}
    return [prepared(folder, "in-class-order", source=source), prepared(folder, "shuffled", source=source, shuffle={})]


def compare_windows(folder: Path, rounds: int) -> None:
    rows = np.random.default_rng(1).standard_normal((JENA_ROWS, JENA_COLUMNS), np.float32)
    pq.write_table(pa.table({f"f{column}": own for column, own in enumerate(rows.T)}), folder / "series.parquet")
    window = {"length": LENGTH, "step": STEP, "horizon": HORIZON}
    store = prepared(folder, "windows", source={"path": folder / "series.parquet", "target": "f0"}, window=window)

    reach = (LENGTH - 1) * STEP
    count, offsets, targets = JENA_ROWS - reach - HORIZON, np.arange(LENGTH) * STEP, rows[reach + HORIZON :, 0].copy()
    view = sliding_window_view(rows, reach + 1, axis=0)[..., ::STEP].transpose(0, 2, 1)
    contenders = {
        "batchloom": timed(lambda: batchloom.open(store).loader(batch_size=JENA_BATCH)),
        "rows[starts[:, None] + offsets]": timed(
            lambda: ((rows[at[:, None] + offsets], targets[at]) for at in shuffles(count, JENA_BATCH))
        ),
        "sliding_window_view[starts]": timed(lambda: ((view[at], targets[at]) for at in shuffles(count, JENA_BATCH))),
    }
    compare(f"Batches of {JENA_BATCH} from {count:,} windows of {LENGTH} x {JENA_COLUMNS}", count, contenders, rounds)


def compare_mapped(folder: Path, rows: int, rounds: int) -> None:
    """Shuffled windows, where the loader may hold their timeline and where it has a tenth of that memory."""
    if not (path := folder / "long.npy").exists():
        np.save(path, np.random.default_rng(2).standard_normal((rows, COLUMNS), np.float32))
    store = prepared(folder, "scattered", source={"path": path}, window={"length": 24}, shuffle={})
    size = path.stat().st_size
    contenders = {
        f"batchloom, {name}": timed(partial(batchloom.open(store).loader, batch_size=BATCH, memory=f"{memory}B"))
        for name, memory in (("timeline in memory", 3 * size), ("timeline mapped", size // 5))
    }
    compare(f"Shuffled windows of 24 x {COLUMNS} from a timeline of {size / 1e9:.1f} GB", rows, contenders, rounds)


def prepared(folder: Path, name: str, **tables: object) -> Path:
    store = folder / f"{name}.zarr"
    if not store.exists():
        batchloom.run({**tables, "output": {"path": store}, "run": {"cache": folder / "cache"}}, tracked=False)
    return store


def annbatch(environment: Path, python: str, folder: Path) -> Contenders:
    if not environment.exists():
        subprocess.run([python, "-m", "venv", environment], check=True)
    subprocess.run([environment / "bin/python", "-m", "pip", "install", "--quiet", *ANNBATCH], check=True)

    def run(*settings: int) -> dict:
        command = [environment / "bin/python", HERE / "peers/loader_annbatch.py", folder, BATCH, *settings]
        return json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)

    chunk_size, preload = run()["settings"]
    return {f"annbatch ({preload} chunks of {chunk_size})": lambda: run(chunk_size, preload)["seconds"]}


def shuffles(count: int, size: int) -> Iterator[np.ndarray]:
    order = np.random.default_rng(0).permutation(count)
    return (order[start : start + size] for start in range(0, count, size))


def timed(batches: Callable[[], Iterable[object]]) -> Callable[[], Seconds]:
    def seconds() -> Seconds:
        clock, cpu = time.perf_counter(), time.process_time()
        for _ in batches():
            pass
        return time.perf_counter() - clock, time.process_time() - cpu

    return seconds


def compare(title: str, examples: int, contenders: Contenders, rounds: int) -> None:
    """Medians. A ratio is taken within each round, and shown with its range."""
    # One round more, which is not counted: a store that has just been written is not in the page cache.
    clock, cpu = np.array([[run() for run in contenders.values()] for _ in range(1 + rounds)][1:]).T
    print(f"\n{title} (load average {os.getloadavg()[0]:.1f})")
    print(f"{'':36}{'examples/s':>12}{'CPU seconds':>13}   batchloom is this many times as fast")
    for name, own, own_cpu in zip(contenders, clock, cpu, strict=True):
        ratios = own / clock[0]
        spread = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
        print(f"{name:36}{examples / np.median(own):12,.0f}{np.median(own_cpu):13.2f}   {spread}", flush=True)


def mean_entropy(batches: Iterable[np.ndarray]) -> float:
    shares = [np.unique(labels, return_counts=True)[1] / len(labels) for labels in batches]
    return statistics.fmean(-(own * np.log(own)).sum() for own in shares)


if __name__ == "__main__":
    main()
