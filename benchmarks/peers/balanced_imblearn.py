"""A stratified holdout, and balanced batches for four workers, with pandas, scikit-learn and imbalanced-learn."""

import sys

import numpy as np
import pandas as pd
from imblearn.over_sampling import RandomOverSampler
from imblearn.under_sampling import RandomUnderSampler
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.preprocessing import StandardScaler

source, output, batches = sys.argv[1:]
frame = pd.read_parquet(source)
labels = frame.pop("label").to_numpy()
x = np.ascontiguousarray(frame.to_numpy())
del frame
rng = np.random.default_rng(0)

# Only row numbers go through the splitters and samplers, so that the features are copied as seldom as can be.
train, test = train_test_split(np.arange(len(x)), test_size=0.1, stratify=labels, random_state=0)
scaler = StandardScaler(copy=False).fit(x.take(train, axis=0))


def save(name, rows):
    np.save(f"{output}/x{name}.npy", scaler.transform(x.take(rows, axis=0)))
    np.save(f"{output}/label{name}.npy", labels[rows])


save("test", np.sort(test))
for worker, (_, share) in enumerate(StratifiedKFold(4).split(train, labels[train])):
    rows = train[share]
    counts = np.bincount(labels[rows])
    each = int(batches) * 10 or counts.min() // 10 * 10
    fewer = RandomUnderSampler(sampling_strategy=dict(enumerate(np.minimum(counts, each))), random_state=0)
    rows, own = fewer.fit_resample(rows[:, None], labels[rows])
    rows, own = RandomOverSampler(sampling_strategy=dict.fromkeys(range(10), each), random_state=0).fit_resample(
        rows, own
    )
    save(worker, np.column_stack([rng.permutation(rows[own == label, 0]) for label in range(10)]).ravel())
