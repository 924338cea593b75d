"""Columns that follow from the time and the series: in added steps, and in the horizon."""

import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom.reading.verify import verify
from batchloom.reading.version import Version
from tests.support import run
from tests.support.shops import assert_same, whole

DAYS = pd.date_range("2024-12-16", periods=21)
CHRISTMAS, NEW_YEAR, PAST = 9, 16, 14
RESAMPLE = {"every": "1d", "aggregate": {"sold": "sum"}, "fill": {"*": 0}}


def made(folder, spelling="%Y-%m-%d", gone=None, **tables):
    """Nothing is sold at Christmas. The tables go on for a week, but for the item that is `gone`."""
    dates, day = DAYS.strftime(spelling), np.arange(len(DAYS))
    is_holiday = np.isin(day, (2, CHRISTMAS, NEW_YEAR))
    calendar = {"date": dates, "holiday": is_holiday * 1, "feast": np.where(is_holiday, "yes", "no"), "week": day // 7}
    pd.DataFrame(calendar).to_csv(folder / "calendar.csv", index=False)
    prices = [(item, week, item + week / 4) for item in (1, 2) for week in range(3) if (item, week) != (gone, 2)]
    pd.DataFrame(prices, columns=["item", "week", "price"]).to_csv(folder / "prices.csv", index=False)
    rows = [(dates[at], item, 5) for item in (1, 2) for at in range(PAST) if at != CHRISTMAS]
    frame = pd.DataFrame(rows, columns=["date", "item", "sold"])
    frame.to_csv(folder / "sales.csv", index=False)
    entries = [
        {"join": folder / "calendar.csv", "on": "date"},
        {"join": folder / "prices.csv", "on": ["item", "week"]},
        {"derive": {"both": "price * holiday"}},
    ]
    source = {"path": folder / "sales.csv", "time": "date", "series": "item", "target": "sold", "ignore": "week"}
    source["future"] = ["holiday", "price", "both", "feast"]
    tables = {"window": {"length": 2, "target_length": 3}, "columns": {"feast": {"encode": "codes"}}} | tables
    store = run(folder, source=source, preprocess=entries, **tables)
    assert verify(Version.open(store.result.store)).faults == []
    return frame, batchloom.open(store.result.store)


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d.%m.%Y", "%Y%m%d"])
def test_a_holiday_without_a_sale_is_still_one(tmp_path, spelling):
    frame, data = made(tmp_path, spelling, resample=RESAMPLE)
    batch = whole(data)
    on_it = batch["time"].view("M8[us]") == DAYS[CHRISTMAS]
    assert batch["future"][on_it, 0].tolist() == [[1, 1.25, 1.25], [1, 2.25, 2.25]]
    assert {data.vocabulary("feast")[code - 2] for code in batch["future_codes"][on_it, 0, 0]} == {"yes"}
    assert_same(data.transform.fields(frame), batch, ["x", "codes", "future", "future_codes"])


@pytest.mark.parametrize(
    "tables", [{}, {"resample": RESAMPLE}, {"window": {"length": 2, "target_length": 3, "materialize": True}}]
)
def test_the_joined_tables_give_the_future(tmp_path, tables):
    frame, data = made(tmp_path, **tables)
    latest = data.latest()
    assert latest["future"].tolist() == [[[0, own, 0], [0, own, 0], [1, own, own]] for own in (1.5, 2.5)]
    assert [data.vocabulary("feast")[code - 2] for code in latest["future_codes"][0, :, 0]] == ["no", "no", "yes"]
    assert_same(data.transform.latest(frame), latest)


def test_an_item_without_a_price_ahead_gets_no_forecast(tmp_path):
    _, data = made(tmp_path, gone=2)
    with pytest.warns(UserWarning, match='no row for the last step ahead: "2"'):
        assert (len(data.latest()["x"]), data.left_out_of_latest) == (1, ["2"])


@pytest.mark.parametrize("source", [{}, {"timezone": "America/New_York"}])
def test_expressions_follow_local_time_in_rows_in_added_steps_and_ahead(tmp_path, source):
    times = pd.date_range("2024-03-09 20:00", periods=12, freq="h", tz="America/New_York")
    frame = pd.DataFrame({"t": times.tz_convert("UTC") if source else times, "y": 1})[:10].drop(4)
    frame.to_csv(tmp_path / "in.csv", index=False)
    source = source | {"path": tmp_path / "in.csv", "time": "t", "target": "y", "future": "hour"}
    tables = {"resample": {"every": "1h", "fill": {"y": 0}}, "window": {"length": 1, "target_length": 2}}
    store = run(tmp_path, source=source, preprocess=[{"derive": {"hour": "hour(t)"}}], **tables)
    data = batchloom.open(store.result.store)
    assert whole(data)["future"][:, 0, 0].tolist() == times.hour[1:9].tolist()
    assert data.latest()["future"].ravel().tolist() == times.hour[10:].tolist()
    assert_same(data.transform.latest(frame), data.latest())
