"""A click log in the shape of Criteo's: its files, batchloom's settings for it, and figures to compare results by."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import zarr

from benchmarks import generate
from benchmarks.shards import Figures

ROWS, FILES = 10_000_000, 16
COUNTS = [f"count{number}" for number in range(13)]
# Of each text column, at scale 1.
SIZES = [3, 4, 10, 15, 18, 24, 27, 105, 305, 583, 633, 1460, 2173, 3194, 5652, 5683, 12_517, 14_992]
SIZES += [93_145, 142_572, 286_181, *[2_000_000] * 5]
TEXTS = [f"text{number}" for number in range(len(SIZES))]

SETTINGS: dict[str, Any] = {
    "source.label": "label",
    'columns."count*".apply': "log1p",
    'columns."text*".encode': "codes",
    "normalize.method": "standard",
    "holdout.test": 0.1,
    "shuffle": {},
    "output.codec": "none",  # as the peers write theirs
}


def source(work: Path, rows: int) -> Path:
    """Four rows in five follow Zipf's law. The fifth goes through all of a column's values, so that each occurs."""
    each = rows // FILES

    def write(path: Path, number: int, rng: generate.Generator) -> None:
        row = np.arange(number * each, (number + 1) * each)
        columns = {name: rng.lognormal(1 + at / 4, 1.5, each).astype(np.int32) for at, name in enumerate(COUNTS)}
        columns["count0"] = row.astype(np.int32)  # shows a shuffle
        for at, (name, size) in enumerate(zip(TEXTS, np.minimum(SIZES, rows // 5), strict=True)):
            ranks = np.where(row % 5 == at % 5, row // 5 % size, ((size + 1) ** rng.random(each)).astype(int) - 1)
            columns[name] = _hexadecimal((ranks + at) * 2_654_435_761, missing=rng.random(each) < 0.03 * (at % 2))
        columns["label"] = (rng.random(each) < np.where(columns["count1"] > 3, 0.4, 0.1)).astype(np.int8)
        pq.write_table(pa.table(columns), path.with_suffix(".parquet"))

    return generate.generated(work / f"clicks-{rows}", FILES, write)


def _hexadecimal(numbers: np.ndarray, missing: np.ndarray) -> pa.Array:
    digits = np.frombuffer(numbers.astype(">u4").tobytes().hex().encode(), "S8")
    return pa.array(digits, pa.binary(), mask=missing).cast(pa.string())


def figures(folder: Path, _: str) -> Figures:
    """Each contender holds out other rows, so all are shares and means."""
    found: Figures = {}
    for subset in ("train", "test"):
        x, codes, labels = _read(folder, subset)
        found |= {
            f"{subset}: rows, as a logarithm": np.log(len(x)),
            f"{subset}: means": x.mean(axis=0, dtype=np.float64),
            f"{subset}: deviations": x.std(axis=0, dtype=np.float64),
            f"{subset}: column 1 of the clicks": x[labels == 1, 1].mean(dtype=np.float64),
            f"{subset}: shares of the first codes": [[np.mean(own == code) for code in range(4)] for own in codes.T],
            f"{subset}: mean logarithm of the codes": [np.log1p(own).mean() for own in codes.T],
        }
        if subset == "train":
            found["codes in train, as a logarithm"] = np.log(codes.max(axis=0))
            found["column 0 in each stretch"] = [own.mean(dtype=np.float64) for own in np.array_split(x[:, 0], 4)]
    return found


def _read(folder: Path, subset: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if (folder / "zarr.json").exists():
        root = zarr.open_group(folder, mode="r")
        shard = root[f"{root.attrs['latest']}/{subset}/0"]
        return shard["x"][:], shard["codes"][:], shard["label"][:]
    (path,) = folder.glob(f"{subset}.*")
    table = (pyarrow.feather if path.suffix == ".arrow" else pq).read_table(path)
    x, codes = (np.column_stack([table[name].to_numpy() for name in names]) for names in (COUNTS, TEXTS))
    return x, codes, table["label"].to_numpy()
