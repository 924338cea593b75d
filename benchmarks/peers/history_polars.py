"""The Fraud Detection Handbook's 12 features of history with Polars, into uncompressed Arrow."""

import sys

import polars as pl

DAYS = (1, 7, 30)

source, output = sys.argv[1:]
payments = pl.read_parquet(f"{source}/*.parquet").with_columns(one=pl.lit(1))


def trailing(column: str, days: int, key: str) -> pl.Expr:
    return pl.col(column).rolling_sum_by("paid_at", f"{days}d").over(key)


# A window that ends 7 days ago is the difference of two that end now.
late = {
    (name, days): trailing(name, days + 7, "terminal") - pl.col(name + "7")
    for name in ("one", "fraud")
    for days in DAYS
}
features = (
    payments.with_columns(
        **{f"{name}7": trailing(name, 7, "terminal") for name in ("one", "fraud")},
        **{f"payments{days}": trailing("one", days, "customer") for days in DAYS},
    )
    .with_columns(**{f"uses{days}": late["one", days] for days in DAYS})
    .select(
        "amount",
        *(f"payments{days}" for days in DAYS),
        *((trailing("amount", days, "customer") / pl.col(f"payments{days}")).alias(f"spent{days}") for days in DAYS),
        *(f"uses{days}" for days in DAYS),
        *((late["fraud", days] / pl.col(f"uses{days}")).fill_nan(0).alias(f"risk{days}") for days in DAYS),
    )
)
features.columns = [f"x{at}" for at in range(features.width)]
features.cast(pl.Float32).with_columns(label=payments["fraud"]).write_ipc(f"{output}/train.arrow")
