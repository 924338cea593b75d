"""A table with a column of every kind, and a pipeline that uses them all."""

import numpy as np
import pandas as pd

import batchloom
from tests.support import run

COLUMNS = {
    "user": {"encode": "codes", "min_count": 2, "max_size": 40},
    "url": {"encode": "hash", "buckets": 97},
    "channel": {"encode": "one-hot", "min_count": 15, "flag_missing": True, "on_missing": 0},
    "tags": {"encode": "multi-hot", "separator": "|"},
    "paid_at": {"encode": "calendar", "parts": ["hour", "weekday", "month", "day-of-year"]},
    "amount": {"clip": [0, 400], "apply": "log1p", "scale": "robust"},
    "age": {"on_missing": "median", "flag_missing": True, "scale": "quantile"},
    "sensor_*": {"scale": "minmax", "on_missing": -1},
    "sensor_b": {"scale": "none", "apply": "sqrt"},
}


def payments(rows=600, seed=0):
    random = np.random.default_rng(seed)

    def some_missing(values):
        return pd.Series(values).mask(random.random(rows) < 0.1)

    return pd.DataFrame(
        {
            "txn": 9_007_199_254_740_993 + np.arange(rows),
            "user": some_missing([f"u{n}" for n in random.zipf(1.3, rows) % 150]),
            "amount": random.lognormal(4, 1.5, rows).round(2) - 1,
            "url": some_missing([f"/café/{n}" for n in random.integers(0, 500, rows)]),
            "channel": some_missing(random.choice(["web", "app", "shop", "fax"], rows, p=[0.5, 0.3, 0.19, 0.01])),
            "tags": ["|".join(random.choice(list("abcde"), size)) for size in random.integers(0, 4, rows)],
            "paid_at": pd.Timestamp("1969-06-01") + pd.to_timedelta(random.integers(0, 10**8, rows), "s"),
            "age": some_missing(random.integers(18, 90, rows).astype(float)),
            "sensor_a": some_missing(random.normal(5, 2, rows)),
            "sensor_b": random.random(rows) * 9,
            "plain": random.normal(size=rows),
            "cost": random.random(rows),
            "kind": random.choice(["ok", "fraud"], rows, p=[0.8, 0.2]),
        }
    )


def published(folder, frame, suffix="csv", columns=COLUMNS, source=(), **tables):
    path = folder / f"payments.{suffix}"
    frame.to_csv(path, index=False) if suffix == "csv" else frame.to_parquet(path)
    source = {"path": path, "label": "kind", "carry": "txn", "weight": "cost", **dict(source)}
    tables = {"holdout": {"test": 0.25}, "normalize": {}, **tables}
    return run(
        folder, source=source, columns=columns, **{name: table for name, table in tables.items() if table is not None}
    )


def whole(store, subset="train"):
    """Every example of a subset as one batch, with `x` as a frame too."""
    data = batchloom.open(store.result.store)
    (batch,) = data.loader(subset, batch_size=10**6, shuffle=False, dense=True)
    return batch, pd.DataFrame(batch["x"], columns=data.features) if batch["x"].ndim == 2 else None


def records(frame):
    """As JSON would give them."""
    plain = frame.assign(paid_at=frame.paid_at.map(pd.Timestamp.isoformat)).astype(object)
    return plain.where(plain.notna(), None).to_dict("records")
