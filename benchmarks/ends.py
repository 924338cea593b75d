"""Trees, tables, scoring and histories beside the plain way, in CPU time: python -m benchmarks.ends [--rows 2000000]"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost
from pyarrow import csv

import batchloom
from batchloom import trees

NUMBERS = [f"v{at}" for at in range(16)]
LENGTH = 20


def compare(job: str, ours: Callable[[], object], plain: Callable[[], object]) -> None:
    def seconds(work: Callable[[], object]) -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    print(f"{job:44} batchloom {seconds(ours):6.2f} s   plain {seconds(plain):6.2f} s", flush=True)


def run(work: Path, name: str, **tables: Any) -> Any:
    places = {"output": {"path": work / f"{name}.zarr"}, "run": {"cache": work / "cache"}}
    return batchloom.open(batchloom.run(tables | places, tracked=False).store)


def tabular(work: Path, rows: int, random: np.random.Generator) -> None:
    """The plain way starts from one Parquet file, and holds it whole."""
    frame = pd.DataFrame(random.random((rows, len(NUMBERS)), np.float32).round(3), columns=NUMBERS)
    frame = frame.assign(id=np.arange(rows), shop=random.integers(0, 200, rows), fraud=random.integers(0, 2, rows))
    frame.to_parquet(path := work / "payments.parquet")
    source = {"path": path, "label": "fraud", "carry": "id"}
    data = run(work, "payments", source=source, columns={"shop": {"encode": "codes"}})

    def whole() -> tuple[Any, Any]:
        read = pd.read_parquet(path)
        return read[[*NUMBERS, "shop"]].to_numpy(np.float32), read["fraud"].to_numpy()

    kinds, quiet = ["q"] * len(NUMBERS) + ["c"], {"verbose": -1}
    compare(
        "XGBoost's data set",
        lambda: trees.xgboost(data),
        lambda: xgboost.QuantileDMatrix(*whole(), feature_types=kinds, enable_categorical=True),
    )
    compare(
        "LightGBM's data set",
        lambda: trees.lightgbm(data, params=quiet).construct(),
        lambda: lightgbm.Dataset(*whole(), categorical_feature=[len(NUMBERS)], params=quiet).construct(),
    )
    compare("all examples as a table", data.table, lambda: pd.read_parquet(path))

    shops = pd.Index(list(map(int, data.vocabulary("shop"))))
    csv.write_csv(pa.Table.from_pandas(frame.drop(columns="fraud")), new := work / "new.csv")
    readers = {new: lambda: pd.read_csv(new, chunksize=65_536), path: lambda: [pd.read_parquet(path)]}
    for file, read in readers.items():
        compare(
            f"a {file.suffix} file to the matrices to score",
            lambda file=file: all(len(trees.matrix(batch)) for batch in data.transform.batches(file, 65_536)),
            lambda read=read: all(
                len(np.column_stack([part[NUMBERS], shops.get_indexer(part["shop"])]).astype(np.float32))
                for part in read()
            ),
        )


def histories(work: Path, rows: int, random: np.random.Generator) -> None:
    columns = {"user": rows // 100, "at": 10**4, "item": 50_000}
    log = pd.DataFrame({name: random.integers(0, high, rows) for name, high in columns.items()})
    log.to_parquet(path := work / "views.parquet")

    def ours() -> None:
        source = {"path": path, "series": "user", "time": "at", "label": "item"}
        tables = {"window": {"length": LENGTH, "min_length": 1, "events": True}, "holdout": {"test": {"rows": 1}}}
        for _ in run(work, "views", source=source, columns={"item": {"encode": "codes"}}, **tables).loader(
            batch_size=4096
        ):
            pass

    def plain() -> None:
        ordered = pd.read_parquet(path).sort_values(["user", "at"], kind="stable")
        codes = pd.Series(pd.factorize(ordered["item"])[0] + 2, ordered.index).groupby(ordered["user"])
        windows = np.column_stack([codes.shift(back, fill_value=0) for back in range(LENGTH, -1, -1)])
        for batch in np.array_split(random.permutation(rows), max(1, rows // 4096)):
            windows[batch]

    compare("a log to one shuffled epoch of histories", ours, plain)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        for job in (tabular, histories):
            job(Path(folder), count, np.random.default_rng(0))
