"""Random payments, and their history by a plain loop in exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd

from batchloom.tasks.context import Sizes

TINY = Sizes(block_bytes=4000, chunk_bytes=256)
HOUR = pd.Timedelta("1h")

AGGREGATES = {
    "n": "count(*)",
    "known": "count(amount)",
    "total": "sum(amount)",
    "mean": "avg(amount)",
    "low": "min(amount)",
    "high": "max(amount)",
    "spread": "stddev(amount)",
    "oldest": "first(amount)",
    "newest": "last(amount)",
    "shops": "count(distinct shop)",
    "large": "sum(amount * 2) filter (where amount > 10)",
}
WINDOWS = [
    {"over": ["3h", "2d"]},
    {"over": "5h", "current": True},
    {"over": "6h", "delay": ["1h", "30h"]},
    {"over": [{"rows": 1}, {"rows": 25}]},
    {"over": {"rows": 3}, "current": True},
    {"over": {"rows": 4}, "delay": "2h"},
    {},
    {"current": True},
    {"delay": "4h"},
]


def payments(seed, rows=160, huge=True):
    """Out of order, with ties and nulls. One customer has half the rows."""
    rng = np.random.default_rng(seed)
    amounts = rng.normal(20, 30, rows).round(2)
    if huge:
        amounts = np.where(rng.random(rows) < 0.08, rng.choice([1e100, -1e100, 2.0**53, 1e17, 1e-90], rows), amounts)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "at": pd.Timestamp("2024-03-01") + rng.integers(0, rows * 2 // 3, rows) * HOUR,
            "customer": rng.choice(["ann", "bo", "cy", "di", None], rows, p=[0.55, 0.2, 0.1, 0.1, 0.05]),
            "shop": rng.choice(["a", "b", "c", "d", "e", None], rows),
            "amount": np.where(rng.random(rows) < 0.15, np.nan, amounts),
            "fraud": (rng.random(rows) < 0.3).astype(int),
        }
    )


def seen_by(frame, row, over=None, delay=None, current=False):
    """The rows in one row's window, oldest first."""
    now, times, keys = frame["at"][row], frame["at"].tolist(), frame.customer.tolist()
    rows = sorted((at for at in range(len(frame)) if keys[at] == keys[row]), key=times.__getitem__)
    end = now - pd.Timedelta(delay or 0)
    if current:
        rows = rows[: rows.index(row) + 1]
    else:
        rows = [at for at in rows if times[at] < end or (delay and times[at] == end)]
    if isinstance(over, dict):
        return rows[-over["rows"] :]
    start = over and end - pd.Timedelta(over.replace("d", "D"))
    return [at for at in rows if not over or times[at] > start or (times[at] == start and not (delay or current))]


def aggregates_of(amounts, shops):
    known = [each for each in amounts if not math.isnan(each)]
    exact, nan = list(map(Fraction, known)), math.nan
    mean = sum(exact) / max(1, len(known))
    return {
        "n": len(amounts),
        "known": len(known),
        "total": math.fsum(known),
        "mean": math.fsum(known) / len(known) if known else nan,
        "low": min(known, default=nan),
        "high": max(known, default=nan),
        "spread": math.sqrt(sum((each - mean) ** 2 for each in exact) / (len(known) - 1)) if known[1:] else nan,
        "oldest": known[0] if known else nan,
        "newest": known[-1] if known else nan,
        "shops": len({each for each in shops if isinstance(each, str)}),
        "large": math.fsum(2 * each for each in known if each > 10),
    }


def by_a_loop(frame, window):
    key = next((key for key, value in window.items() if isinstance(value, list)), None)
    each = {f"_{own['rows'] if isinstance(own, dict) else own}": window | {key: own} for own in window.get(key, ())}
    amounts, shops, found = frame.amount.tolist(), frame.shop.tolist(), [{} for _ in range(len(frame))]
    for row in np.flatnonzero(frame.customer.notna()):
        for ending, own in (each or {"": window}).items():
            rows = seen_by(frame, row, **own)
            values = aggregates_of([amounts[at] for at in rows], [shops[at] for at in rows])
            found[row] |= {name + ending: value for name, value in values.items()}
    return pd.DataFrame(found)


def tables_for(folder, frame, *history, **source):
    folder.mkdir(exist_ok=True)
    frame.to_parquet(folder / "payments.parquet")
    roles = {"time": "at", "label": "fraud", "ignore": ["id", "customer", "shop"]}
    return {
        "source": {"path": folder / "payments.parquet", **roles, **source},
        "history": list(history),
        "output": {"dtype": "float64"},
    }


def features_of(published):
    return pd.DataFrame(published["train/0/x"], columns=published.attrs["features"])


def same_bits(first, second):
    first, second = np.asarray(first), np.asarray(second)
    np.testing.assert_array_equal(first, second)
    return (np.signbit(first) == np.signbit(second))[~np.isnan(first)].all()
