import shutil

import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom.core.errors import InputError
from tests.support import run
from tests.support.history import TINY, features_of, same_bits

DAYS = pd.date_range("2024-01-01", periods=30)
SALES = pd.DataFrame({"item": np.repeat(["a", "b"], 30), "day": np.tile(DAYS, 2), "sold": np.r_[:30, 100:130] * 1.0})
LAGS = {"over": "1d", "delay": ["1d", "7d"], "aggregate": {"before": "last(sold)"}}


def stored(folder, frame, source=(), **tables):
    frame.to_csv(folder / "sales.csv", index=False)
    source = {"path": folder / "sales.csv", "series": "item", "time": "day", "target": "sold"} | dict(source)
    published = run(folder, TINY, source=source, output={"dtype": "float64"}, **tables)
    return batchloom.open(published.result.store).transform, published


def test_answers_are_fed_back_as_the_past(tmp_path):
    transform, _ = stored(tmp_path, SALES, history=[LAGS])
    frame = transform.forecast(lambda batch: batch["x"] @ [0.5, 0.5] + 4, SALES[:-1], 9).to_pandas()
    assert frame.item.tolist() == ["a"] * 9 + ["b"] * 9
    assert frame.sold.tolist() == [*range(30, 39), *range(129, 138)]
    assert frame.day.tolist() == [*pd.date_range("2024-01-31", periods=9), *pd.date_range("2024-01-30", periods=9)]


def test_later_rows_give_the_future_and_static_columns_go_on(tmp_path):
    frame = SALES.assign(price=1.0, size=SALES.item.map({"a": 10, "b": 20}))
    roles = {"future": "price", "static": "size", "target": "twice", "features": ["weekday", "before"]}
    derive = {"derive": {"weekday": "isodow(day)", "twice": "2 * sold"}}
    entry = {"aggregate": {"before": "last(twice)"}}
    transform, published = stored(tmp_path, frame, roles, preprocess=[derive], history=[entry])
    assert published.attrs["features"] == ["weekday", "before", "price", "size"]
    later, seen = (
        pd.DataFrame({"item": "a", "day": pd.date_range("2024-01-31", periods=2), "price": [5, 6], "size": 10}),
        [],
    )
    transform.forecast(lambda batch: seen.append(batch["x"][0].tolist()) or [7], pd.concat([frame[:30], later]), 2)
    assert seen == [[3, 58, 5, 10], [4, 7, 6, 10]]
    with pytest.warns(UserWarning, match="Values are missing"):
        transform.forecast(lambda batch: [7], frame[:30], 1)


def test_a_feature_that_a_prediction_cannot_give_is_refused(tmp_path):
    derive = {"derive": {"twice": "2 * sold"}}
    transform, _ = stored(tmp_path, SALES, {"target": "twice"}, preprocess=[derive], history=[LAGS])
    transform.forecast(lambda batch: batch["x"][:, 0], SALES, 1)
    with pytest.raises(InputError, match='reads "sold", which the target is made from'):
        transform.forecast(lambda batch: batch["x"][:, 0], SALES, 2)


@pytest.mark.parametrize("more", [{}, {"resample": {"every": "1d"}}, {"history": [LAGS | {"delay": "1d"}]}], ids=str)
@pytest.mark.filterwarnings("ignore:Values are missing")
def test_windows_are_fed_back_too(tmp_path, more):
    transform, _ = stored(tmp_path, SALES, window={"length": 4, "target_length": 2}, **more)
    frame = transform.forecast(lambda batch: batch["x"][:, -1, :1] + [1, 2], SALES, 5).to_pandas()
    assert frame.sold.tolist() == [*range(30, 35), *range(130, 135)]
    assert frame.day.tolist() == [*pd.date_range("2024-01-31", periods=5)] * 2


def test_history_follows_resample_in_a_run_and_in_serving(tmp_path):
    hours = pd.concat([SALES.assign(day=SALES.day + pd.Timedelta(hours=own), price=own) for own in (9, 17)]).drop(27)
    resample = {"every": "1d", "aggregate": {"sold": "sum"}, "fill": {"sold": 0}}
    entry = LAGS | {"aggregate": {"before": "last(sold)", "cost": "avg(price)"}}
    derive = {"derive": {"weekday": "isodow(day)"}}
    transform, published = stored(
        tmp_path, hours, {"ignore": "price"}, preprocess=[derive], resample=resample, history=[entry]
    )
    found = features_of(published)
    assert found.before_1d[26:30].tolist() == [50, 52, 0, 56]
    assert found.cost_7d[7] == 13
    assert same_bits(transform(hours), found)
    seen = []
    frame = transform.forecast(lambda batch: seen.append(batch["x"][0]) or batch["x"][:, 1] + 2, hours, 3)
    assert frame["sold"].to_pylist() == [60, 62, 64, 260, 262, 264]
    assert [each[0] for each in seen] == [3, 4, 5]
    with pytest.raises(InputError, match=r"a step of \[resample\] may have many"):
        transform.live(hours)


def test_a_day_is_a_local_day_and_months_go_on_as_months(tmp_path):
    frame = SALES[:30].assign(day=pd.date_range("2024-03-15", periods=30))
    transform, published = stored(tmp_path, frame, {"timezone": "Europe/Berlin"}, history=[LAGS])
    assert features_of(published).before_7d[7:].tolist() == list(range(23))
    live = transform.live(frame[:10])
    assert same_bits(
        [live.one(each)["x"] for each in frame[10:].astype({"day": str}).to_dict("records")],
        features_of(published)[10:],
    )
    days = transform.forecast(lambda batch: [0], frame[:15], 3)["day"].to_pylist()
    assert [(each.day, each.hour) for each in days] == [(30, 0), (31, 0), (1, 0)]

    frame = SALES[:30].assign(day=pd.date_range("2020-01-31", periods=30, freq="ME"))
    transform, _ = stored(tmp_path, frame, history=[{"aggregate": {"before": "last(sold)"}}])
    assert [each.day for each in transform.forecast(lambda batch: [0], frame, 3)["day"].to_pylist()] == [31, 31, 30]


def calendar_in(folder, spelling="%Y-%m-%d"):
    days = pd.date_range("2024-01-01", periods=34)
    table = {"d": [f"d_{at}" for at in range(34)], "day": days.strftime(spelling), "feast": np.arange(34) % 4}
    pd.DataFrame(table).to_csv(folder / "calendar.csv", index=False)
    return folder / "calendar.csv"


@pytest.mark.parametrize("more", [{}, {"resample": {"every": "1d"}}], ids=str)
def test_a_wide_file_is_forecast_on_the_days_of_its_calendar(tmp_path, more):
    wide = SALES.assign(d=[f"d_{at % 30}" for at in range(60)]).pivot(index="item", columns="d", values="sold")
    source = {"unpivot": {"columns": "d_*", "name": "d", "value": "sold"}, "future": "feast", "ignore": "d"}
    entries = {"preprocess": [{"join": calendar_in(tmp_path), "on": "d"}], "history": [LAGS | {"delay": "1d"}]}
    transform, published = stored(tmp_path, wide.reset_index(), source, **entries, **more)
    assert published.attrs["features"] == ["feast", "before"]
    for rows in (tmp_path / "sales.csv", wide.reset_index()):
        frame = transform.forecast(lambda batch: batch["x"].sum(axis=1), rows, 3).to_pandas()
        assert frame.sold.tolist() == [31, 34, 34, 131, 134, 134]
        assert frame.day.tolist() == [*pd.date_range("2024-01-31", periods=3)] * 2
    with pytest.raises(InputError, match="Extend the calendar"):
        transform.forecast(lambda batch: batch["x"][:, 0], wide.reset_index(), 5)


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d.%m.%Y", "%Y%m%d"])
def test_the_steps_ahead_find_their_rows_in_a_table_that_is_joined_by_the_day(tmp_path, spelling):
    frame, join = (
        SALES.assign(day=SALES.day.dt.strftime(spelling)),
        {"join": calendar_in(tmp_path, spelling), "on": "day"},
    )
    transform, _ = stored(tmp_path, frame, {"ignore": "d"}, preprocess=[join], history=[LAGS])
    assert transform.forecast(lambda batch: batch["x"][:, 0], frame, 3)["sold"].to_pylist() == [2, 3, 0] * 2


@pytest.mark.parametrize(("argument", "expected"), [("sold", [29.75, 30.5, 31.25]), ("sold // 2 * 2", [28.75] * 3)])
def test_the_prediction_of_a_count_is_fed_back_as_a_fraction_unless_it_is_divided_whole(tmp_path, argument, expected):
    frame = SALES[:30].astype({"sold": int})
    transform, _ = stored(tmp_path, frame, history=[{"aggregate": {"before": f"last({argument})"}}])
    assert transform.forecast(lambda batch: batch["x"][:, 0] + 0.75, frame, 3)["sold"].to_pylist() == expected
    derive = {"derive": {"units": "sold + 0"}}
    history = [{"aggregate": {"before": f"last({argument.replace('sold', 'units')})"}}]
    transform, _ = stored(tmp_path, frame, {"target": "units"}, preprocess=[derive], history=history)
    assert transform.forecast(lambda batch: batch["x"][:, 0] + 0.75, frame, 3)["units"].to_pylist() == expected


def test_windows_are_served_from_a_path(tmp_path):
    transform, _ = stored(tmp_path, SALES, window={"length": 4})
    assert transform.latest(tmp_path / "sales.csv")["x"][..., 0].tolist() == [[26, 27, 28, 29], [126, 127, 128, 129]]


def test_a_row_without_a_time_is_no_part_of_a_forecasts_past(tmp_path):
    transform, _ = stored(tmp_path, SALES, history=[{"aggregate": {"before": "max(sold)"}}])
    rows = SALES[:30].assign(day=SALES.day.mask(SALES.sold == 9), sold=SALES.sold.replace(9, 999))
    assert transform.forecast(lambda batch: batch["x"][:, 0], rows, 1)["sold"].to_pylist() == [29]


@pytest.mark.parametrize("more", [{}, {"resample": {"every": "1d"}}], ids=str)
def test_a_column_that_never_changes_within_a_series_goes_on(tmp_path, more):
    frame = SALES.assign(state=SALES.item.map({"a": "CA", "b": "TX"}), note=np.where(SALES.day == DAYS[-1], "x", None))
    derive = {"derive": {"tax": "if(state = 'CA', 7, 6)", "noted": "(note is not null)::int"}}
    tables = {"preprocess": [derive], "history": [LAGS], "columns": {"state": {"encode": "codes"}}} | more
    transform, _ = stored(tmp_path, frame, {"features": ["tax", "noted", "state", "before_1d"]}, **tables)
    later = pd.DataFrame({"item": ["a"], "day": pd.Timestamp("2024-01-31")})
    for rows in (tmp_path / "sales.csv", pd.concat([frame, later])):
        found = transform.forecast(lambda batch: batch["x"][:, :2] @ [10, 100] + batch["codes"][:, 0], rows, 2)
        assert found["sold"].to_pylist() == [72, 72, 63, 63]


@pytest.mark.parametrize("more", [{"history": [LAGS]}, {"window": {"length": 1}}], ids=str)
@pytest.mark.parametrize("spelling", ["1.{:03},5 €", "1.{:03},5", "$1,{:03}.5"])
@pytest.mark.slow
def test_a_path_is_read_by_the_decimal_mark_that_its_file_shows(tmp_path, spelling, more):
    frame = SALES.assign(sold=[spelling.format(int(each)) for each in SALES.sold])
    transform, _ = stored(tmp_path, frame, **more)
    found = transform.forecast(lambda batch: batch["x"].reshape(2, -1)[:, 0] + 1, tmp_path / "sales.csv", 2)
    assert found["sold"].to_pylist() == [1030.5, 1031.5, 1130.5, 1131.5]
    if "history" in more:
        record = {"item": "a", "day": "2024-01-31"}
        assert transform.live(tmp_path / "sales.csv").one(record)["x"].tolist() == [1029.5, 1023.5]


@pytest.mark.parametrize("more", [{}, {"resample": {"every": "1d", "aggregate": {"sold": "sum"}}}], ids=str)
@pytest.mark.parametrize("repeats", [{}, {"id": "id"}, {"id": "id", "on_repeat": "last"}], ids=str)
@pytest.mark.slow
def test_files_that_overlap_and_are_in_any_order_are_served_as_a_run_reads_them(tmp_path, repeats, more):
    frame, folder = SALES[:30].assign(id=range(30)), tmp_path / "in"
    folder.mkdir()
    frame[10:].assign(sold=frame.sold * (2 if "on_repeat" in repeats else 1)).to_csv(folder / "1.csv", index=False)
    frame[: 30 if repeats else 10].to_parquet(folder / "2.parquet")
    shutil.copy(folder / "2.parquet", folder / "3.parquet")
    source, history = {"path": folder, "features": "total"} | repeats, [{"aggregate": {"total": "sum(sold)"}}]
    transform, published = stored(tmp_path, frame, source, history=history, **more)
    assert features_of(published).total.max() == sum(range(29))
    assert transform.forecast(lambda batch: batch["x"][:, 0], folder, 1)["sold"].to_pylist() == [sum(range(30))]
    if not more:
        record = {"item": "a", "day": "2024-02-01"}
        assert transform([record], past=folder)[0] == transform.live(folder).one(record)["x"] == sum(range(30))


@pytest.mark.parametrize("grid", [{}, {"resample": {"every": "1d"}}], ids=str)
@pytest.mark.parametrize("more", [{"history": [LAGS | {"delay": "1d"}]}, {"window": {"length": 1}}], ids=str)
@pytest.mark.parametrize("where", ["price > 0", "price is not null and sold >= 0"])
def test_a_where_leaves_out_no_step_ahead_for_want_of_a_value(tmp_path, where, more, grid):
    frame, source = SALES.assign(price=SALES.sold + 1), {"features": "before" if "history" in more else "sold"}
    transform, _ = stored(tmp_path, frame, source, preprocess=[{"where": where}], **more, **grid)
    found = transform.forecast(lambda batch: batch["x"].ravel() + 1, frame, 3)
    assert found["sold"].to_pylist() == [30, 31, 32, 130, 131, 132]


def test_the_steps_ahead_are_filled_forward_as_the_rows_of_a_run_are(tmp_path):
    frame = SALES.assign(price=SALES.sold + 1)
    transform, _ = stored(tmp_path, frame, {"on_missing": "forward"}, history=[LAGS])
    assert transform.forecast(lambda batch: batch["x"][:, 0], frame, 2)["sold"].to_pylist() == [30, 30, 130, 130]
