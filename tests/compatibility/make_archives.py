"""Make the archives of the present store format: `python -m tests.compatibility.make_archives`.

Each holds what a user of that release has: raw data, a pipeline file, its store, a saved transform and a checkpoint.
It also holds the batches that the release gave, and under `[[history]]` a saved state of `live`.
Later releases must read them as they are, so an archive that exists is never made again.
"""

import csv
import json
import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

import batchloom
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.storage.versions import FORMAT
from batchloom.tasks.context import Sizes
from batchloom.tasks.engine.runner import Runner, run_untracked

SEVERAL_CHUNKS = Sizes(chunk_bytes=400)
PAST = 40  # the rows that the saved state of `live` has seen

COLUMNS = """seed = 7
[source]
path = "data.csv"
label = "outcome"
classes = ["ok", "fraud"]
id = "id"
weight = "balanced"
[[preprocess]]
join = "shops.csv"
on = "shop"
[[preprocess]]
derive = { ratio = "amount / usual" }
[columns]
user = { encode = "codes", min_count = 2 }
shop = { encode = "hash", buckets = 11 }
trade = { encode = "one-hot" }
tags = { encode = "multi-hot", separator = "|" }
paid_at = { encode = "calendar" }
amount = { clip = [0, 50], apply = "log1p", scale = "robust" }
age = { on_missing = "median", flag_missing = true, scale = "quantile" }
[holdout]
test = 0.2
[normalize]
[fit]
"""

FORECAST = """seed = 7
[source]
path = "data.csv"
time = "date"
series = ["store", "item"]
target = "sold"
future = ["price", "event"]
static = ["area", "aisle"]
[columns]
event = { encode = "codes" }
aisle = { encode = "codes" }
[resample]
every = "1d"
fill = { price = "forward", event = "none" }
[window]
length = 4
target_length = 2
min_length = 2
missing_targets = "mask"
[holdout]
test = "4d"
[normalize]
per = "series"
target = true
"""

FOLDS = """seed = 7
[source]
path = "data.csv"
label = "outcome"
features = ["amount"]
[holdout]
test = 0.1
folds = 3
[partition]
workers = 2
scheme = "dirichlet"
min_size = 4
[normalize]
"""


HISTORY = """seed = 7
[source]
path = "data.csv"
id = "id"
time = "paid_at"
timezone = "Europe/Berlin"
label = "outcome"
label_delay = "2d"
ignore = ["user", "tags"]
on_missing = "mean"
[[preprocess]]
join = "limits.csv"
on = "shop"
as_of = "valid_from"
within = "12d"
[[history]]
by = "shop"
over = ["2d", "5d"]
current = true
aggregate = { spent = "sum(amount)", users = "count(distinct user)" }
derive = { share = "amount / spent_5d" }
[[history]]
by = "shop"
aggregate = { frauds = "count(*) filter (where outcome = 'fraud')" }
[[history]]
by = "shop"
over = { rows = 3 }
aggregate = { spread = "stddev(amount)", before = "last(amount)" }
[columns]
shop = { encode = "codes" }
age = { type = "text", encode = "codes" }
limit = { type = "number" }
[holdout]
test = "4d"
[normalize]
"""

EVENTS = """seed = 7
[source]
path = "data.csv"
time = "paid_at"
series = "shop"
label = "user"
features = ["user", "amount"]
[columns]
user = { encode = "codes" }
[window]
events = true
length = 4
min_length = 1
[holdout]
test = { rows = 2 }
"""

WIDE = """seed = 7
[source]
path = "data.csv"
unpivot = { columns = "d_*", name = "d", value = "sold" }
time = "date"
series = "item"
target = "sold"
features = ["sold", "holiday"]
future = ["holiday"]
[[preprocess]]
join = "calendar.csv"
on = "d"
[resample]
every = "1b"
fill = { sold = 0 }
[window]
length = 4
target_length = 2
[holdout]
test = "5d"
"""


def payments():
    yield "id,paid_at,user,shop,tags,amount,age,outcome"
    for row in range(60):
        tags, age = "|".join("abc"[: row % 4]), "" if row % 7 == 3 else 20 + row * 11 % 43
        paid_at, outcome = f"2024-03-{1 + row // 3:02} {row * 5 % 24:02}:30", "fraud" if row % 4 == 3 else "ok"
        yield f"{2**40 + row},{paid_at},u{row * row % 31},s{row % 3},{tags},{row * 13 % 67 / 1.25},{age},{outcome}"


def shops():
    yield from ("shop,trade,usual", "s0,food,10", "s1,fuel,40", "s2,food,25")


def limits():
    yield from ("shop,valid_from,limit", "s0,2024-02-28,10", "s0,2024-03-09,30", "s1,2024-03-04,50", "s2,2024-03-01,20")


def wide_sales():
    yield ",".join(["item", *(f"d_{day}" for day in range(20))])
    for item in (1, 2):
        yield ",".join([f"i{item}", *(str(day * item % 7) for day in range(20))])


def calendar():
    """Business days from Monday, 4 March, which go on for a week after the sales."""
    yield "d,date,holiday"
    for day in range(25):
        yield f"d_{day},{np.busday_offset('2024-03-04', day)},{int(day % 7 == 0)}"


def sales():
    """With holes, and two days ahead that have no sales."""
    yield "date,store,item,price,event,area,aisle,sold"
    for number, (store, item) in enumerate([("north", 1), ("north", 2), ("south", 1)]):
        for day in (day for day in range(number, 22) if day % 7 != 3 or day > 18):
            sold, event = "" if day > 19 else (day * 5 % 9) * 10**number, "fair" if day % 5 == 0 else "none"
            area = len(store) + ord(store[0])
            yield f"2024-03-{1 + day:02},{store},{item},{2 + day % 3},{event},{area},a{item},{sold}"


def everything(data):
    """Every field of every subset and fold, by a path."""
    found = {}
    for number, fold in enumerate([data, *map(data.fold, range(data.folds))]):
        for subset in ("train", "test", *["validation"] * bool(number)):
            (batch,) = fold.loader(subset, batch_size=1000, shuffle=False, ids=bool(data.series))
            found |= {f"{number}.{subset}.{name}": values for name, values in batch.items()}
    return found | {f"latest.{name}": values for name, values in (data.latest() if data.series else {}).items()}


def raw_rows(folder):
    with open(folder / "data.csv", newline="") as file:
        return list(csv.DictReader(file))


def write_project(folder, pipeline, files):
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    (folder / "store.toml").write_text(pipeline)
    result = run_untracked(Runner(load_pipeline(folder / "store.toml"), sizes=SEVERAL_CHUNKS))
    if pipeline == COLUMNS:  # a tag, and a hold beside a newer version
        batchloom.tag(result.store, "prod")
        batchloom.run(folder / "store.toml", settings={"seed": 8}, tracked=False)
        batchloom.rollback(result.store)
    shutil.rmtree(folder / ".batchloom")

    data = batchloom.open(result.store)
    np.savez(folder / "given.npz", **everything(data))
    data.transform.save(folder / "transform.json")
    if pipeline == HISTORY:
        data.transform.live(raw_rows(folder)[:PAST]).save(folder / "live.json")
    loader = data.loader("train", batch_size=4, epoch=3)
    batches = iter(loader)
    seen = [batch["row"].tolist() for batch in islice(batches, 2)]
    checkpoint = {"state": loader.state_dict(), "seen": seen, "to_come": [batch["row"].tolist() for batch in batches]}
    (folder / "checkpoint.json").write_text(json.dumps(checkpoint))


def main():
    kept = Path(__file__).parent / f"format{FORMAT}"
    if kept.exists():
        sys.exit(f"{kept} exists, and stands for the stores that users have. A new format gets a folder of its own.")
    for name, *project in (
        ("columns", COLUMNS, {"data.csv": payments(), "shops.csv": shops()}),
        ("forecast", FORECAST, {"data.csv": sales()}),
        ("folds", FOLDS, {"data.csv": payments()}),
        ("history", HISTORY, {"data.csv": payments(), "limits.csv": limits()}),
        ("events", EVENTS, {"data.csv": payments()}),
        ("wide", WIDE, {"data.csv": wide_sales(), "calendar.csv": calendar()}),
    ):
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a store records the paths of its sources
            write_project(Path(folder), *project)
            shutil.make_archive(str(kept / name), "gztar", folder, owner="root", group="root")


if __name__ == "__main__":
    main()
