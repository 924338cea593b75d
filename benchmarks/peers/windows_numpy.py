"""Standardize, find the windows with a pandas group-by, save both, and read shuffled windows from a sliding view."""

import json
import sys

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

LENGTH, STEP, HORIZON, BATCH = 240, 6, 144, 256

source, output, wanted = sys.argv[1:]
frame = pd.read_parquet(source)
intervals = frame.groupby("station", sort=False)["time"].diff()
runs = (intervals.isna() | (intervals > 1.5 * intervals.median())).cumsum()
reach = (LENGTH - 1) * STEP
starts = np.flatnonzero(runs.groupby(runs, sort=False).cumcount(ascending=False) >= reach + HORIZON)

columns = frame.drop(columns=["station", "time"]).to_numpy()
targets = columns[:, 0].copy()
mean = columns.mean(axis=0, dtype=np.float64).astype(np.float32)
std = np.array([column.std(dtype=np.float64) for column in columns.T], np.float32)
timeline = np.ascontiguousarray(columns)
timeline -= mean
timeline /= std
for name, values in (("timeline", timeline), ("start", starts), ("target", targets[starts + reach + HORIZON])):
    np.save(f"{output}/{name}.npy", values)

windows = sliding_window_view(timeline, reach + 1, axis=0)[:, :, ::STEP].transpose(0, 2, 1)
chosen = np.random.default_rng(0).choice(starts, int(wanted), replace=False)
read, products = 0, 0.0
for batch in np.split(chosen, len(chosen) // BATCH):
    x, target = windows[batch], targets[batch + reach + HORIZON]
    read, products = read + len(x), products + float(x[:, -1, 0] @ target)
print(
    json.dumps({"batches": -(-len(starts) // BATCH), "read": read, "shape": x.shape, "mean product": products / read})
)
