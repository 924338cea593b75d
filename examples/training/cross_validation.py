"""Choose a classifier's penalty by five folds of winequality-red.csv, then test it once. Needs scikit-learn.

    python examples/training/cross_validation.py winequality-red.csv

The data is from Cortez, Cerdeira, Almeida, Matos and Reis (2009). A copy is in the GitHub repository
zygmuntz/wine-quality.
"""

import sys
import tempfile

import numpy as np
from sklearn.linear_model import LogisticRegression

import batchloom


def accuracy(data, subset: str, penalty: float) -> float:
    (train,), (held_out,) = (data.loader(name, batch_size=10_000) for name in ("train", subset))
    model = LogisticRegression(C=1 / penalty, max_iter=1000).fit(train["x"], train["label"])
    return model.score(held_out["x"], held_out["label"])


with tempfile.TemporaryDirectory() as folder:
    pipeline = {
        "source": {"path": sys.argv[1], "label": "quality"},
        "holdout": {"test": 0.2, "folds": 5},
        "normalize": {},
        "output": {"path": f"{folder}/wine.zarr"},
        "run": {"cache": f"{folder}/cache"},
    }
    data = batchloom.open(batchloom.run(pipeline, tracked=False).store)
    scores = {
        penalty: [accuracy(data.fold(i), "validation", penalty) for i in range(data.folds)]
        for penalty in (1, 100, 10_000)
    }
    for penalty, own in scores.items():
        print(f"penalty {penalty}: accuracy {np.mean(own):.3f}, deviation {np.std(own):.3f}")
    best = max(scores, key=lambda penalty: np.mean(scores[penalty]))
    print(f"test, with penalty {best}: accuracy {accuracy(data, 'test', best):.3f}")
