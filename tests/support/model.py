"""What a pipeline should give, in plain loops that share no code with batchloom."""

import math
import statistics
from collections import Counter
from itertools import pairwise

import numpy as np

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
        center, scale = center_and_scale(observed, method) if observed and method else (0, 1)
        values = [statistics.fmean(observed or [0]) if fill and math.isnan(value) else value for value in values]
        columns.append([(value - center * (threshold is None)) / scale for value in values])
    return compressed(zip(*columns, strict=True), threshold)


def compressed(matrix, threshold):
    return [[0.0 if threshold is not None and abs(value) <= threshold else value for value in row] for row in matrix]


def center_and_scale(values, method):
    low, high = min(values), max(values)
    first, median, third = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    center, scale = {
        "standard": (statistics.fmean(values), statistics.pstdev(values)),
        "minmax": (low, high - low),
        "maxabs": (0.0, max(abs(low), abs(high))),
        "robust": (median, third - first),
    }[method]
    return center, scale or 1.0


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
