"""Times keep their local clock through joins, history and serving."""

import numpy as np
import pandas as pd
import pytest

import batchloom
from tests.support import run

ZONE = "America/New_York"
HOURS = pd.date_range("2024-03-09 20:00", periods=12, freq="3h", tz=ZONE)  # across a change of the clocks
BY_HOUR = {"encode": "calendar", "parts": "hour"}


def saved(path, **columns):
    frame = pd.DataFrame(columns)
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    return path


def stored_and_served(folder, **tables):
    """The store's features, after checking that serving gives the same."""
    published = run(folder, **tables)
    transform = batchloom.open(published.result.store).transform
    np.testing.assert_array_equal(transform(tables["source"]["path"]), published.x())
    return published.x()


def hours_of(waves):
    return (np.round(np.arctan2(*waves.T) * 12 / np.pi) % 24).tolist()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("source_is_zoned", [True, False])
def test_a_time_with_an_offset_is_joined_to_the_same_local_time(tmp_path, suffix, source_is_zoned):
    local = HOURS.tz_localize(None)
    source = {"path": saved(tmp_path / f"a.{suffix}", at=HOURS if source_is_zoned else local), "time": "at"}
    weather = saved(tmp_path / f"weather.{suffix}", at=local if source_is_zoned else HOURS, wind=range(12))
    source |= {} if source_is_zoned else {"timezone": ZONE}
    x = stored_and_served(tmp_path, source=source, preprocess=[{"join": weather, "on": "at"}])
    assert x[:, 0].tolist() == list(range(12))
    if suffix == "csv":  # whose times pandas leaves as text
        fresher = batchloom.load_transform(tmp_path / "out.zarr", tables={weather.name: pd.read_csv(weather)})
        assert fresher(source["path"]).tolist() == x.tolist()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("key", ["opened", "open*"])
def test_a_joined_time_has_the_calendar_parts_of_its_own_offsets(tmp_path, suffix, key):
    source = {"path": saved(tmp_path / "a.csv", shop=range(12)), "ignore": "shop"}
    join = {"join": saved(tmp_path / f"shops.{suffix}", shop=range(12), opened=HOURS), "on": "shop"}
    x = stored_and_served(tmp_path, source=source, preprocess=[join], columns={key: BY_HOUR})
    assert hours_of(x) == HOURS.hour.tolist()


def test_a_time_from_history_has_local_calendar_parts(tmp_path):
    source = {"path": saved(tmp_path / "a.csv", t=HOURS), "time": "t"}
    history = [{"current": True, "aggregate": {"newest": "max(t)"}}]
    x = stored_and_served(tmp_path, source=source, history=history, columns={"newest": BY_HOUR})
    assert hours_of(x) == HOURS.hour.tolist()


@pytest.mark.parametrize("has_offsets", [True, False])
def test_history_sees_the_steps_of_resample_in_local_time(tmp_path, has_offsets):
    days = pd.date_range("2024-03-25", periods=14, tz="Europe/Berlin")
    path = saved(tmp_path / "a.csv", t=days if has_offsets else days.tz_localize(None), y=range(14))
    source = {"path": path, "time": "t", "target": "y"} | ({} if has_offsets else {"timezone": "Europe/Berlin"})
    history = [{"aggregate": {"mondays": "count(*) filter (where isodow(t) = 1)"}, "derive": {"hour": "hour(t)"}}]
    x = stored_and_served(tmp_path, source=source, resample={"every": "1d"}, history=history)
    assert x.tolist() == [[mondays, 0] for mondays in [0] + [1] * 7 + [2] * 6]


def test_under_resample_history_is_served_another_column_of_times_in_its_zone(tmp_path):
    source = {"path": saved(tmp_path / "a.csv", t=HOURS, sent=HOURS + pd.Timedelta("1h")), "time": "t"}
    history = [{"current": True, "aggregate": {"hour": "last(hour(sent))"}}]
    x = stored_and_served(tmp_path, source=source, resample={"every": "3h"}, history=history, columns={"sent": BY_HOUR})
    assert x[:, 2].tolist() == hours_of(x[:, :2]) == (HOURS + pd.Timedelta("1h")).hour.tolist()


@pytest.mark.parametrize(
    ("time_format", "times"), [("unix", [1_712_000_000, 1_715_000_000]), ("%Y-%d-%m", ["2024-01-04", "2024-06-05"])]
)
def test_the_calendar_parts_of_the_time_are_served_by_its_format(tmp_path, time_format, times):
    source = {"path": saved(tmp_path / "a.csv", t=times), "time": "t", "time_format": time_format}
    x = stored_and_served(tmp_path, source=source, columns={"t": {"encode": "calendar"}})
    transform = batchloom.open(tmp_path / "out.zarr").transform
    assert transform.one({"t": times[1]})["x"].tolist() == x[1].tolist()
    if time_format == "unix":
        assert transform.one({"t": "2024-05-06T12:53:20Z"})["x"].tolist() == x[1].tolist()
