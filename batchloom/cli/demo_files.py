"""The demo's generated data, and its pipelines."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from batchloom.core.errors import InputError

_MARK = "# Written by `batchloom demo`. Change it as you like: the demo will not overwrite it.\n"

_PAYMENTS = """
seed = 7

[source]
path = "data/payments-*.csv"
label = "outcome"
ignore = ["id"]
categorical = ["channel"]       # one-hot encoded

[holdout]                       # each class gets its share
validation = 0.1
test = 0.1

[split_by_label]

[shuffle]

[partition]
workers = 4

[balance]                       # a third of every batch is fraud
batch_size = 96

[normalize]                     # fitted on the train rows alone

[schedule]                      # for `batchloom serve`
cron = "0 2 * * *"
"""

_WEATHER = """
[source]
path = "data/weather.csv"
time = "time"
series = "station"
target = "temperature"

[window]                        # from two days, predict six hours ahead
length = 48
horizon = 6
calendar = true

[holdout]                       # the last part of each station's record
validation = 0.15
test = 0.15
by = "time"

[shuffle]

[normalize]
target = true
"""

_REVIEWS = """
[source]
path = "data/reviews.libsvm"

[holdout]
test = 0.2

[partition]
workers = 2

[normalize]
method = "maxabs"

[compress]                      # stored as CSR, without the faintest words
threshold = 0.05
"""


def _payments(random: np.random.Generator) -> Iterator[tuple[str, str]]:
    rows = 10_000
    for month in range(3):
        kind = random.choice(3, rows, p=[0.90, 0.07, 0.03])
        columns = (
            np.arange(month * rows, (month + 1) * rows),
            random.lognormal(3.2 + 0.6 * kind, 0.9).round(2),
            random.normal(14 - 4 * (kind == 2), 4).round().astype(int) % 24,
            random.exponential(12 * 3.0**kind).round(1),
            random.poisson(900 / (1 + 2 * kind)),
            np.array(["shop", "app", "web"])[np.minimum(2, random.integers(0, 3, rows) + (kind == 2))],
            np.array(["paid", "refunded", "fraud"])[kind],
        )
        yield f"payments-{month + 1}.csv", _csv("id,amount,hour,distance_km,account_days,channel,outcome", columns)


def _weather(random: np.random.Generator) -> Iterator[tuple[str, str]]:
    stations = {"coast": 11.0, "valley": 9.0, "ridge": 3.0}
    hour = np.tile(np.arange(365 * 24), len(stations))
    front = np.convolve(random.normal(size=len(hour)), np.hanning(96), "same") / 6
    warmth = -9 * np.cos(2 * np.pi * hour / 8766) - 4 * np.cos(2 * np.pi * (hour - 3) / 24) + 2.5 * front
    columns = (
        np.repeat(list(stations), 365 * 24),
        (np.datetime64("2025-01-01T00:00") + hour.astype("timedelta64[h]")).astype(str),
        (np.repeat(list(stations.values()), 365 * 24) + warmth + random.normal(0, 0.4, len(hour))).round(1),
        (1013 + 8 * front).round(1),
        np.clip(72 - 1.5 * warmth + random.normal(0, 5, len(hour)), 10, 100).round(),
    )
    yield "weather.csv", _csv("station,time,temperature,pressure,humidity", columns)


def _reviews(random: np.random.Generator) -> Iterator[tuple[str, str]]:
    lines = []
    for liked in random.random(5000) < 0.7:
        words, counts = np.unique((random.zipf(1.3, 60) + 40 * liked) % 20_000 + 1, return_counts=True)
        entries = (f"{word}:{count}" for word, count in zip(words.tolist(), counts.tolist(), strict=True))
        lines.append(f"{1 if liked else -1} {' '.join(entries)}\n")
    yield "reviews.libsvm", "".join(lines)


def _csv(header: str, columns: tuple[np.ndarray, ...]) -> str:
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return "".join([f"{header}\n", *(",".join(map(str, row)) + "\n" for row in rows)])


@dataclass(frozen=True)
class Demo:
    about: str
    pipeline: str
    files: Callable[[np.random.Generator], Iterator[tuple[str, str]]]


DEMOS = {
    "payments": Demo("a table with rare classes, as balanced batches for 4 workers", _PAYMENTS, _payments),
    "weather": Demo("hourly readings of three stations, as windows held out by time", _WEATHER, _weather),
    "reviews": Demo("counts of 20,000 words, scaled and kept sparse", _REVIEWS, _reviews),
}


def write_demo(folder: str) -> None:
    """Only what is absent is written, and only into a folder that is new, empty or the demo's own."""
    root = Path(folder)
    if root.exists() and not (root.is_dir() and (_is_ours(root) or not any(root.iterdir()))):
        raise InputError(f"{folder} holds something other than the demo, and is left as it is.\nGive a new folder.")
    (root / "data").mkdir(parents=True, exist_ok=True)
    for name, demo in DEMOS.items():
        _write_if_absent(root / f"{name}.toml", _MARK + demo.pipeline)
        for file, content in demo.files(np.random.default_rng(0)):
            _write_if_absent(root / "data" / file, content)


def _is_ours(root: Path) -> bool:
    pipelines = (root / f"{name}.toml" for name in DEMOS)
    return any(path.is_file() and path.read_bytes().startswith(_MARK.encode()) for path in pipelines)


def _write_if_absent(path: Path, content: str) -> None:
    if not path.exists():
        path.write_text(content, encoding="utf-8")
