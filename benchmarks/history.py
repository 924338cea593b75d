"""The Fraud Detection Handbook's 12 features of history: the job, and the time that `live.one` takes for it."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import batchloom
from benchmarks.generate import Generator, generated

OVER = ["1d", "7d", "30d"]


def cards(work: Path, rows: int, files: int = 8) -> tuple[Path, dict[str, Any]]:
    """As in the book, a customer pays twice a day, and a terminal is used once. No two payments share their time."""
    each, days = rows // files, min(180, max(60, rows // 10_000))

    def write(path: Path, number: int, rng: Generator) -> None:
        row = np.arange(number * each, (number + 1) * each)
        table = {
            "id": row,
            "paid_at": np.datetime64("2024-01-01", "ms") + row * (days * 86_400_000) // rows,
            "customer": rng.integers(0, rows // (2 * days), each),
            "terminal": rng.integers(0, rows // days, each),
            "amount": rng.lognormal(3.5, 0.8, each).round(2),
            "fraud": (rng.random(each) < 0.01).astype(np.int8),
        }
        pq.write_table(pa.table(table), path.with_suffix(".parquet"))

    return generated(work / f"cards-{rows}", files, write), {
        "source": {"label": "fraud", "time": "paid_at", "ignore": ["id", "customer", "terminal"]},
        "columns": {"risk_*": {"on_missing": 0}},
        "history": [
            {
                "by": "customer",
                "over": OVER,
                "current": True,
                "aggregate": {"paid": "count(*)", "spent": "avg(amount)"},
            },
            {"by": "terminal", "over": OVER, "delay": "7d", "aggregate": {"uses": "count(*)", "risk": "avg(fraud)"}},
        ],
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, tables = cards(Path(folder), 600_000)
        places = {"output": {"path": f"{folder}/out.zarr"}, "run": {"cache": f"{folder}/cache"}}
        tables["source"]["path"] = source
        transform = batchloom.open(batchloom.run(batchloom.Pipeline(**tables, **places), tracked=False).store).transform
        rows = pq.read_table(source)
        live, seconds = transform.live(rows[:-20_000]), []
        for record in rows[-20_000:].drop_columns("fraud").to_pylist():
            began = time.thread_time()
            live.one(record)
            seconds.append(time.thread_time() - began)
    median, slow = np.quantile(seconds, [0.5, 0.99]) * 1000
    print(f"live.one: {median:.2f} ms at the median, and {slow:.2f} ms at the 99th percentile")


if __name__ == "__main__":
    main()
