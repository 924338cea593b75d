"""The public files that have dates, replayed a day at a time: the default bounds of `[check]` stop no night."""

import pandas as pd
import pytest

from tests.support import run

# How each is read, its time, its label, and the days on which it comes nearest to a bound.
FILES = {
    "mpi_roof.csv": ({"encoding": "latin1", "na_values": -9999}, "Date Time", None, [*range(1, 13)]),
    "jena_climate.csv": ({}, "Date Time", None, [1, 2, 26]),
    "ETTh1.csv": ({}, "date", None, [1, 158, 159]),
    "datatraining.txt": ({}, "date", "Occupancy", [*range(1, 7)]),
    "pollution.csv": (
        {},
        ["year", "month", "day", "hour"],
        "cbwd",
        [*range(1, 6), 23, 24, 25, 82, 87, 88, 364, 663, 1001],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_no_healthy_night_is_stopped(tmp_path, shared_data, name):
    reading, time, label, hardest = FILES[name]
    frame = pd.read_csv(shared_data / name, **reading)
    frame["at"] = pd.to_datetime(frame[time], dayfirst=time == "Date Time")
    frame, days = frame.drop(columns=time), (frame["at"] - frame["at"].min().normalize()).dt.days
    source = {"path": tmp_path / "all.parquet", "time": "at", "label": label}
    for day in sorted({day - before for day in hardest for before in (0, 1)}):
        frame[days <= day].to_parquet(source["path"], index=False)
        run(tmp_path, source=source, holdout={"test": 0.2}, check={})
