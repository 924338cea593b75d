"""What a pipeline should give, in plain loops that share no code with batchloom."""

import datetime
import math
import statistics
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product

import numpy as np
import xxhash

NAN = float("nan")


def runs_of(records, max_gap):
    """Lists of row numbers. A record has `series`, `time` and `dropped`; times rise within a series."""
    by_series = {}
    for row, record in enumerate(records):
        by_series.setdefault(record["series"], []).append(row)
    runs = []
    for rows in by_series.values():
        runs.append([])
        for before, row in pairwise([None, *rows]):
            late = before is not None and records[row]["time"] - records[before]["time"] > max_gap
            if late or records[row]["dropped"]:
                runs.append([])
            if not records[row]["dropped"]:
                runs[-1].append(row)
    return [run for run in runs if run]


def windows_of(runs, length, step, horizon, target_length, stride):
    """(input rows, target rows) of each window."""
    windows = []
    for run in runs:
        for start in range(0, len(run), stride):
            inputs = [start + i * step for i in range(length)]
            targets = [inputs[-1] + horizon + i * step for i in range(target_length)]
            if targets[-1] < len(run):
                windows.append(([run[i] for i in inputs], [run[i] for i in targets]))
    return windows


def last_part_of_each_series(records, rows, share):
    held = set()
    for series in {records[row]["series"] for row in rows}:
        own = [row for row in rows if records[row]["series"] == series]
        held |= set(own[len(own) - math.floor(len(own) * share + 0.5) :])
    return held


def carried_forward(values, runs, is_missing=math.isnan):
    filled = list(values)
    for run in runs:
        for before, row in pairwise(run):
            filled[row] = filled[before] if is_missing(filled[row]) else filled[row]
    return filled


def filled_forward(matrix, runs):
    return list(zip(*(carried_forward(column, runs) for column in zip(*matrix, strict=True)), strict=True))


def scaled(matrix, observed_train_rows, method, fill=False, threshold=None):
    """Of plain numbers under one method."""
    columns = []
    for values, train in zip(zip(*matrix, strict=True), zip(*observed_train_rows, strict=True), strict=True):
        observed = [float(value) for value in train if not math.isnan(value)]
        scale, mean = scaler(observed, method, centred=threshold is None), statistics.fmean(observed or [0])
        columns.append([scale(mean if fill and math.isnan(value) else value) for value in values])
    return compressed(zip(*columns, strict=True), threshold)


def compressed(matrix, threshold):
    return [[0.0 if threshold is not None and abs(value) <= threshold else value for value in row] for row in matrix]


def applied(value, rule):
    if "clip" in rule and not math.isnan(value):
        value = min(max(value, rule["clip"][0]), rule["clip"][1])
    return float(getattr(np, rule["apply"])(value)) if "apply" in rule else value


def scaler(values, method, centred):
    """What a method that is fitted on these values does to a value."""
    if not values or method in (None, "none"):
        return float
    if method == "quantile":
        return partial(normal_score, np.percentile(values, np.linspace(0, 1, len(values)) * 100))
    low, high = min(values), max(values)
    first, median, third = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    center, scale = {
        "standard": (statistics.fmean(values), statistics.pstdev(values)),
        "minmax": (low, high - low),
        "maxabs": (0.0, max(abs(low), abs(high))),
        "robust": (median, third - first),
    }[method]
    return lambda value: (value - center * centred) / (scale or 1.0)


def normal_score(quantiles, value):
    """As scikit-learn's QuantileTransformer defines it."""
    if math.isnan(value):
        return NAN
    marks = np.linspace(0, 1, len(quantiles))
    share = (np.interp(value, quantiles, marks) - np.interp(-value, -quantiles[::-1], -marks[::-1])) / 2
    share = 0 if value <= quantiles[0] else 1 if value >= quantiles[-1] else share
    tail = 1e-7 - math.ulp(1)
    return statistics.NormalDist().inv_cdf(min(max(share, tail), 1 - tail))


def vocabulary(cells, rule):
    """`cells`: of the train rows, each the set of its values."""
    counts = Counter(value for cell in cells for value in cell)
    common = [value for value in counts if counts[value] >= rule.get("min_count", 1)]
    return sorted(common, key=lambda value: (-counts[value], value))[: rule.get("max_size")]


def values_in(cell, rule):
    return set() if cell is None else set(cell.split(rule["separator"])) if "separator" in rule else {cell}


@dataclass
class Fitting:
    """Turns one column's cells into features or codes. A missing cell is None, and a rule has its `on_missing`."""

    train: list
    """The rows that all is fitted on."""
    runs: list
    centred: bool = True

    def codes(self, cells, rule):
        known = vocabulary([values_in(cells[row], rule) for row in self.train], rule)

        def code(cell):
            if rule["encode"] == "hash":
                return 1 + xxhash.xxh3_64_intdigest(cell.encode()) % rule["buckets"]
            return 2 + known.index(cell) if cell in known else 1

        if rule["on_missing"] == "forward":
            cells = carried_forward(cells, self.runs, lambda cell: cell is None)
        return [0 if cell is None else code(cell) for cell in cells]

    def features(self, name, cells, rule):
        """By name, in order, each feature's value in every row."""
        found = {}
        if "encode" not in rule:
            found[name] = [NAN if cell is None else applied(cell, rule) for cell in cells]
        elif rule["encode"] == "calendar":
            for part, wave in product(rule["parts"], (math.sin, math.cos)):
                found[f"{name} {part} {wave.__name__}"] = [wave(angle_of(cell, part)) for cell in cells]
        elif rule["encode"] in ("one-hot", "multi-hot"):
            absent = NAN if rule["encode"] == "one-hot" else 0.0
            for value in sorted(vocabulary([values_in(cells[row], rule) for row in self.train], rule)):
                found[f"{name}={value}"] = [
                    absent if cell is None else float(value in values_in(cell, rule)) for cell in cells
                ]
        found = {feature: self.filled_and_scaled(values, rule) for feature, values in found.items()}
        if rule.get("flag_missing"):
            found[f"{name} missing"] = [float(cell is None) for cell in cells]
        return found

    def filled_and_scaled(self, values, rule):
        observed, way = [values[row] for row in self.train if not math.isnan(values[row])], rule["on_missing"]
        if way in ("keep", "drop"):
            fill = NAN
        elif isinstance(way, str):
            fill = (statistics.median if way == "median" else statistics.mean)(observed or [0.0])
        else:
            fill = applied(way, rule)
        scale = scaler(observed, None if "encode" in rule else rule["scale"], self.centred)
        values = carried_forward(values, self.runs) if way == "forward" else values
        return [scale(fill if math.isnan(value) else value) for value in values]


def angle_of(text, part):
    if text is None:
        return NAN
    moment = datetime.datetime.fromisoformat(text).utctimetuple()
    turns = {
        "hour": moment.tm_hour / 24,
        "weekday": moment.tm_wday / 7,
        "month": (moment.tm_mon - 1) / 12,
        "day-of-year": (moment.tm_yday - 1) / 366,
    }
    return math.tau * turns[part]


def round_robin_batches(items, label_of, size, whole_rounds=False):
    queues = {}
    for item in items:
        queues.setdefault(label_of(item), []).append(item)
    batches = [[]]
    while any(queues.values()):
        for label in sorted(queues):
            if queues[label]:
                if not whole_rounds and len(batches[-1]) == size:
                    batches.append([])
                batches[-1].append(queues[label].pop(0))
        if whole_rounds and len(batches[-1]) >= size:
            batches.append([])
    return [batch for batch in batches if batch]


def has_mix(labels, weights):
    """Each class has its share of the labels, rounded up or down."""
    counts, total = Counter(labels), sum(weights.values())
    within_one = all(abs(counts[label] * total - len(labels) * weight) < total for label, weight in weights.items())
    return within_one and counts.keys() <= weights.keys()
