"""Hold out a tenth, and scale by train's median and quartiles with Polars, into uncompressed Arrow."""

import sys

import numpy as np
import polars as pl

source, output = sys.argv[1:]
frame = pl.read_parquet(f"{source}/*.parquet")
is_train = pl.Series(np.random.default_rng(0).random(len(frame)) < 0.9)
subsets = {"train": frame.filter(is_train), "test": frame.filter(~is_train)}
features = pl.exclude("label")
low, middle, high = (subsets["train"].select(features.quantile(share, "linear")) for share in (0.25, 0.5, 0.75))
scaled = [(pl.col(name) - middle[name][0]) / (high[name][0] - low[name][0]) for name in middle.columns]
for name, rows in subsets.items():
    rows.with_columns(scaled).write_ipc(f"{output}/{name}.arrow")
