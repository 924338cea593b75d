"""Hold out, scale the logarithms, code by falling train count and shuffle with Polars, into uncompressed Arrow."""

import sys

import numpy as np
import polars as pl
import polars.selectors as cs

source, output = sys.argv[1:]
frame = pl.read_parquet(f"{source}/*.parquet")
order = np.random.default_rng(0).permutation(len(frame)).astype(np.uint32)
train, test = np.split(order, [len(order) * 9 // 10])
is_train = np.ones(len(frame), bool)
is_train[test] = False
rows = frame.with_columns(train=is_train).lazy()

logarithms = cs.starts_with("count").log1p()
fitted = logarithms.filter("train")
parts = [rows.select(((logarithms - fitted.mean()) / fitted.std(ddof=0)).cast(pl.Float32), "label")]
for name in cs.expand_selector(frame, cs.starts_with("text")):
    counts = rows.filter("train").group_by(name).len().drop_nulls()
    codes = counts.sort("len", name, descending=[True, False]).select(name).with_row_index("code", offset=2)
    coded = rows.select(name).join(codes, on=name, how="left", maintain_order="left")
    unknown = pl.col(name).is_not_null().cast(pl.Int32)
    parts.append(coded.select(pl.col("code").cast(pl.Int32).fill_null(unknown).alias(name)))
# The rows are shuffled once they are numbers, which is far cheaper than moving their text.
frame = pl.concat(pl.collect_all(parts), how="horizontal").rechunk()
frame[train].write_ipc(f"{output}/train.arrow")
frame[test].write_ipc(f"{output}/test.arrow")
