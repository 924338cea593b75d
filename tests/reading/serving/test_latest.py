import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchloom
from batchloom import InputError
from tests.support import run, write_csv
from tests.support.shops import DAYS, FIRST_DAY, KEYS, STEPS, assert_same, on_grid, published, sales, whole

PAST = ["x", "codes", "mask", "static", "static_codes"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return published(tmp_path_factory.mktemp("shops"), sales())[1]


def test_the_latest_window_ends_at_the_last_target(data):
    batch, grids = data.latest(), on_grid(sales())
    assert batch.keys() == {*PAST, "future", "future_codes", "series", "time"}
    assert set(batch["time"].view("M8[us]").tolist()) == {FIRST_DAY + pd.Timedelta(days=DAYS)}
    past = data.transform.inverse_target(batch["x"][..., 0], batch["series"])
    for at, own in enumerate(batch["series"]):
        days = grids[data.series[own]]
        np.testing.assert_allclose(past[at], days.sales.dropna()[-6:], rtol=1e-5, atol=1e-3)
        assert [data.vocabulary("event")[code - 2] for code in batch["future_codes"][at, :, 0]] == [*days.event[-3:]]


def test_serving_gives_the_stores_latest_bit_for_bit(data, tmp_path):
    data.transform.save(tmp_path / "transform.json")
    transform, frame = batchloom.load_transform(tmp_path / "transform.json"), sales()
    as_json = frame.assign(date=frame.date.astype(str)).astype(object).where(frame.notna(), None).to_dict("records")
    for rows in (frame, frame[frame.date > FIRST_DAY + pd.Timedelta(days=20)], as_json):
        assert_same(transform.latest(rows), data.latest())


def test_serving_gives_every_stored_window(data):
    served, stored = data.transform.fields(sales()), whole(data)
    examples = {b"".join(served[name][at].tobytes() for name in sorted(served)) for at in range(len(served["x"]))}
    assert served.keys() == {*PAST, "future", "future_codes"}
    assert all(b"".join(stored[name][at].tobytes() for name in sorted(served)) in examples for at in range(20))


def test_targets_come_back_as_the_raw_table(data):
    batch, grids = whole(data, "test"), on_grid(sales())
    table = data.to_frame(batch, batch["target"]).to_pandas()
    assert table.dtypes.astype(str).to_dict() | {"store": None} == {
        "store": None,
        "item": "int64",
        "date": "datetime64[us]",
        "sales": "float64",
    }
    assert len(table) == STEPS * len(batch["target"])
    expected = [grids[row.store, str(row.item)].sales[row.date] for row in table.itertuples()]
    np.testing.assert_allclose(table.sales, expected, rtol=1e-5, atol=1e-3)


def test_a_series_that_is_short_or_has_ended_is_named(tmp_path):
    frame = sales()
    ended = frame[(frame["item"] == 12) & (frame.date < FIRST_DAY + pd.Timedelta(days=30))]
    ended = ended.assign(sales=ended.sales.mask(ended.date > FIRST_DAY + pd.Timedelta(days=24)))
    short = frame[(frame["item"] == 3) & (frame.date >= FIRST_DAY + pd.Timedelta(days=DAYS - 1))]
    frame = pd.concat([frame[frame["item"] == 7], ended, short])
    _, data = published(tmp_path, frame, resample={"fill": {"*": "forward"}})
    for latest in (data.latest, lambda: data.transform.latest(frame)):
        with pytest.warns(UserWarning, match="series") as caught:
            assert [data.series[own] for own in latest()["series"]] == [("north", "7"), ("south", "7"), ("north", "12")]
        assert [str(each.message) for each in caught] == [
            'Left out 1 series whose last run is shorter than 2 rows: "south, 3".',
            'The last target of 1 series is older than that of the others: "north, 12".',
        ]


def test_a_new_series_is_served_and_named(data):
    frame = sales()
    with pytest.warns(UserWarning, match='never saw these series.*"west, 7"'):
        batch = data.transform.latest(frame[frame["item"] == 7].replace({"store": {"south": "west"}}))
    table = data.to_frame(batch, np.zeros((2, STEPS))).to_pandas()
    assert table[KEYS].drop_duplicates().to_numpy().tolist() == [["north", 7], ["west", 7]]


def test_predictions_that_cannot_be_placed_are_refused(data):
    batch = next(iter(data.loader(batch_size=4)))
    with pytest.raises(InputError, match="ids=True"):
        data.to_frame(batch, batch["target"])
    with pytest.raises(InputError, match="needs its series"):
        data.transform.inverse_target(batch["target"])
    with pytest.raises(InputError, match="shape"):
        data.to_frame(data.latest(), np.zeros((STEPS, 4)))


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "W-WED", "h"])
@pytest.mark.parametrize("window", [{}, {"horizon": 2, "step": 2}])
def test_forecasts_are_dated_as_the_rows_go_on(tmp_path, frequency, window):
    dates = pd.date_range("2020-01-01", periods=20, freq=frequency)
    pd.DataFrame({"t": dates[:13], "y": range(13)}).to_csv(tmp_path / "in.csv", index=False)
    source = {"path": tmp_path / "in.csv", "time": "t", "target": "y"}
    data = batchloom.open(run(tmp_path, source=source, window={"length": 2, "target_length": 3, **window}).result.store)
    table = data.to_frame(data.latest(), [[1, 2, 3]])
    assert table.to_pydict() == {"t": [*(dates[14:19:2] if window else dates[13:16])], "y": [1, 2, 3]}


@pytest.fixture(scope="module", params=["filled by the grid", "filled forward"])
def transform(request, tmp_path_factory):
    changes = {"source": {"on_missing": "forward"}, "resample": {"fill": {}}} if "forward" in request.param else {}
    return published(tmp_path_factory.mktemp("shops"), sales(), **changes)[1].transform


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=25)
@given(day=st.integers(12, DAYS - 8), seed=st.integers(1, 1000))
@pytest.mark.slow
def test_rows_after_a_windows_last_input_change_none_of_its_inputs_but_future(transform, day, seed):
    frame, other, cut = sales(), sales(seed), FIRST_DAY + pd.Timedelta(days=day)
    changed = pd.concat([frame[frame.date <= cut], other[other.date > cut]], ignore_index=True)

    def windows_until_the_cut(rows):
        fields, found = transform.fields(rows), {}
        names = rows[KEYS].drop_duplicates().itertuples(index=False)
        # Windows end at each day of a series from its second to its last with a target.
        at = 0
        for store, item in names:
            first = rows.date[(rows.store == store) & (rows["item"] == item)].min()
            ends = pd.date_range(first, FIRST_DAY + pd.Timedelta(days=DAYS - 1))[1:]
            found[store, item] = {name: fields[name][at : at + (ends <= cut).sum()] for name in PAST}
            at += len(ends)
        assert at == len(fields["x"])
        return found

    before, after = windows_until_the_cut(frame), windows_until_the_cut(changed)
    for name in before:
        assert_same(before[name], after[name])


def test_without_windows_a_monday_is_filled_forward_from_friday_as_in_the_store(tmp_path):
    frame = pd.DataFrame({"t": pd.bdate_range("2024-01-01", periods=20), "v": np.arange(20.0), "y": 1})
    frame.loc[[5, 10], "v"] = np.nan
    frame.to_csv(tmp_path / "in.csv", index=False)
    store = run(tmp_path, source={"path": tmp_path / "in.csv", "time": "t", "target": "y", "on_missing": "forward"})
    assert store["train/0/x"][[5, 10], 0].tolist() == [4, 9]
    np.testing.assert_array_equal(batchloom.open(store.result.store).transform(frame), store["train/0/x"])


@pytest.mark.filterwarnings("ignore:Left out")
def test_a_row_with_only_some_of_its_targets_is_dropped_as_in_the_store(tmp_path):
    rows = {"shop": ["a"] * 5 + ["b"] * 5, "day": [*range(5)] * 2, "price": [1.0] * 10}
    rows |= {"y": [1, 2, 3, None, None] * 2, "z": [1, 2, 3, 4, None, 1, 2, 3, None, None]}
    source = {"series": "shop", "time": "day", "target": ["y", "z"], "future": "price", "on_missing": "drop"}
    published = run(tmp_path, source=source | {"path": write_csv(tmp_path / "a.csv", **rows)}, window={"length": 1})
    data = batchloom.open(published.result.store)
    assert data.transform.latest(rows)["series"].tolist() == data.latest()["series"].tolist() == [1]


@pytest.mark.filterwarnings("ignore:Left out")
def test_a_series_that_has_ended_gets_no_window_under_history_either(tmp_path):
    rows = {"shop": ["a"] * 3 + ["b"] * 9, "day": [*range(3), *range(9)], "sold": [1.0] * 12}
    published = run(
        tmp_path,
        source={"path": write_csv(tmp_path / "a.csv", **rows), "series": "shop", "time": "day", "target": "sold"},
        resample={"every": 1, "fill": {"sold": 0}, "max_fill": 2},
        history=[{"aggregate": {"before": "sum(sold)"}}],
        window={"length": 1},
    )
    data = batchloom.open(published.result.store)
    assert data.transform.latest(rows)["series"].tolist() == data.latest()["series"].tolist() == [1]


@pytest.mark.parametrize("tables", [{}, {"resample": {"every": 1}}])
def test_a_future_may_be_made_from_a_column_that_is_constant_in_each_series(tmp_path, tables):
    frame = pd.DataFrame({"day": np.arange(20) // 2, "shop": ["a", "b"] * 10, "state": ["CA", "TX"] * 10, "sold": 1})
    frame = frame.drop(columns="day").assign(item=7, d="d_" + frame.day.astype(str))
    frame.to_csv(tmp_path / "in.csv", index=False)
    calendar = write_csv(
        tmp_path / "days.csv", d=[f"d_{day}" for day in range(15)], day=range(15), ca=range(15), tx=range(100, 115)
    )
    entries = [{"join": calendar, "on": "d"}, {"derive": {"snap": "if(state = 'CA', ca, tx)"}}]
    source = {"path": tmp_path / "in.csv", "time": "day", "target": "sold", "future": "snap"}
    source["series"] = ["shop", "item"]
    window = {"length": 3, "target_length": 2}
    store = run(tmp_path, source=source | {"features": "sold"}, preprocess=entries, window=window, **tables)
    data = batchloom.open(store.result.store)
    assert data.latest()["future"][..., 0].tolist() == [[10, 11], [110, 111]]
    data.transform.save(tmp_path / "transform.json")
    assert_same(batchloom.load_transform(tmp_path / "transform.json").latest(frame), data.latest())


@pytest.mark.filterwarnings("error")
def test_the_time_of_an_event_that_is_yet_to_come_is_not_made_up(tmp_path):
    path = write_csv(tmp_path / "a.csv", t=[1, 2, 10, 50], y=[1, 2, 3, 4])
    window = {"events": True, "length": 2, "target_length": 2}
    data = batchloom.open(run(tmp_path, source={"path": path, "time": "t", "target": "y"}, window=window).result.store)
    for batch in (data.latest(), data.transform.latest(path)):
        assert data.to_frame(batch, np.array([[5.0, 6.0]])).to_pydict() == {"t": [None, None], "y": [5, 6]}
    batch = next(iter(data.loader("train", batch_size=1, ids=True)))
    assert data.to_frame(batch, batch["target"]).to_pydict() == {"t": [10, None], "y": [3, 4]}
