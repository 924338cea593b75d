"""Shuffle, standardize and write four shards, in memory, with pandas and scikit-learn."""

import sys

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

source, output = sys.argv[1:]
frame = pd.read_parquet(source)
labels = frame.pop("label").to_numpy()
# Row-major first: taking rows from the frame's own column-major array is slower than turning it once.
x = np.ascontiguousarray(frame.to_numpy())
del frame
x = StandardScaler(copy=False).fit_transform(x)
for shard, rows in enumerate(np.array_split(np.random.default_rng(0).permutation(len(x)), 4)):
    np.save(f"{output}/x{shard}.npy", x.take(rows, axis=0))
    np.save(f"{output}/label{shard}.npy", labels[rows])
