"""Put each item on a daily grid, fill it, scale it by itself and list its windows with Polars."""

import sys

import numpy as np
import polars as pl

LENGTH, TARGETS = 56, 14

source, output = sys.argv[1:]
rows = pl.scan_parquet(f"{source}/*.parquet").with_columns(pl.col("item").cast(pl.Categorical)).collect().lazy()
days = rows.group_by("item", "day").agg(pl.col("units").sum(), pl.col("price").mean())
spans = rows.group_by("item", maintain_order=True).agg(first=pl.col("day").min(), last=pl.col("day").max())
grid = spans.select("item", day=pl.date_ranges("first", "last")).explode("day")
units, price = pl.col("units"), pl.col("price")
# A price has few levels, so a tenth of its mean is its least scale.
scales = units.std(ddof=0), pl.max_horizontal(price.std(ddof=0), price.mean() / 10)
frame = (
    grid.join(days, on=["item", "day"], how="left", maintain_order="left")
    # A series starts with a row, so no price is carried into the next one.
    .with_columns(pl.col("units").fill_null(0), pl.col("price").forward_fill())
    .select(
        *(
            ((own - own.mean()) / scale).over("item").cast(pl.Float32)
            for own, scale in zip((units, price), scales, strict=True)
        ),
        target=pl.col("units").cast(pl.Float32),
        starts=pl.col("item") == pl.col("item").shift(1 - LENGTH - TARGETS),
    )
    .collect()
)
frame.select(x0="units", x1="price").write_ipc(f"{output}/train.arrow")
np.save(f"{output}/target.npy", frame["target"].to_numpy())
np.save(f"{output}/train-start.npy", frame["starts"].arg_true().to_numpy())
