"""Backtest a day-ahead forecast of a transformer's oil temperature, month by month. Needs scikit-learn.

    python examples/training/backtest.py ETTh1.csv

The data is from Zhou et al. (2021). A copy is in the GitHub repository zhouhaoyi/ETDataset.
"""

import sys
import tempfile

import numpy as np
from sklearn.linear_model import Ridge

import batchloom

with tempfile.TemporaryDirectory() as folder:
    pipeline = {
        "source": {"path": sys.argv[1], "time": "date", "target": "OT", "features": "OT"},
        "window": {"length": 168, "target_length": 24},  # a row is an hour
        "holdout": {"folds": 4, "validation": "30d", "gap": "1d"},
        "normalize": {"target": True},
        "output": {"path": f"{folder}/oil.zarr"},
        "run": {"cache": f"{folder}/cache"},
    }
    data = batchloom.open(batchloom.run(pipeline, tracked=False).store)
    for number in range(data.folds):
        fold = data.fold(number)
        (train,), (validation,) = (fold.loader(name, batch_size=100_000) for name in ("train", "validation"))
        model = Ridge().fit(train["x"][..., 0], train["target"])
        past, degrees = validation["x"][..., 0], fold.transform.inverse_target
        truth = degrees(validation["target"])
        ours, naive = (np.abs(degrees(guess) - truth).mean() for guess in (model.predict(past), past[:, -24:]))
        print(f"fold {number}: mean absolute error {ours:.3f} degrees, and {naive:.3f} for a repeat of the last day")
