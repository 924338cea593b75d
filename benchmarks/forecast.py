"""Forecasting at the sizes of known data sets, on generated rows of their shapes: `python -m benchmarks.forecast`.

The loader is compared with pytorch-forecasting where that can be imported.
"""

import argparse
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import batchloom
from batchloom.core.wording import byte_size
from benchmarks.loader import compare, timed
from benchmarks.measure import measure

M5_SERIES, M5_DAYS, STORES = 30_490, 1_941, 10
METERS, HOURS = 321, 26_304
PEER_SERIES, PEER_DAYS = 100, 400
LENGTH, STEPS, BATCH = 56, 28, 256

RETAIL = f"""
[source]
path = "sales"
time = "date"
series = ["store", "item"]
target = "sales"
future = ["price", "event"]
static = ["area", "category"]
[columns]
event = {{ encode = "codes" }}
category = {{ encode = "codes" }}
[resample]
every = "1d"
fill = {{ sales = 0, price = "forward", event = "none" }}
[window]
length = {LENGTH}
target_length = {STEPS}
min_length = 7
[holdout]
test = "28d"
[normalize]
per = "series"
target = true
[run]
memory = "2GB"
"""

ELECTRICITY = """
source = { path = "meters.parquet", time = "date", target = "*" }
window = { length = 336, target_length = 720, targets = "timeline" }
holdout = { validation = 0.1, test = 0.2 }
normalize = { target = true }
"""


def write_sales(folder: Path, series: int, days: int, holes: float) -> Path:
    """One file a store."""
    (folder / "sales").mkdir(parents=True)
    random = np.random.default_rng(0)
    item, day = np.divmod(np.arange(series // STORES * days), days)
    for store in range(STORES):
        level = random.lognormal(0.5, 1, series // STORES)
        table = pa.table(
            {
                "date": np.datetime64("2011-01-29") + day.astype("m8[D]"),
                "store": np.full(len(day), store),
                "item": item,
                "sales": random.poisson(level[item]).astype(np.float32),
                "price": (level[item] + random.random(len(day))).astype(np.float32),
                "event": pa.array(["none"] * 28 + ["sport", "fair"]).take(day % 30),
                "area": np.full(len(day), 100.0 + store, np.float32),
                "category": pa.array(["food", "hobby", "house"]).take(item % 3),
            }
        )
        pq.write_table(table.filter(random.random(len(day)) >= holes), folder / "sales" / f"{store}.parquet")
    (folder / "sales.toml").write_text(RETAIL)
    return folder / "sales.toml"


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def m5(folder: Path, scale: float) -> None:
    pipeline = write_sales(folder, series := max(STORES, int(M5_SERIES * scale)), M5_DAYS, holes=0.03)
    run = measure([sys.executable, "-m", "batchloom", "run", pipeline, "--untracked"])
    print(f"M5's shape, {series:,} series of {M5_DAYS:,} days, with memory = 2GB: {run.seconds:.0f} s", end="")
    print(f" and a peak of {byte_size(run.peak_bytes)}\n{run.output}")


def electricity(folder: Path) -> None:
    folder.mkdir()
    values = np.random.default_rng(0).lognormal(5, 1, (METERS, HOURS)).astype(np.float32)
    dates = np.datetime64("2012-01-01T00:00:00") + np.arange(HOURS).astype("m8[h]")
    table = pa.table({"date": dates} | {f"meter_{number}": own for number, own in enumerate(values)})
    pq.write_table(table, folder / "meters.parquet", use_dictionary=False)
    (folder / "meters.toml").write_text(ELECTRICITY)
    store = size_of(Path(batchloom.run(folder / "meters.toml", tracked=False).store))
    source = (folder / "meters.parquet").stat().st_size
    print(f"Electricity's shape: a store of {byte_size(store)}, {store / source:.2f} times its source")


def loaders(folder: Path, rounds: int) -> None:
    """One shuffled epoch of the same windows as tensors, in this process. Setting either up is not counted."""
    from pytorch_forecasting import GroupNormalizer, TimeSeriesDataSet

    from batchloom.torch import dataloader

    pipeline = write_sales(folder, PEER_SERIES, PEER_DAYS, holes=0)
    store = batchloom.run(pipeline, settings={"holdout": None, "window.min_length": LENGTH}, tracked=False).store
    ours = dataloader(store, batch_size=BATCH, ids=True)

    frame = pq.read_table(folder / "sales").to_pandas(date_as_object=False)
    theirs = TimeSeriesDataSet(
        frame.assign(day=(frame.date - frame.date.min()).dt.days),
        time_idx="day",
        target="sales",
        group_ids=["store", "item"],
        max_encoder_length=LENGTH,
        max_prediction_length=STEPS,
        static_reals=["area"],
        static_categoricals=["category"],
        time_varying_known_reals=["price"],
        time_varying_known_categoricals=["event"],
        time_varying_unknown_reals=["sales"],
        target_normalizer=GroupNormalizer(groups=["store", "item"]),
    )
    if (count := sum(len(batch["x"]) for batch in ours)) != len(theirs):
        sys.exit(f"batchloom has {count:,} windows, and pytorch-forecasting {len(theirs):,}.")
    contenders = {
        "batchloom": timed(lambda: ours),
        "TimeSeriesDataSet": timed(lambda: theirs.to_dataloader(batch_size=BATCH, drop_last=False)),
    }
    compare(f"Batches of {BATCH} from {count:,} windows with every field", count, contenders, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a share of M5's series")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", type=Path, help="where the temporary files go")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.work) as work:
        m5(Path(work, "m5"), options.scale)
        electricity(Path(work, "electricity"))
        if find_spec("pytorch_forecasting"):
            loaders(Path(work, "loaders"), options.rounds)
        else:
            print("The loader is not compared: pytorch-forecasting is not installed.")


if __name__ == "__main__":
    main()
