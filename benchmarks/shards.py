"""Whether every contender did the same job: what each one wrote, boiled down to figures that can be compared."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.feather
import pyarrow.parquet
import zarr
from scipy.sparse import csr_array, load_npz

Figures = dict[str, Any]


def read_shards(folder: Path) -> Iterator[tuple[Any, np.ndarray]]:
    """The features and labels of each training shard, in whichever form they were written."""
    if (folder / "zarr.json").exists():
        root = zarr.open_group(folder, mode="r")
        for _, shard in root[f"{root.attrs['latest']}/train"].groups():
            x = shard["x"]
            if isinstance(x, zarr.Group):
                x = csr_array(tuple(x[part][:] for part in ("data", "indices", "indptr")), shape=x.attrs["shape"])
            yield x[:], shard["label"][:]
    for path in sorted(folder.glob("x[0-9].np?")):
        yield (np.load if path.suffix == ".npy" else load_npz)(path), np.load(folder / f"label{path.stem[1]}.npy")
    for path in sorted([*folder.glob("*.arrow"), *folder.glob("*.parquet")]):
        table = (pyarrow.feather if path.suffix == ".arrow" else pyarrow.parquet).read_table(path)
        features = table.select([f"f{column}" for column in range(table.num_columns - 1)])
        yield np.column_stack([column.to_numpy() for column in features.columns]), table["label"].to_numpy()


def dense_figures(folder: Path) -> Figures:
    """Column 0 of the input rises from row to row, and column 1 follows the label."""
    counts, sums, squares, by_class, sizes, least_spread = 0, 0, 0, 0, [], np.inf
    for x, labels in read_shards(folder):
        sizes.append(len(x))
        counts += np.bincount(labels, minlength=10)
        sums += x.sum(axis=0, dtype=np.float64)
        squares += np.einsum("ij,ij->j", x, x, dtype=np.float64)
        by_class += np.bincount(labels, x[:, 1], minlength=10)
        least_spread = min(least_spread, *(stretch.std() for stretch in np.array_split(x[:, 0], 8)))
    rows = sum(sizes)
    return {
        "shards": len(sizes),
        "largest shard's share": max(sizes) / rows,
        "rows of each class": counts,
        "means": sums / rows,
        "mean squares": squares / rows,
        "column 1 by class": by_class / counts,
        "least spread of column 0 in a stretch": least_spread,
    }


def sparse_figures(folder: Path) -> Figures:
    sizes, entries, by_class = [], 0, 0
    for x, labels in read_shards(folder):
        sizes.append(x.shape[0])
        entries += x.nnz
        by_class += np.bincount(labels.astype(int), x @ np.linspace(0, 1, x.shape[1]))
    return {"rows of each shard": sizes, "entries": entries, "weighted sums by class": by_class}


def require_same(ours: Figures, theirs: Figures, tolerance: float, peer: str) -> None:
    for name, value in ours.items():
        np.testing.assert_allclose(theirs[name], value, rtol=tolerance, atol=tolerance, err_msg=f"{peer}: {name}")
