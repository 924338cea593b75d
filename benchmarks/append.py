"""What a night costs: the time of a run after 1% more rows, and the bytes that it writes, beside the first run's."""

import shutil
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.bench import Bench, arguments, print_table

_ROWS, _FILES = 20_000_000, 10
_MOST_SHARE = 0.15
_SETTINGS = {
    "source.label": "label",
    "holdout": {"validation": 0.1, "test": 0.1},
    "normalize": {},
    "fit": {},
    "check": {},
}


_OF_PAYMENTS = {
    "source.id": "id",
    "source.time": "time",
    "holdout": {"validation": 0.1, "test": 0.1, "by": "label"},
    "columns": {"shop": {"encode": "codes"}, "country": {"encode": "one-hot"}},
}


class Night(NamedTuple):
    seconds: float
    store_bytes: int
    cache_bytes: int


def rows_of(count: int, columns: int, seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    numbers = {f"f{column}": rng.standard_normal(count, np.float32) for column in range(columns)}
    return pa.table(numbers | {"label": rng.integers(0, 10, count)})


def add_a_file(folder: Path, count: int, number: int) -> None:
    pq.write_table(rows_of(count, 32, number), folder / f"{number:03}.parquet")


def add_payments(folder: Path, count: int, number: int) -> None:
    rng, ids = np.random.default_rng(number), number * _ROWS + np.arange(count)
    shops, countries = pa.array([f"shop{each}" for each in range(5000)]), pa.array(["de", "fr", "uk", "us"])
    columns = {"id": ids, "time": (1_600_000_000 + ids).astype("M8[s]"), "amount": rng.lognormal(3, 1, count).round(2)}
    columns |= {name: rng.standard_normal(count).round(4) for name in "ab"} | {"age": rng.integers(18, 90, count)}
    columns |= {"shop": shops.take(rng.integers(0, 5000, count)), "country": countries.take(rng.integers(0, 4, count))}
    csv.write_csv(pa.table(columns | {"label": (rng.random(count) < 0.01) * 1}), folder / f"{number:03}.csv")


def add_lines(folder: Path, count: int, number: int) -> None:
    with open(folder / "all.csv", "ab") as file:
        csv.write_csv(rows_of(count, 8, number), file, csv.WriteOptions(include_header=number == 0))


def files_in(folder: Path) -> dict[int, int]:
    """Their sizes by inode, so that a file counts once however many links it has."""
    return {status.st_ino: status.st_size for status in (p.stat() for p in folder.rglob("*") if p.is_file())}


def night(bench: Bench, source: Path, settings: dict[str, Any]) -> Night:
    places = bench.output, bench.work / "run/.batchloom"
    before = [files_in(place) for place in places]
    seconds = bench.run(source, settings, "untracked").seconds
    written = (
        sum(size for inode, size in files_in(place).items() if inode not in old)
        for place, old in zip(places, before, strict=True)
    )
    return Night(seconds, *written)


def two_nights(bench: Bench, source: Path, add: Callable[[Path, int, int], None], rows: int) -> tuple[Night, Night]:
    """The source is left as it was."""
    sizes = {path: path.stat().st_size for path in source.iterdir()}
    settings = _SETTINGS | (_OF_PAYMENTS if add is add_payments else {})
    bench.start_afresh(source)
    first = night(bench, source, settings)
    add(source, rows // 100, _FILES)
    second = night(bench, source, settings)
    for path in source.iterdir():
        with path.open("r+b") as file:
            file.truncate(sizes[path]) if path in sizes else path.unlink()
    return first, second


def main() -> None:
    ways = {"parquet": add_a_file, "payments": add_payments, "csv": add_lines}
    options = arguments(__doc__, list(ways)).parse_args()
    bench, rows, lines, worst = Bench(options.work.resolve()), int(_ROWS * options.scale), [], 0.0
    for name in options.only:
        shutil.rmtree(source := bench.work / "nights", ignore_errors=True)
        source.mkdir(parents=True)
        for number in range(_FILES):
            ways[name](source, rows // _FILES, number)
        rounds = zip(*(two_nights(bench, source, ways[name], rows) for _ in range(options.rounds)), strict=True)
        first, second = (Night(*map(statistics.median, zip(*nights, strict=True))) for nights in rounds)
        shares = Night(*np.divide(second, first))
        lines.append([name, f"{first.seconds:.1f}", f"{second.seconds:.1f}", *(f"{share:.1%}" for share in shares)])
        worst = max(worst, shares.store_bytes)
        shutil.rmtree(source)
    shutil.rmtree(bench.work / "run")
    print_table("1% more rows", ["", "first run", "second", "time", "store's bytes", "cache's bytes"], lines)
    if worst > _MOST_SHARE:
        sys.exit(f"An append wrote {worst:.0%} of the first version's bytes, and the limit is {_MOST_SHARE:.0%}.")


if __name__ == "__main__":
    main()
