"""Daily sales with holes, repeats and prices known ahead, and pandas' way to put them on a grid."""

import numpy as np
import pandas as pd

import batchloom
from tests.support import run

KEYS = ["store", "item"]
FIRST_DAY = pd.Timestamp("2024-01-01")
LENGTH, STEPS, DAYS = 6, 3, 40


def sales(seed=0, days=DAYS, ahead=STEPS, holes=0.15):
    """Series start on different days and end on the same. The rows ahead have a price and no sales."""
    random, parts = np.random.default_rng(seed), []
    for number, (store, item) in enumerate([("north", 7), ("north", 12), ("south", 7), ("south", 3)]):
        day = np.arange(3 * number, days + ahead)
        day = day[(random.random(len(day)) >= holes) | (day == day[0]) | (day >= days - 1)]
        day = np.sort(np.append(day, random.choice(day[day < days], 3)))
        parts.append(
            pd.DataFrame(
                {
                    "date": FIRST_DAY + pd.to_timedelta(day, "D"),
                    "store": store,
                    "item": item,
                    "sales": np.where(day < days, random.poisson(5 * 10**number, len(day)), np.nan),
                    "price": random.uniform(1, 9, len(day)).round(2),
                    "event": random.choice(["none", "sport", "fair"], len(day)),
                    "area": 100.0 * (1 + (store == "south")),
                    "category": f"c{item % 2}",
                }
            )
        )
    return pd.concat(parts).sample(frac=1, random_state=seed).sort_values("date", kind="stable", ignore_index=True)


def tables(path, **changes):
    whole = {
        "source": {
            "path": path,
            "time": "date",
            "series": KEYS,
            "target": "sales",
            "future": ["price", "event"],
            "static": ["area", "category"],
        },
        "columns": {"event": {"encode": "codes"}, "category": {"encode": "codes"}},
        "resample": {
            "every": "1d",
            "aggregate": {"sales": "sum"},
            "fill": {"sales": 0, "price": "forward", "event": "none"},
        },
        "window": {"length": LENGTH, "target_length": STEPS, "min_length": 2},
        "holdout": {"test": "7d"},
        "normalize": {"per": "series", "target": True},
    }
    merged = {name: None if table is None else whole.get(name, {}) | table for name, table in changes.items()}
    return {name: table for name, table in (whole | merged).items() if table is not None}


def published(folder, frame, suffix="csv", sizes=None, **changes):
    folder.mkdir(exist_ok=True)
    path = folder / f"sales.{suffix}"
    frame.to_csv(path, index=False) if suffix == "csv" else frame.to_parquet(path)
    store = run(folder, sizes, **tables(path, **changes))
    return store, batchloom.open(store.result.store)


def on_grid(frame):
    """By the series' name as text, its days."""
    grids = {}
    for (store, item), rows in frame.reset_index(names="row").groupby(KEYS):
        ways = {"sales": lambda v: v.sum(min_count=1), "price": "mean", "event": "last", "row": "first"}
        days = rows.groupby("date").agg(ways | {"area": "last", "category": "last"}).asfreq("D")
        days.loc[days.row.isna(), ["sales", "event", "row"]] = [0, "none", -1]
        grids[store, str(item)] = days.assign(**days[["price", "area", "category"]].ffill())
    return grids


def whole(data, subset="train", **options):
    (batch,) = data.loader(subset, batch_size=10**6, shuffle=False, ids=True, **options)
    return batch


def assert_same(batch, other, names=None):
    for name in names or batch.keys() | other.keys():
        np.testing.assert_array_equal(batch[name], other[name], err_msg=name, strict=True)
