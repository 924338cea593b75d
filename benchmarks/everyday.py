"""Ordinary jobs: their files, batchloom's settings for them, and figures to compare results by."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import zarr
from PIL import Image

from benchmarks.generate import Generator, generated
from benchmarks.shards import Figures

MERCHANTS, DAYS = 20_000, 1400
CHANNELS = np.array(["web", "app", "pos", "phone"])


def payments(work: Path, rows: int, files: int = 8) -> tuple[Path, dict[str, Any]]:
    """200 days of them, in the order of time."""
    each = rows // files

    def write(path: Path, number: int, rng: Generator) -> None:
        row = np.arange(number * each, (number + 1) * each)
        table = {
            "id": row + 1,
            "at": np.datetime64("2024-01-01", "s") + row * (200 * 86400) // rows,
            "user": _named("u", rng.integers(0, max(10, rows // 30), each)),
            "merchant": _named("m", (MERCHANTS ** rng.random(each)).astype(int)),
            "channel": rng.choice(CHANNELS, each, p=[0.4, 0.3, 0.2, 0.1]),
            "amount": rng.lognormal(3, 1, each).round(2),
            "age": rng.integers(18, 90, each),
            "is_test": rng.random(each) < 0.02,
            "fraud": (rng.random(each) < 0.01).astype(int),
        }
        _write_csv(table, path.with_suffix(".csv"))

    tickets = np.random.default_rng(0).uniform(5, 90, MERCHANTS).round(2)
    _write_csv({"merchant": _named("m", np.arange(MERCHANTS)), "ticket": tickets}, work / "merchants.csv")
    entries = [
        {"join": str(work / "merchants.csv"), "on": "merchant"},
        {"derive": {"ratio": "amount / ticket"}},
        {"where": "not is_test"},
    ]
    return generated(work / f"payments-{rows}", files, write), {
        "source": {"label": "fraud", "time": "at", "carry": ["id"], "ignore": ["is_test"]},
        "preprocess": entries,
        "columns": _coded("user", "merchant") | {"channel": {"encode": "one-hot"}, "amount": {"apply": "log1p"}},
        "holdout": {"test": "20d"},
        "shuffle": {},
        "normalize": {},
    }


def sales(work: Path, series: int, files: int = 4) -> tuple[Path, dict[str, Any]]:
    """A day in twenty has no sale, and so no row."""
    each = series // files

    def write(path: Path, number: int, rng: Generator) -> None:
        is_sold = rng.random((each, DAYS)) < 0.95
        is_sold[:, [0, -1]] = True
        item, day = np.nonzero(is_sold)
        table = {
            "item": _named("item_", item + number * each),
            "day": np.datetime64("2020-01-01") + day,
            "units": 1 + rng.poisson(rng.uniform(1, 30, each)[item]),
            "price": (rng.uniform(1, 20, each)[item] + day // 100 % 3).round(2),
        }
        pq.write_table(pa.table(table), path.with_suffix(".parquet"))

    return generated(work / f"sales-{series}", files, write), {
        "source": {"series": "item", "time": "day", "target": "units"},
        "resample": {"every": "1d", "aggregate": {"units": "sum"}, "fill": {"units": 0, "price": "forward"}},
        "window": {"length": 56, "target_length": 14},
        "normalize": {"per": "series"},
    }


def readings(work: Path, rows: int, files: int = 4) -> tuple[Path, dict[str, Any]]:
    def write(path: Path, number: int, rng: Generator) -> None:
        values = rng.lognormal(0, 0.5, (24, rows // files)).astype(np.float32)
        table = {f"x{at}": own for at, own in enumerate(values)} | {"label": rng.integers(0, 2, rows // files)}
        pq.write_table(pa.table(table), path.with_suffix(".parquet"))

    settings = {"source": {"label": "label"}, "holdout": {"test": 0.1}, "normalize": {"method": "robust"}}
    return generated(work / f"readings-{rows}", files, write), settings


def events(work: Path, rows: int, files: int = 4) -> tuple[Path, dict[str, Any]]:
    each = rows // files

    def write(path: Path, number: int, rng: Generator) -> None:
        texts = {
            "user": _named("u", rng.integers(0, max(10, rows // 30), each)),
            "page": _named("/shop/", (5000 ** rng.random(each)).astype(int)),
            "agent": _named("Mozilla/5.0 (X11; Linux x86_64) Firefox/", rng.integers(100, 130, each)),
            "session": _named("s", rng.integers(0, 2**40, each)),
            "channel": pa.array(rng.choice(CHANNELS, each)),
        }
        numbers = {
            "at": 1_700_000_000 + np.arange(number * each, (number + 1) * each),
            "seconds": rng.exponential(30, each).round(1),
            "depth": rng.integers(1, 20, each),
            "bought": (rng.random(each) < 0.05).astype(int),
        }
        pairs = [pc.binary_join_element_wise(f'"{key}":"', own, '"', "") for key, own in texts.items()]
        pairs += [_named(f'"{key}":', own) for key, own in numbers.items()]
        lines = pc.binary_join_element_wise("{", pc.binary_join_element_wise(*pairs, ","), "}\n", "")
        path.with_suffix(".jsonl").write_text("".join(lines.to_pylist()))

    return generated(work / f"events-{rows}", files, write), {
        "source": {"label": "bought", "features": ["seconds", "depth", "user", "page"]},
        "columns": _coded("user", "page"),
        "normalize": {},
    }


def photos(work: Path, count: int) -> tuple[Path, dict[str, Any]]:
    def write(path: Path, number: int, rng: Generator) -> None:
        path.mkdir()
        grain = rng.integers(0, 24, (480, 640, 3), np.uint8)
        for at in range(count // 4):
            shapes = Image.fromarray(rng.integers(0, 230, (12, 16, 3), np.uint8)).resize((640, 480))
            Image.fromarray(np.asarray(shapes) // (1 + number % 2) + grain).save(path / f"{at:05}.jpg", quality=85)

    return generated(work / f"photos-{count}", 4, write), {"source": {"label": "folder", "resize": [96, 96]}}


def figures(folder: Path, _: str) -> Figures:
    """Of each field of each subset. A peer names its columns as the field, with their positions."""
    found: Figures = {}
    for subset in ("train", "test"):
        for name, values in _fields(folder, subset).items():
            rows = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
            rows = np.log1p(rows) if name in ("codes", "id") else rows
            found[f"{subset}: rows of {name}, as a logarithm"] = np.log(len(values))
            found[f"{subset}: means of {name}"] = rows.mean(axis=0, dtype=np.float64)
            found[f"{subset}: deviations of {name}"] = rows.std(axis=0, dtype=np.float64)
    return found


def _fields(folder: Path, subset: str) -> dict[str, np.ndarray]:
    if (folder / "zarr.json").exists():
        root = zarr.open_group(folder, mode="r")
        version = root[root.attrs["latest"]]
        if "timeline" in version:
            return {"x": version["timeline"][:], "start": version["train/0/start"][:]} if subset == "train" else {}
        paths = {name: f"{subset}/0/{name}" for name in ("x", "codes", "id", "label")}
        return {name: version[path][:] for name, path in paths.items() if path in version}
    found = {path.stem.removeprefix(f"{subset}-"): np.load(path) for path in folder.glob(f"{subset}-*.npy")}
    for path in folder.glob(f"{subset}.arrow"):
        table = pyarrow.feather.read_table(path)
        for field in {name.rstrip("0123456789") for name in table.column_names}:
            names = [name for name in table.column_names if name.rstrip("0123456789") == field]
            found[field] = np.column_stack([table[name].to_numpy() for name in names])
    return found


def _coded(*names: str) -> dict[str, Any]:
    return {name: {"encode": "codes"} for name in names}


def _named(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def _write_csv(columns: dict[str, Any], path: Path) -> None:
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))
