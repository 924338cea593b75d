"""Shuffle, standardize and write four shards with Polars, as uncompressed Arrow files, its fastest format."""

import sys

import numpy as np
import polars as pl

source, output = sys.argv[1:]
features = pl.exclude("label")
frame = pl.read_parquet(f"{source}/*.parquet").with_columns((features - features.mean()) / features.std(ddof=0))
# A gather from one chunk is three times as fast as `sample(shuffle=True)` on the frame as it was read.
frame = frame.rechunk()
order = np.random.default_rng(0).permutation(len(frame)).astype(np.uint32)
for shard, rows in enumerate(np.array_split(order, 4)):
    frame[rows].write_ipc(f"{output}/{shard}.arrow")
