"""Shuffle, standardize and write four shards with Polars, as uncompressed Arrow files, its fastest format."""

import sys

import polars as pl

source, output = sys.argv[1:]
features = pl.exclude("label")
frame = (
    pl.scan_parquet(f"{source}/*.parquet").with_columns((features - features.mean()) / features.std(ddof=0)).collect()
)
frame = frame.sample(fraction=1, shuffle=True, seed=0)
for shard, rows in enumerate(frame.iter_slices(-(-len(frame) // 4))):
    rows.write_ipc(f"{output}/{shard}.arrow")
