"""One linear model for all columns of ETTh1, which comes close to the published DLinear (test MSE 0.375).

python examples/training/long_horizon.py examples/ett.toml
"""

import sys

import numpy as np

import batchloom

RIDGE = 1


def by_column(windows: np.ndarray) -> np.ndarray:
    """From (windows, steps, columns) to one row for each window and column."""
    return windows.transpose(0, 2, 1).reshape(-1, windows.shape[1]).astype(np.float64)


def inputs(batch) -> np.ndarray:
    x = by_column(batch["x"])
    return np.column_stack([x, np.ones(len(x))])


data = batchloom.open(batchloom.run(sys.argv[1], tracked=False).store)
gram = moment = 0
for batch in data.loader("train", batch_size=512):
    x = inputs(batch)
    gram, moment = gram + x.T @ x, moment + x.T @ by_column(batch["target"])
weights = np.linalg.solve(gram + RIDGE * np.eye(len(gram)), moment)

for subset in ("validation", "test"):
    errors = [inputs(batch) @ weights - by_column(batch["target"]) for batch in data.loader(subset, batch_size=512)]
    print(f"{subset} MSE {np.mean(np.concatenate(errors) ** 2):.4f}")
