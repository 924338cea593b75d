"""The workloads' input files. Each is generated once for a size, and then kept."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

CLASS_SHARES = 1 / np.arange(1, 11) ** 2 / (1 / np.arange(1, 11) ** 2).sum()

Generator = np.random.Generator


def generated(folder: Path, files: int, write: Callable[[Path, int, Generator], None]) -> Path:
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        for number in range(files):
            write(unfinished / f"part{number:03}", number, np.random.default_rng(number))
        unfinished.rename(folder)
    return folder


def table(work: Path, rows: int, files: int = 16, columns: int = 64, classes: int = 10) -> Path:
    """Column 0 rises from row to row, which shows a shuffle; column 1 follows the label, which shows a mix-up."""
    each = rows // files

    def write(path: Path, number: int, rng: Generator) -> None:
        labels = rng.choice(10, each, p=CLASS_SHARES) if classes == 10 else rng.integers(0, classes, each)
        values = rng.standard_normal((columns, each), np.float32)
        values[0] = np.arange(number * each, (number + 1) * each)
        values[1] += 4 * labels
        values[2:] *= np.arange(2, columns, dtype=np.float32)[:, None]
        named = {f"f{column}": own for column, own in enumerate(values)}
        pq.write_table(pa.table(named | {"label": labels}), path.with_suffix(".parquet"))

    return generated(work / f"table-{rows}x{columns}-{classes}", files, write)


def series(work: Path, rows: int, count: int, files: int = 20) -> Path:
    """14 columns every ten minutes, with about two gaps in a series. Column 0 is the target."""
    length, each = rows // count, count // files

    def write(path: Path, number: int, rng: Generator) -> None:
        intervals = np.where(rng.random((each, length)) < 2 / length, 7200, 600)
        time = np.datetime64("2020-01-01", "s") + intervals.cumsum(axis=1).ravel()
        values = rng.standard_normal((14, each * length), np.float32) * 3 + 10
        values[0] += 20 * np.sin(time.astype(np.int64) / 1e6).astype(np.float32)
        station = np.repeat(np.arange(number * each, (number + 1) * each), length)
        named = {f"f{column}": own for column, own in enumerate(values)}
        pq.write_table(pa.table({"station": station, "time": time} | named), path.with_suffix(".parquet"))

    return generated(work / f"series-{rows}-{count}", files, write)


def libsvm(work: Path, rows: int, width: int, entries: int = 100, files: int = 16) -> Path:
    """Each row has one entry in each of `entries` equal stretches of the columns."""
    each, stretch = rows // files, width // entries

    def write(path: Path, number: int, rng: Generator) -> None:
        indices = 1 + np.arange(entries) * stretch + rng.integers(0, stretch, (each, entries))
        values = rng.integers(1, 100_000, each * entries) / 10_000
        pairs = pc.binary_join_element_wise(_text(indices.ravel()), _text(values), ":")
        features = pc.binary_join(pa.ListArray.from_arrays(np.arange(each + 1) * entries, pairs), " ")
        lines = pc.binary_join_element_wise(_text(rng.integers(0, 2, each)), features, " ")
        text = pc.binary_join(pa.ListArray.from_arrays([0, each], lines), "\n")[0]
        path.with_suffix(".libsvm").write_bytes(text.as_buffer().to_pybytes() + b"\n")

    return generated(work / f"libsvm-{rows}x{width}", files, write)


def small_files(work: Path, files: int, rows: int = 50, columns: int = 8) -> Path:
    """CSV of four decimals, about 3 KB a file. Column 1 follows the label."""
    header = ",".join([*(f"f{column}" for column in range(columns)), "label"])

    def write(path: Path, number: int, rng: Generator) -> None:
        values, labels = rng.standard_normal((rows, columns)), rng.choice(10, rows, p=CLASS_SHARES)
        values[:, 1] += 4 * labels
        table, formats = np.column_stack([values, labels]), ["%.4f"] * columns + ["%d"]
        np.savetxt(path.with_name(f"part{number:06}.csv"), table, formats, ",", header=header, comments="")

    return generated(work / f"files-{files}x{rows}", files, write)


def images(work: Path, count: int) -> Path:
    def write(path: Path, number: int, rng: Generator) -> None:
        np.save(path.with_name("images.npy"), rng.integers(0, 256, (count, 224, 224, 3), np.uint8))
        np.save(path.with_name("labels.npy"), rng.choice(10, count, p=CLASS_SHARES))

    return generated(work / f"images-{count}", 1, write)


def _text(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers).cast(pa.string())
