"""What a pipeline should give, in plain loops that share no code with batchloom."""

import math
from collections import Counter
from itertools import pairwise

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


def filled_forward(matrix, runs):
    filled = [list(row) for row in matrix]
    for run in runs:
        for before, row in pairwise(run):
            filled[row] = [
                old if math.isnan(new) else new for old, new in zip(filled[before], filled[row], strict=True)
            ]
    return filled


def fitted(values, method, centred):
    """(center, scale, mean) of one column."""
    values = [value for value in values if not math.isnan(value)]
    if not values:
        return 0.0, 1.0, 0.0
    mean = math.fsum(values) / len(values)
    low, high = min(values), max(values)
    center, scale = {
        None: (0.0, 1.0),
        "standard": (mean, math.sqrt(math.fsum((v - mean) ** 2 for v in values) / len(values)) if low < high else 0),
        "minmax": (low, high - low),
        "maxabs": (0.0, max(abs(low), abs(high))),
    }[method]
    return center if centred else 0.0, scale or 1.0, mean


def scaled(matrix, observed_train_rows, method, centred=True, fill=False, threshold=None):
    columns = [fitted(column, method, centred) for column in zip(*observed_train_rows, strict=True)]
    result = []
    for row in matrix:
        result.append([])
        for value, (center, scale, mean) in zip(row, columns, strict=True):
            value = ((mean if fill and math.isnan(value) else value) - center) / scale
            result[-1].append(0.0 if threshold is not None and abs(value) <= threshold else value)
    return result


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
