"""Scale, drop near-zeros, shuffle and write four shards with scikit-learn and SciPy, parsing on every core."""

import sys
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from scipy.sparse import save_npz, vstack
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import StandardScaler

source, output, width = sys.argv[1:]
load = delayed(load_svmlight_file)
parts = Parallel(-1)(
    load(path, n_features=int(width), dtype=np.float32, zero_based=False) for path in sorted(Path(source).iterdir())
)
x, labels = vstack([part[0] for part in parts], format="csr"), np.concatenate([part[1] for part in parts])
del parts
x = StandardScaler(with_mean=False, copy=False).fit_transform(x)
x.data[np.abs(x.data) <= 1e-11] = 0
x.eliminate_zeros()
for shard, rows in enumerate(np.array_split(np.random.default_rng(0).permutation(len(labels)), 4)):
    save_npz(f"{output}/x{shard}.npz", x[rows], compressed=False)
    np.save(f"{output}/label{shard}.npy", labels[rows])
