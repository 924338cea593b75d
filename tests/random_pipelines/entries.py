"""The model of `[[preprocess]]` and `[[history]]`: the columns that they add to the rows, in place."""

import statistics

from tests.random_pipelines.case import AGGREGATES, CORRECTED_SIZE, SIZES, made_by, windows_of
from tests.random_pipelines.clock import count_in

_DERIVED = {"twice": lambda x: 2 * x + 1, "x0": abs, "shifted": lambda x: x + 2}
_FUNCTIONS = {
    "count": len,
    "distinct": lambda values: len(set(values)),
    "sum": sum,
    "avg": lambda values: sum(values) / len(values) if values else None,
    "min": lambda values: min(values, default=None),
    "max": lambda values: max(values, default=None),
    "stddev": lambda values: statistics.stdev(values) if len(values) > 1 else None,
    "first": lambda values: values[0] if values else None,
    "last": lambda values: values[-1] if values else None,
}


def preprocess(case, entry, rows):
    for row in rows:
        if "where" in entry:
            row["usable"] &= row["flag"] != 3
        elif "as_of" in entry:
            row["rate"] = rate_at(case, entry, row)
        elif "join" in entry:
            row["size"] = dict([*SIZES, *[CORRECTED_SIZE] * (entry.get("on_repeat") == "last")]).get(row["key"])
        else:
            (name,) = made_by(entry)
            row[name] = None if row["x0"] is None else _DERIVED[name](row["x0"])


def rate_at(case, entry, row):
    rates = [rate for rate in case.rates if rate["key"] in (None, row.get("key")) and rate["when"] <= row["when"]]
    rates = [rate for rate in rates if row["when"] - rate["when"] <= count_in(entry.get("within", 10**9))]
    return max(rates, key=lambda rate: rate["when"])["rate"] if rates else None


def add_history(case, entry, rows):
    by, keys = entry.get("by", ["series"]), {}
    reads_label = any("label" in text for text in entry["aggregate"].values())
    usual_delay = case.source.get("label_delay") if reads_label else None
    for row in sorted((row for row in rows if row["usable"]), key=lambda row: row["when"]):
        keys.setdefault(tuple(row[name] for name in by), []).append(row)
    for row in rows:
        key = tuple(row[name] for name in by)
        for ending, (over, delay) in windows_of(entry).items():
            is_known = row["usable"] and None not in key
            seen = _seen(keys[key], row, over, delay or usual_delay, "current" in entry) if is_known else None
            row |= {name + ending: _aggregate(text, seen) for name, text in entry["aggregate"].items()}
        for name, text in entry.get("derive", {}).items():
            first, second = (row[column] for column in text.split(" - "))
            row[name] = None if None in (first, second) else first - second


def _seen(rows, row, over, delay, is_current):
    """The rows in a row's window, among those of its key in the order of their time."""
    end = row["when"] - count_in(delay or 0)
    if is_current:
        rows = rows[: [each is row for each in rows].index(True) + 1]
    else:
        rows = [each for each in rows if each["when"] < end or (delay and each["when"] == end)]
    if over is None or isinstance(over, dict):
        return rows[-over["rows"] :] if over else rows
    first = end - count_in(over) + bool(is_current or delay)
    return [each for each in rows if each["when"] >= first]


def _aggregate(text, rows):
    if rows is None:
        return None
    function, column, *condition = AGGREGATES[text]
    if condition:
        rows = [row for row in rows if row[condition[0]] is not None and condition[1](row[condition[0]])]
    found = _FUNCTIONS[function]([row[column] for row in rows if row[column] is not None])
    return None if found is None else float(found)
