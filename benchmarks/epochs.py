"""An epoch of each kind of store, beside another release and NumPy: `python -m benchmarks.epochs --release FOLDER`.

Each release writes its own stores with default settings, and reads them from the page cache in a process of its own,
in turn, for several rounds. Its time includes opening the store. NumPy has every field in memory, draws one
permutation, and takes each batch from there.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import batchloom
from benchmarks import clicks, generate
from benchmarks.loader import HERE, Seconds, compare, shuffles, timed

Tables = dict[str, Any]
LENGTH = 96
WRITE = "import json, sys, batchloom; batchloom.run(json.loads(sys.argv[1]), tracked=False)"
READ = """
import sys, time, batchloom
for epoch, _ in enumerate(sys.stdin):
    clock, cpu = time.perf_counter(), time.process_time()
    for _ in batchloom.open(sys.argv[1]).loader(batch_size=int(sys.argv[2]), epoch=epoch):
        pass
    print(time.perf_counter() - clock, time.process_time() - cpu, flush=True)
"""


def click_log(work: Path, rows: int = 4_000_000) -> Tables:
    columns = {"count*": {"apply": "log1p"}, "text*": {"encode": "codes"}}
    source = {"path": clicks.source(work, rows), "label": "label"}
    return {"source": source, "columns": columns, "normalize": {"method": "standard"}, "shuffle": {}}


def table(work: Path, rows: int = 2_000_000) -> Tables:
    return {"source": {"path": generate.table(work, rows), "label": "label"}}


def balanced(work: Path) -> Tables:
    return table(work) | {"balance": {"batch_size": 256, "strategy": "oversample", "batches": 8000}}


def windows(work: Path, rows: int = 2_000_000) -> Tables:
    source = {"path": generate.series(work, rows, 20), "series": "station", "time": "time", "target": "f0"}
    return {"source": source | {"features": ["f0", "f1", "f2", "f3"]}, "window": {"length": LENGTH}}


def sparse(work: Path) -> Tables:
    return {"source": {"path": generate.libsvm(work, 320_000, 100_000), "n_features": 100_000}}


def images(work: Path) -> Tables:
    folder = generate.images(work, 3000)
    return {"source": {"path": folder / "images.npy", "label": folder / "labels.npy"}, "output": {"dtype": "uint8"}}


BATCH_SIZES = {
    click_log: [8192],
    table: [256, 8192],
    windows: [256, 8192],
    balanced: [256],
    sparse: [256],
    images: [64],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"of {', '.join(kind.__name__ for kind in BATCH_SIZES)}; default all")
    parser.add_argument("--release", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--work", type=Path, default=HERE / "work")
    options = parser.parse_args()
    checkouts = {"batchloom": HERE.parent} | ({"release": options.release.resolve()} if options.release else {})
    work = options.work.resolve()
    for kind, sizes in BATCH_SIZES.items():
        if options.kinds and kind.__name__ not in options.kinds:
            continue
        tables = kind(work)
        stores = {name: written(work / f"{kind.__name__}-{name}.zarr", tables, at) for name, at in checkouts.items()}
        count, take = in_memory(batchloom.open(stores["batchloom"]))
        for size in sizes:
            with ExitStack() as stack:
                contenders = {
                    name: stack.enter_context(reading(stores[name], size, at)) for name, at in checkouts.items()
                }
                contenders["NumPy in memory"] = timed(lambda: map(take, shuffles(count, size)))  # noqa: B023
                compare(
                    f"{kind.__name__}: {count:,} examples in batches of {size:,}", count, contenders, options.rounds
                )


def written(store: Path, tables: Tables, checkout: Path = HERE.parent) -> Path:
    if not store.exists():
        output, run = tables.get("output", {}) | {"path": store}, {"cache": store.with_name(f"{store.stem}-cache")}
        pipeline = json.dumps(tables | {"output": output, "run": run}, default=str)
        subprocess.run([sys.executable, "-c", WRITE, pipeline], check=True, **_in(checkout))
        shutil.rmtree(run["cache"])
    return store


@contextmanager
def reading(store: Path, batch_size: int, checkout: Path) -> Iterator[Callable[[], Seconds]]:
    command, pipes = [sys.executable, "-c", READ, store, str(batch_size)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True, **_in(checkout)) as process:

        def seconds() -> Seconds:
            print(file=process.stdin, flush=True)
            clock, cpu = map(float, process.stdout.readline().split())
            return clock, cpu

        yield seconds


def in_memory(data: Any) -> tuple[int, Callable[[np.ndarray], object]]:
    """The number of examples, and what gives those at some indices."""
    from scipy.sparse import vstack

    is_windowed, pieces = data.example_shape[0] == LENGTH, []
    for batch in data.loader(batch_size=256, shuffle=False):
        pieces.append(batch | {"x": batch["x"][:, 0].copy()} if is_windowed else batch)
    join = {name: np.concatenate if isinstance(values, np.ndarray) else vstack for name, values in pieces[0].items()}
    fields = {name: join[name]([piece[name] for piece in pieces]) for name in join}
    if is_windowed:
        timeline = np.concatenate([fields["x"], fields["x"][: LENGTH - 1]])
        fields["x"] = sliding_window_view(timeline, LENGTH, axis=0).transpose(0, 2, 1)

    def rows(values: Any, at: np.ndarray) -> Any:
        # `take` is the faster, but would first copy a sliding view whole.
        return values.take(at, 0) if isinstance(values, np.ndarray) and values.flags.c_contiguous else values[at]

    return len(fields["row"]), lambda at: {name: rows(values, at) for name, values in fields.items()}


def _in(checkout: Path) -> dict[str, Any]:
    return {"cwd": checkout, "env": os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1"}}


if __name__ == "__main__":
    main()
