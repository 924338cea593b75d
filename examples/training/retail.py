"""From raw files of sales to next week's forecast for every store and item. Needs scikit-learn.

batchloom demo
python examples/training/retail.py demo/retail.toml forecast.csv
"""

import sys

import numpy as np
from pyarrow import csv
from sklearn.linear_model import Ridge

import batchloom


def inputs(batch) -> np.ndarray:
    """The past weeks, and what is known of the days to predict."""
    return np.hstack([batch[name].reshape(len(batch[name]), -1) for name in ("x", "future")])


data = batchloom.open(batchloom.run(sys.argv[1], tracked=False).store)
(train,), (test,) = (data.loader(subset, batch_size=100_000, ids=True) for subset in ("train", "test"))
model = Ridge().fit(inputs(train), train["target"])

guesses = {"model": model.predict(inputs(test)), "last week": test["x"][:, -7:, data.features.index("sold")]}
truth = data.to_frame(test, test["target"])["sold"].to_numpy()
for name, guess in guesses.items():
    error = np.abs(data.to_frame(test, guess)["sold"].to_numpy() - truth).sum() / truth.sum()
    print(f"{name}: WAPE {error:.3f}")

latest = data.latest()
forecast = data.to_frame(latest, model.predict(inputs(latest)))
csv.write_csv(forecast, sys.argv[2])
print(f"Wrote {len(forecast):,} rows of {', '.join(forecast.column_names)} to {sys.argv[2]}")
