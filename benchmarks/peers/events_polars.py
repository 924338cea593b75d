"""Read five keys of JSON Lines, scale two and code two with Polars, into uncompressed Arrow."""

import sys

import polars as pl

source, output = sys.argv[1:]
schema = {"seconds": pl.Float64, "depth": pl.Int64, "user": pl.String, "page": pl.String, "bought": pl.Int32}
rows = pl.scan_ndjson(f"{source}/*.jsonl", schema=schema).collect().lazy()
x, depth = (((pl.col(name) - pl.mean(name)) / pl.std(name, ddof=0)).cast(pl.Float32) for name in ("seconds", "depth"))
parts = [rows.select(x0=x, x1=depth, label="bought")]
for at, name in enumerate(["user", "page"]):
    counts = rows.group_by(name).len()
    codes = counts.sort("len", name, descending=[True, False]).select(name).with_row_index("code", offset=2)
    coded = rows.select(name).join(codes, on=name, how="left", maintain_order="left")
    parts.append(coded.select(pl.col("code").cast(pl.Int32).alias(f"codes{at}")))
pl.concat(pl.collect_all(parts), how="horizontal").write_ipc(f"{output}/train.arrow")
