"""Local days, business days, month ends and unfinished steps, against pandas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchloom
from batchloom import InputError
from batchloom.cli.suggestion import suggest
from batchloom.core.settings.forecast import Resample
from batchloom.core.transforms.resampling import grid_for
from tests.support import TINY, run
from tests.support.shops import assert_same, whole

ZONES = ["Europe/London", "America/New_York", "Australia/Lord_Howe", "Asia/Kolkata", "Pacific/Auckland", None]
DAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]
ANCHORED = [
    *(("1w", f"W-{day}") for day in DAYS),
    *(("3mo", f"Q{edge}-{month}") for edge in "SE" for month in ("JAN", "FEB", "MAR")),
    *[("15m", "15min"), ("1h", "h"), ("6h", "6h"), ("1d", "D"), ("3d", "3D"), ("1b", "B"), ("2w", "2W-SUN")],
    *[("1mo", "MS"), ("1mo", "ME"), ("12mo", "YS-APR"), ("12mo", "YE-JUN")],
]
PLAIN = [("1h", "h"), ("6h", "6h"), ("1d", "D"), ("1b", "B"), ("1w", "W-MON"), ("1mo", "MS"), ("3mo", "QS")]
near_a_change = st.builds(
    lambda day, back: pd.Timestamp(day) - pd.Timedelta(days=back),
    st.sampled_from(["2024-03-10", "2024-03-31", "2024-04-07", "2024-09-29", "2024-10-27", "2024-11-03"]),
    st.integers(0, 9),
)


def utc(index):
    return index.as_unit("us").asi8.view("M8[us]")


def made(folder, frame, sizes=None, source=(), **tables):
    folder.mkdir(exist_ok=True)
    frame.to_csv(folder / "in.csv", index=False)
    source = {"path": folder / "in.csv", "time": "t", "target": "y", **dict(source)}
    store = run(folder, sizes, source=source, **{"window": {"length": 1}} | tables)
    return store, batchloom.open(store.result.store)


def targets(data, subset="train"):
    batch = whole(data, subset)
    return data.to_frame(batch, batch["target"]).to_pandas()


def next_times(data, steps=1):
    latest = data.latest()
    return data.to_frame(latest, np.zeros((len(latest["x"]), steps)))["t"].to_pylist()


@settings(max_examples=150)
@given(st.sampled_from(ZONES), st.sampled_from(ANCHORED), near_a_change, st.sampled_from([0, 9]), st.integers(0, 99))
def test_rows_on_a_grid_of_pandas_keep_it_across_holes_and_clock_changes(zone, step, start, hour, seed):
    index = pd.date_range(
        start + pd.Timedelta(hours=hour), periods=1000 if "m" in step[1] else 12, freq=step[1], tz=zone
    )
    kept = np.union1d([0, 1], np.flatnonzero(np.random.default_rng(seed).random(len(index)) < 0.7))
    grid = grid_for(Resample(every=step[0]), utc(index)[kept], zone)
    numbers = grid.numbers(utc(index)[kept])
    assert (numbers - numbers[0]).tolist() == kept.tolist()
    assert grid.times(numbers[0] + np.arange(len(index)), utc(index).dtype).tolist() == utc(index).tolist()


@settings(max_examples=100)
@given(st.sampled_from(ZONES), st.sampled_from(PLAIN), near_a_change, st.integers(0, 99))
def test_scattered_rows_fall_in_the_steps_of_pandas(zone, step, start, seed):
    seconds = np.sort(np.random.default_rng(seed).choice(86400 * (200 if "mo" in step[0] else 20), 300, replace=False))
    index = pd.Timestamp(start, tz=zone) + pd.to_timedelta(seconds, "s")
    expected = pd.Series(1, index).resample(step[1], label="left", closed="left").sum()
    grid = grid_for(Resample(every=step[0]), utc(index), zone)
    numbers, counts = np.unique(grid.numbers(utc(index)), return_counts=True)
    assert grid.times(numbers, utc(index).dtype).tolist() == utc(expected.index[expected > 0]).tolist()
    assert counts.tolist() == expected[expected > 0].tolist()


@pytest.mark.parametrize("resamples", [False, True])
@pytest.mark.parametrize(
    ("every", "rule", "start", "zone"),
    [
        ("1d", "D", "2024-03-20", "Europe/London"),
        ("1d", "D", "2024-10-20", "America/New_York"),
        ("1mo", "MS", "2024-01-01", "Europe/Berlin"),
        ("1mo", "ME", "2023-01-31", None),
        ("3mo", "QS-MAR", "2021-03-01", None),
        ("1b", "B", "2024-01-01", None),
    ],
)
def test_forecasts_come_back_on_the_rows_own_grid(tmp_path, resamples, every, rule, start, zone):
    index = pd.date_range(start, periods=23, freq=rule, tz=zone)
    frame = pd.DataFrame({"t": index[:20], "y": range(20)})
    tables = {"resample": {"every": every, "aggregate": {"y": "sum"}, "fill": {"y": 0}}} if resamples else {}
    store, data = made(tmp_path, frame, window={"length": 2, "target_length": 3}, **tables)
    assert store.result.warnings == []
    assert targets(data).drop_duplicates().to_numpy().tolist() == frame[2:].to_numpy().tolist()
    assert next_times(data, 3) == index[20:].tolist()
    assert [str(each) for each in next_times(data, 3)] == [str(each) for each in index[20:]]
    assert_same(data.transform.latest(frame.sample(frac=1, random_state=0)), data.latest())


@pytest.mark.parametrize("days", [1, -1])
def test_a_row_that_is_a_day_off_moves_no_week(tmp_path, days):
    sundays = pd.Series(pd.date_range("2024-01-07", periods=7, freq="W-SUN"))
    frame = pd.DataFrame({"t": sundays + pd.to_timedelta([0, 0, 0, days, 0, 0, 0], "D"), "y": range(7)})
    found = targets(made(tmp_path, frame, resample={"every": "1w", "aggregate": {"y": "sum"}, "fill": {"y": 0}})[1])
    assert (found.t.tolist(), found.y.tolist()) == (sundays[1:].tolist(), [1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize(
    ("times", "following"),
    [([202310, 202311, 202312], "2024-01-01"), (["2020-W52", "2020-W53", "2021-W01"], "2021-01-11")],
)
def test_months_and_weeks_as_numbers_are_dates(tmp_path, times, following):
    assert next_times(made(tmp_path, pd.DataFrame({"t": times, "y": [1, 2, 3]}))[1]) == [pd.Timestamp(following)]


@pytest.mark.parametrize("order", ["by series", "by time", "by clock", "newest first"])
@pytest.mark.parametrize("start", ["2024-03-30", "2024-10-26"])
def test_under_a_timezone_no_clock_change_breaks_a_run(tmp_path, start, order):
    index = pd.date_range(start, periods=80, freq="30min", tz="Europe/Berlin")
    frame = pd.DataFrame({"t": [*index.tz_localize(None)] * 2, "y": [*range(80)] * 2, "s": ["a"] * 80 + ["b"] * 80})
    keys = {"by series": "s", "by clock": "t"}.get(order, "y")
    frame = frame.sort_values(keys, kind="stable", ascending=order != "newest first")
    source, window = {"series": "s", "timezone": "Europe/Berlin"}, {"length": 1, "sort": True}
    _, data = made(tmp_path, frame, TINY if order == "by time" else None, source, window=window)
    found = targets(data)
    assert (found.t.tolist(), found.y.tolist()) == ([*index[1:]] * 2, [*range(1, 80)] * 2)
    assert_same(data.transform.latest(frame), data.latest())
    assert data.transform(frame).ravel().tolist() == [*range(80)] * 2


@pytest.mark.parametrize("preprocess", [[], [{"where": "y >= 0"}]])
def test_calendar_parts_and_holdout_dates_are_local(tmp_path, preprocess):
    index = pd.date_range("2024-03-25", periods=12, freq="D", tz="Europe/Berlin")
    frame, columns = pd.DataFrame({"t": index, "y": range(12)}), {"t": {"encode": "calendar", "parts": ["hour"]}}
    holdout = {"validation": "2024-03-29", "test": "6d"}
    _, data = made(tmp_path, frame, columns=columns, holdout=holdout, preprocess=preprocess)
    assert [targets(data, name).y.tolist() for name in ("train", "validation")] == [[1, 2, 3], [4, 5]]
    for x in (whole(data, "test")["x"], data.transform(frame), data.transform(frame.assign(t=index.tz_convert("UTC")))):
        assert np.unique(x[:, 0, :2], axis=0).tolist() == [[0, 1]]


def test_one_record_has_the_local_hour(tmp_path):
    frame = pd.DataFrame({"t": pd.date_range("2024-03-25", periods=12, freq="D", tz="Asia/Tokyo"), "y": range(12)})
    _, data = made(tmp_path, frame, columns={"t": {"encode": "calendar", "parts": ["hour"]}}, window=None)
    for time in ("2024-07-01T15:00:00Z", "2024-07-02 00:00:00"):
        assert data.transform.one({"t": time})["x"].tolist() == [0, 1]


def test_days_of_offsets_that_fit_no_zone_are_a_doubt(tmp_path):
    times = [f"2024-01-0{day} 23:00{offset}" for day in range(1, 5) for offset in ("+01:00", "-05:00")]
    with pytest.raises(InputError, match="mixed-offsets"):
        made(tmp_path, pd.DataFrame({"t": times, "y": 1}), resample={"every": "1d"})


@pytest.mark.parametrize(("days", "last", "unfinished"), [(30, "2024-01-22", 1), (35, "2024-01-29", 0)])
@pytest.mark.parametrize("has_future", [False, True])
def test_an_unfinished_week_is_left_out_and_counted(tmp_path, days, last, unfinished, has_future):
    frame = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=49), "y": 10, "price": 2})
    frame = frame.assign(y=frame.y[:days]) if has_future else frame[:days]
    source = {"future": "price"} if has_future else {}
    store, data = made(tmp_path, frame, source=source, resample={"every": "1w", "aggregate": {"y": "sum"}})
    assert (set(targets(data).y), targets(data).t.max()) == ({70}, pd.Timestamp(last))
    assert store.attrs["left_out"].get("unfinished steps", 0) == unfinished
    assert next_times(data) == [pd.Timestamp(last) + pd.Timedelta(days=7)]
    assert_same(data.transform.latest(frame), data.latest())


@pytest.mark.parametrize("sizes", [None, TINY])
def test_forward_passes_over_a_missing_value(tmp_path, sizes):
    frame = pd.DataFrame({"t": range(0, 400, 2), "y": 1, "v": [7, *[None] * 198, 9]})
    _, data = made(tmp_path, frame, sizes, resample={"every": 1, "fill": {"v": "forward", "y": 1}})
    assert set(whole(data)["x"][:, 0, data.features.index("v")]) == {7}


def test_a_slow_item_goes_on_to_the_newest_time_and_a_dead_one_is_named(tmp_path):
    ends = {"fast": 30, "slow": 25, "dead": 10}
    frame = pd.DataFrame([{"s": name, "t": day, "y": 1} for name, end in ends.items() for day in range(end)])
    resample = {"every": 1, "fill": {"y": 0}, "max_fill": 7}
    store, data = made(tmp_path, frame, source={"series": "s"}, resample=resample, holdout={"test": "27", "by": "time"})
    assert targets(data, "test").query("s == 'slow'").y.tolist() == [0, 0, 0]
    assert (store.attrs["counts"]["filled steps"], data.left_out_of_latest) == (5 + 7, ["dead"])
    with pytest.warns(UserWarning, match="longer than resample.max_fill"):
        assert next_times(data) == [30, 30]
    with pytest.warns(UserWarning, match='"dead"'):
        assert data.transform.latest(frame)["x"].ravel().tolist() == [1, 0]


def test_an_item_that_starts_within_the_horizon_has_a_window_of_padding(tmp_path):
    rows = [("old", day, 5 if day < 10 else None, 2) for day in range(13)] + [("new", day, None, 3) for day in (11, 12)]
    frame, window = pd.DataFrame(rows, columns=["s", "t", "y", "price"]), {"length": 4, "target_length": 3}
    tables = {"resample": {"every": 1, "fill": {"price": "forward"}}, "window": window | {"min_length": 0}}
    _, data = made(tmp_path, frame, source={"series": "s", "future": "price"}, **tables)
    latest = data.latest()
    assert (latest["mask"].sum(axis=1).tolist(), latest["future"][1].ravel().tolist()) == ([4, 0], [3, 3, 3])
    assert next_times(data, 3) == [10, 11, 12] * 2
    assert whole(data)["mask"].sum(axis=1).tolist() == [0, 1, 2, 3, 4, 4, 4, 4]
    assert_same(data.transform.latest(frame), latest)


def test_regular_gaps_that_take_most_windows_are_a_doubt(tmp_path):
    times = pd.date_range("2024-01-01", periods=240, freq="h")
    with pytest.raises(InputError, match="regular-gaps"):
        made(tmp_path, pd.DataFrame({"t": times[times.hour < 6], "y": 1}), window={"length": 5})


def test_a_static_column_that_changes_is_a_doubt_and_then_has_its_last_value(tmp_path):
    frame = pd.DataFrame({"t": [3, 0, 1, 2], "y": 1, "size": [9, 5, 5, 7]})
    tables = {"source": {"static": "size"}, "window": {"length": 1, "sort": True}}
    with pytest.raises(InputError, match="its last value"):
        made(tmp_path, frame, **tables)
    _, data = made(tmp_path, frame, accept=["changing-static"], **tables)
    assert set(whole(data)["static"].ravel()) == set(data.transform.latest(frame)["static"].ravel()) == {9}


def test_a_promotion_looks_alike_on_any_price_and_a_sensor_is_still_standardized(tmp_path):
    prices, day = {"one": [1.0] * 40, "many": [500.0] * 40, "moved": [9.98] * 20 + [9.99] * 20}, range(41)
    sensor = 2388 + 0.07 * np.random.default_rng(0).standard_normal(41)
    parts = [{"s": s, "t": day, "y": 1, "price": [*own, 0.7 * own[-1]], "sensor": sensor} for s, own in prices.items()]
    frame, tables = pd.concat(map(pd.DataFrame, parts)), {"holdout": {"test": "40", "by": "time"}}
    tables |= {"source": {"series": "s", "future": "price"}, "normalize": {"per": "series"}}
    _, data = made(tmp_path, frame, **tables)
    np.testing.assert_allclose(whole(data, "test")["future"].ravel(), -3, atol=0.01)
    assert whole(data)["x"][:, 0, data.features.index("sensor")].std() == pytest.approx(1, abs=0.05)

    _, data = made(tmp_path, frame, columns={"price": {"per": "all"}}, **tables)
    train = np.concatenate(list(prices.values()))
    expected = (np.array([0.7, 350, 6.993]) - train.mean()) / train.std()
    np.testing.assert_allclose(whole(data, "test")["future"].ravel(), expected, rtol=1e-5)


@pytest.mark.parametrize("columns", [{}, {"y": {"apply": "log1p"}}])
def test_scaled_targets_come_back_exactly(tmp_path, columns):
    frame = pd.DataFrame({"t": range(200), "y": np.random.default_rng(0).choice([0, 0, 1, 7, 12.35], 200), "s": "a"})
    tables = {"normalize": {"per": "series", "target": True}, "columns": columns}
    assert targets(made(tmp_path, frame, source={"series": "s"}, **tables)[1]).y.tolist() == frame.y[1:].tolist()


@pytest.mark.parametrize("tables", [{}, {"resample": {"every": "1d"}}])
@pytest.mark.parametrize("series", [None, "s"])
def test_the_windows_of_a_later_held_out_file_look_back_into_train(tmp_path, series, tables):
    days = pd.date_range("2024-01-01", periods=14)
    frame = pd.concat(pd.DataFrame({"t": days, "y": range(14), "s": name}) for name in ("ab" if series else "a"))
    frame[frame.y >= 12].to_csv(tmp_path / "test.csv", index=False)
    holdout = {"validation": "3d", "test": {"path": tmp_path / "test.csv"}}
    source = {"series": series} if series else {"ignore": "s"}
    _, data = made(tmp_path, frame[frame.y < 12], None, source, window={"length": 4}, holdout=holdout, **tables)
    assert whole(data, "test")["x"][..., 0].tolist() == [[8, 9, 10, 11], [9, 10, 11, 12]] * frame.s.nunique()
    assert [set(targets(data, name).y) for name in ("train", "validation")] == [{4, 5, 6, 7, 8}, {9, 10, 11}]


@pytest.mark.parametrize("tables", [{}, {"resample": {"every": "1h", "fill": {"y": "forward"}}}])
def test_serving_refuses_rows_of_another_step(tmp_path, tables):
    hourly, daily = (pd.DataFrame({"t": pd.date_range("2024-01-01", periods=30, freq=own), "y": 1}) for own in "hD")
    _, data = made(tmp_path, hourly, window={"length": 4}, **tables)
    with pytest.raises(InputError, match="another step than the source's: 24 of its steps"):
        data.transform.latest(daily)


def test_a_new_night_does_not_shift_the_grid(tmp_path):
    sundays = pd.date_range("2024-01-07", periods=6, freq="W-SUN")
    made(tmp_path, pd.DataFrame({"t": sundays, "y": 1}), resample={"every": "1w"})
    later = sundays.append(pd.date_range(sundays[-1], periods=21)[7:])
    _, data = made(tmp_path, pd.DataFrame({"t": later, "y": 1}), resample={"every": "1w"})
    assert set(targets(data).t.dt.day_name()) == {"Sunday"}


def test_serving_keeps_the_order_of_a_counter_that_starts_anew(tmp_path):
    frame = pd.DataFrame({"t": [*range(6)] * 2, "y": range(12)})
    _, data = made(tmp_path, frame, window={"length": 5})
    assert data.transform(frame)[:, 0, 0].tolist() == [0, 1, 6, 7]


@pytest.mark.parametrize(("rule", "zone", "every"), [("MS", "Europe/Berlin", "1mo"), ("B", None, "1b")])
def test_init_proposes_the_rows_own_step(tmp_path, rule, zone, every):
    frame = pd.DataFrame({"t": pd.date_range("2021-01-01", periods=40, freq=rule, tz=zone), "y": np.arange(40) % 7})
    frame.drop(7).to_csv(tmp_path / "in.csv", index=False)
    assert f'every = "{every}"' in suggest({"path": str(tmp_path / "in.csv")})[0]


@pytest.mark.parametrize("window", [{}, {"materialize": True}, {"step": 2}])
def test_windows_that_may_be_all_padding_stay_within_their_series(tmp_path, window):
    frame = pd.DataFrame([(s, t, 10 * s + t, s) for s in (1, 2, 3) for t in range(5)], columns=["s", "t", "y", "size"])
    window = window | {"length": 2, "min_length": 0}
    _, data = made(tmp_path, frame, source={"series": "s", "static": "size"}, window=window)
    batch, latest, step = whole(data), data.latest(), window.get("step", 1)
    assert batch["static"].ravel().tolist() == (batch["target"] // 10).tolist() == [1] * 5 + [2] * 5 + [3] * 5
    assert latest["x"][..., 0].tolist() == [[10 * s + 4 - step, 10 * s + 4] for s in (1, 2, 3)]
    assert latest["static"].ravel().tolist() == [1, 2, 3]
    assert_same(data.transform.latest(frame), latest)
    served = {name: np.delete(own, [5, 11, 17], axis=0) for name, own in data.transform.fields(frame).items()}
    assert_same(served, batch, ["x", "mask", "static"])


def test_a_few_rows_of_a_counter_are_not_served_as_months(tmp_path):
    frame = pd.DataFrame({"t": range(202301, 202330), "y": 1})
    _, data = made(tmp_path, frame)
    assert data.transform.latest(frame[:5])["time"].tolist() == [202306]


@pytest.mark.parametrize(("start", "first"), [("2024-01-01", "2024-01-01"), ("2024-01-04", "2024-01-08")])
def test_a_week_that_the_data_starts_in_the_middle_of_is_left_out(tmp_path, start, first):
    frame = pd.DataFrame({"t": pd.date_range(start, "2024-02-11"), "y": 10})
    _, data = made(tmp_path, frame, resample={"every": "1w", "aggregate": {"y": "sum"}})
    assert (set(whole(data)["x"].ravel()), targets(data).t.min()) == ({70}, pd.Timestamp(first) + pd.Timedelta(days=7))
    assert set(data.transform(frame).ravel()) == {70}
