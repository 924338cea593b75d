"""The Fraud Detection Handbook's 12 features of history with DuckDB, into uncompressed Arrow."""

import sys

import duckdb
import pyarrow.feather

SINCE = "order by paid_at range between interval {} day - interval 1 microsecond preceding"
OWN = "partition by customer {own} and current row"
LATE = "partition by terminal {late} and interval 7 day preceding"
AGGREGATES = (("count(*)", OWN), ("avg(amount)", OWN), ("count(*)", LATE), ("avg(fraud)", LATE))

features = [
    f"coalesce({aggregate} over ({frame.format(own=SINCE.format(days), late=SINCE.format(days + 7))}), 0)::float"
    for aggregate, frame in AGGREGATES
    for days in (1, 7, 30)
]
named = ", ".join(f"{each} as x{at}" for at, each in enumerate(["amount::float", *features]))
source, output = sys.argv[1:]
table = duckdb.read_parquet(f"{source}/*.parquet").project(f"{named}, fraud as label").to_arrow_table()
pyarrow.feather.write_feather(table, f"{output}/train.arrow", "uncompressed")
