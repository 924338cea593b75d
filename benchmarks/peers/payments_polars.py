"""Join, derive, filter, hold out 20 days, code, scale and shuffle with Polars, into uncompressed Arrow."""

import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

source, output = sys.argv[1:]
merchants = pl.scan_csv(Path(source).parent / "merchants.csv")
frame = (
    pl.scan_csv(f"{source}/*.csv", schema_overrides={"at": pl.Datetime("ms")})
    .filter(~pl.col("is_test"))
    .join(merchants, on="merchant", how="left")
    .with_columns(ratio=pl.col("amount") / pl.col("ticket"), amount=pl.col("amount").log1p())
    .with_columns(train=pl.col("at") <= pl.col("at").max() - timedelta(days=20))
    .collect()
)
rows = frame.lazy()


def scaled(name: str) -> pl.Expr:
    fitted = pl.col(name).filter("train")
    return (pl.col(name) - fitted.mean()) / fitted.std(ddof=0)


channels = [pl.col("channel") == name for name in sorted(frame["channel"].unique())]
features = [*channels, *map(scaled, ["amount", "age", "ticket", "ratio"])]
x = [each.cast(pl.Float32).alias(f"x{at}") for at, each in enumerate(features)]
parts = [rows.select(*x, "id", label=pl.col("fraud").cast(pl.Int32))]
for at, name in enumerate(["user", "merchant"]):
    counts = rows.filter("train").group_by(name).len()
    codes = counts.sort("len", name, descending=[True, False]).select(name).with_row_index("code", offset=2)
    coded = rows.select(name).join(codes, on=name, how="left", maintain_order="left")
    parts.append(coded.select(pl.col("code").cast(pl.Int32).fill_null(1).alias(f"codes{at}")))
made = pl.concat(pl.collect_all(parts), how="horizontal").rechunk()
made[np.random.default_rng(0).permutation(frame["train"].arg_true().to_numpy())].write_ipc(f"{output}/train.arrow")
made.filter(~frame["train"]).write_ipc(f"{output}/test.arrow")
