"""Make the archives of the present store format: `python tests/compatibility/make_archives.py`.

Each holds what a user of that release has: raw data, a pipeline file, its store, a saved transform and a checkpoint.
Later releases must read them as they are, so an archive that exists is never made again.
"""

import json
import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path

import batchloom
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.storage.versions import FORMAT
from batchloom.tasks.context import Sizes
from batchloom.tasks.runner import Runner, run_untracked

SEVERAL_CHUNKS = Sizes(chunk_bytes=400)

DENSE = """seed = 7
[source]
path = "data.csv"
label = "sky"
categorical = ["wind"]
missing = [-9999]
on_missing = "mean"
[holdout]
validation = 0.2
test = 0.2
[split_by_label]
[partition]
workers = 2
[balance]
batch_size = 4
[normalize]
[output]
codec = "zstd"
"""

SPARSE = """seed = 7
[source]
path = "data.libsvm"
[shuffle]
[normalize]
method = "maxabs"
[compress]
threshold = 0.2
"""

WINDOWED = """seed = 7
[source]
path = "data.csv"
time = "when"
series = "station"
target = "heat"
on_missing = "forward"
[window]
length = 3
step = 2
horizon = 2
target_length = 2
calendar = true
[holdout]
test = 0.25
by = "time"
[normalize]
target = true
[output]
dtype = "float64"
"""


def dense_lines():
    yield "rain,wind,heat,sky"
    for row in range(40):
        rain = -9999 if row % 9 == 4 else row * 7 % 11 / 4
        yield f"{rain},{'NSW'[row % 3]},{row * row % 23 - 5},{'storm' if row % 4 == 3 else 'calm'}"


def sparse_lines():
    for row in range(40):
        entries = (f"{column + 1}:{(row + column) % 9 - 4.5}" for column in (0, 2, 3, 7, 8) if row % (column + 2))
        yield " ".join(["+1" if row % 3 else "-1", *entries])


def windowed_lines():
    """Two stations by turns, each without the hours 12 to 14."""
    yield "when,station,rain,heat"
    hours = [hour for hour in range(32) if not 12 <= hour < 15]
    for row, (hour, station) in enumerate((hour, station) for hour in hours for station in ("north", "south")):
        rain = "" if row % 13 < 3 else row * 5 % 7
        yield f"2024-03-{11 + hour // 24} {hour % 24:02}:00,{station},{rain},{row * 3 % 17 / 2}"


def write_project(folder, pipeline, data_name, lines):
    (folder / data_name).write_text("\n".join(lines) + "\n")
    (folder / "store.toml").write_text(pipeline)
    result = run_untracked(Runner(load_pipeline(folder / "store.toml"), sizes=SEVERAL_CHUNKS))
    shutil.rmtree(folder / ".batchloom")

    data = batchloom.open(result.store)
    data.transform.save(folder / "transform.json")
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
        ("dense", DENSE, "data.csv", dense_lines()),
        ("sparse", SPARSE, "data.libsvm", sparse_lines()),
        ("windowed", WINDOWED, "data.csv", windowed_lines()),
    ):
        with tempfile.TemporaryDirectory() as folder:
            write_project(Path(folder), *project)
            shutil.make_archive(str(kept / name), "gztar", folder, owner="root", group="root")


if __name__ == "__main__":
    main()
