"""Raw payments and a merchants' table, the entries that prepare them, and the same in pandas."""

import numpy as np
import pandas as pd

from batchloom.tasks.context import Sizes

SMALL = Sizes(block_bytes=2500, chunk_bytes=4000)
ONE_ROW = Sizes(block_bytes=1, chunk_bytes=4000)

FEATURES = ["amount", "avg_ticket", "ratio", "hour", "distance"]

CODE = """\
import pyarrow.compute as pc


def add_distance(table, unit):
    metres = pc.abs(pc.subtract(table["at"], table["shop_at"]))
    return table.append_column("distance", pc.divide(metres, {"m": 1.0, "km": 1000.0}[unit]))
"""


def payments(rows=150, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "paid_at": pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(rows) * 47, "min"),
            # The one id with a zero comes late, after blocks of plain numbers.
            "merchant_id": [*rng.choice(["7", "12", "30", "99"], rows - 1), "007"],
            "amount": np.append(np.where(rng.random(rows - 1) < 0.1, np.nan, rng.normal(40, 30, rows - 1).round(2)), 5),
            "at": rng.integers(0, 9000, rows),
            "is_test": np.append(rng.random(rows - 1) < 0.2, False),
            "kind": rng.choice(["ok", "fraud"], rows),
        }
    )


MERCHANTS = pd.DataFrame(
    {"merchant_id": ["30", "007", "12", "7"], "avg_ticket": [12.5, 80, 33.25, 4], "shop_at": [10, 700, 5000, 8100]}
)


def write_project(folder, files=2):
    """Gives the pipeline's tables."""
    (folder / "data").mkdir(parents=True)
    frame = payments()
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), files)):
        frame.iloc[rows].to_csv(folder / "data" / f"{number}.csv", index=False)
    MERCHANTS.to_csv(folder / "merchants.csv", index=False)
    (folder / "features.py").write_text(CODE)
    return {
        "source": {"path": folder / "data", "label": "kind", "features": FEATURES},
        "preprocess": [
            {"join": folder / "merchants.csv", "on": "merchant_id"},
            {"derive": {"ratio": "amount / avg_ticket", "hour": "hour(paid_at)"}},
            {"where": "not is_test and amount > 0"},
            {"call": f"{folder / 'features.py'}:add_distance", "args": {"unit": "km"}},
        ],
        "output": {"dtype": "float64"},
    }


def in_pandas(frame, filters=True):
    frame = frame.merge(MERCHANTS, on="merchant_id", how="left")
    frame = frame.assign(ratio=frame.amount / frame.avg_ticket, hour=frame.paid_at.dt.hour)
    frame = frame[~frame.is_test & (frame.amount > 0)] if filters else frame
    return frame.assign(distance=(frame["at"] - frame.shop_at).abs() / 1000)
