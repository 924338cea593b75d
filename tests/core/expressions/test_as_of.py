import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom.core.errors import InputError
from tests.support import run, write_csv
from tests.support.history import HOUR, TINY, features_of, payments, tables_for

pytestmark = pytest.mark.filterwarnings("ignore:Values are missing", "ignore:.*found no match")

LIMITS = "customer,since,limit\nann,2024-03-02,20\nann,2024-03-01 05:00,10\nbo,2024-03-03,30\nann,2024-03-04,\n"


def joined(folder, text, frame, **entry):
    tables = tables_for(folder, frame)
    (folder / "limits.csv").write_text(text)
    return run(folder, TINY, preprocess=[{"join": folder / "limits.csv", "on": "customer", **entry}], **tables)


@pytest.mark.parametrize(("within", "on"), [(None, "customer"), ("20h", "customer"), ("20h", [])])
def test_a_row_gets_the_latest_row_that_is_not_later_than_itself(tmp_path, within, on):
    frame, rng = payments(0), np.random.default_rng(0)
    limits = pd.DataFrame({"customer": rng.choice(["ann", "bo", "zed"], 20), "limit": np.arange(20.0)})
    limits = limits.assign(since=frame["at"].min() + rng.permutation(100)[:20] * HOUR)[
        [*filter(None, [on]), "since", "limit"]
    ]
    published = joined(tmp_path, limits.to_csv(index=False), frame, as_of="since", within=within, on=on)
    expected = (
        pd.merge_asof(
            frame.sort_values("at"),
            limits.sort_values("since"),
            left_on="at",
            right_on="since",
            by=on or None,
            tolerance=within and pd.Timedelta(within),
        )
        .sort_values("id")
        .limit
    )
    assert published.attrs["features"] == ["amount", "limit"]
    np.testing.assert_array_equal(features_of(published).limit, expected)
    np.testing.assert_array_equal(batchloom.open(published.result.store).transform(frame)[:, 1], expected)


def test_a_repeated_key_is_told_with_its_lines_and_the_ways_out(tmp_path):
    told = r'customer = "ann" twice, .*limits.csv, line 2, and in .*limits.csv, line 3.\n.*as_of.*on_repeat'
    with pytest.raises(InputError, match=told):
        joined(tmp_path, LIMITS, payments(0))
    with pytest.raises(InputError, match=r"since = 2024-03-03.* twice"):
        joined(tmp_path, LIMITS + "bo,2024-03-03,31\n", payments(0), as_of="since")


@pytest.mark.parametrize(("on_repeat", "last", "limit"), [("first", 2, 1), ("last", 2, 2), ("error", 1, 1)])
def test_on_repeat_chooses_a_row_and_equal_rows_are_one(tmp_path, on_repeat, last, limit):
    frame = payments(0).assign(customer="ann")
    published = joined(tmp_path, f"customer,limit\nann,1\nbo,5\nann,{last}\n", frame, on_repeat=on_repeat)
    assert set(features_of(published).limit) == {limit}


def test_serving_takes_a_fresher_table_and_a_records_own_value_first(tmp_path):
    store = joined(tmp_path, LIMITS, payments(0), as_of="since").result.store
    record = {"at": "2024-03-10", "customer": "bo", "amount": 1}
    fresher = pd.DataFrame({"customer": "bo", "since": ["2024-03-09", "2024-03-11"], "limit": [35, 40], "mail": "x"})
    transform = batchloom.load_transform(store, tables={"limits.csv": fresher})
    assert batchloom.load_transform(store).one(record)["x"][1] == 30
    assert transform.one(record)["x"][1] == 35
    assert transform([record | {"limit": 7}, record])[:, 1].tolist() == [7, 35]
    assert transform.one({"amount": 1, "limit": 7})["x"][1] == 7
    with pytest.raises(InputError, match=r'no joined table "limit\.csv"'):
        batchloom.load_transform(store, tables={"limit.csv": fresher})
    with pytest.raises(InputError, match='no column "limit"'):
        batchloom.load_transform(store, tables={"limits.csv": fresher.drop(columns="limit")})


def test_a_date_holds_from_local_midnight(tmp_path):
    times = pd.to_datetime(["2024-03-01 23:30", "2024-03-02 00:30"]).tz_localize("Asia/Tokyo")
    published = joined(tmp_path, LIMITS, payments(0, 2).assign(at=times, customer="ann"), as_of="since")
    assert features_of(published).limit.tolist() == [10, 20]


def berlin_days(folder):
    """The clocks go back on 27 October."""
    days = pd.date_range("2024-10-24", periods=8, tz="Europe/Berlin")
    return write_csv(folder / "days.csv", day=[day.isoformat() for day in days], y=range(8), x=range(8))


def test_within_counts_local_days(tmp_path):
    rates = write_csv(tmp_path / "rates.csv", since=["2024-10-25T00:00:00+02:00"], rate=[5])
    source = {"path": berlin_days(tmp_path), "time": "day", "target": "y", "features": "rate"}
    published = run(tmp_path, source=source, preprocess=[{"join": rates, "as_of": "since", "within": "4d"}])
    assert np.flatnonzero(published.x()[:, 0] == 5).tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("joins", [0, 1])
def test_a_function_leaves_the_times_their_zone(tmp_path, joins):
    join = {"join": write_csv(tmp_path / "rates.csv", since=["2024-10-01T00:00:00Z"], rate=[5]), "as_of": "since"}
    (tmp_path / "same.py").write_text("def same(table):\n    return table\n")
    source = {"path": berlin_days(tmp_path), "time": "day", "target": "y", "until": "2024-10-29"}
    tables = {"source": source, "window": {"length": 1, "calendar": True}}
    called = run(tmp_path, preprocess=[*[join] * joins, {"call": f"{tmp_path}/same.py:same"}], **tables)
    assert called.x()[:, 0, -1].tolist() == [0] * 4  # the time of day


def test_serving_joins_by_time_for_the_steps_that_it_fills(tmp_path):
    rows = {"day": [1, 2, 5, 6], "y": [1, 2, 3, 4]}
    published = run(
        tmp_path,
        source={"path": write_csv(tmp_path / "days.csv", **rows), "time": "day", "target": "y"},
        preprocess=[{"join": write_csv(tmp_path / "rates.csv", since=[0, 4], rate=[7, 9]), "as_of": "since"}],
        resample={"every": 1, "fill": {"y": 0}},
        window={"length": 1},
    )
    assert batchloom.open(published.result.store).transform(rows)[:, 0, 1].tolist() == [7, 7, 7, 9, 9, 9]


def test_a_function_leaves_each_column_of_times_its_zone(tmp_path):
    path = write_csv(tmp_path / "a.csv", left=["2024-06-01T08:00:00+02:00"], landed=["2024-06-01T11:00:00-04:00"])
    (tmp_path / "same.py").write_text("def same(table):\n    return table\n")
    tables = {"source": {"path": path}, "columns": {"*": {"encode": "calendar", "parts": "hour"}}}
    plain = run(tmp_path, **tables).x().tolist()
    assert run(tmp_path, preprocess=[{"call": f"{tmp_path}/same.py:same"}], **tables).x().tolist() == plain


def test_the_time_of_a_joined_row_is_no_feature_in_any_letter_case(tmp_path):
    source = {"path": write_csv(tmp_path / "days.csv", day=[1, 5], y=[1, 2]), "time": "day", "target": "y"}
    join = {"join": write_csv(tmp_path / "rates.csv", SINCE=[0, 4], rate=[7, 9]), "as_of": "since"}
    assert run(tmp_path, source=source, preprocess=[join]).attrs["features"] == ["rate"]
