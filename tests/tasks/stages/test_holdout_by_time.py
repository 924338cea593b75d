import datetime

import numpy as np
import pytest

from batchloom import InputError
from tests.support import run


def days(numbers):
    return [str(datetime.date(2024, 1, 1) + datetime.timedelta(int(number))) for number in numbers]


def rows_of(store):
    return {name: store[f"{name}/0/row"].tolist() for name in store.attrs["subsets"]}


@pytest.fixture
def panel(table):
    """Makes a source with a row for each series and day, from each series' days."""

    def source(*of_series, counter=False, **columns):
        time = np.concatenate(of_series)
        shop = np.repeat(np.arange(len(of_series)), list(map(len, of_series)))
        columns = {"day": time if counter else days(time), "shop": shop, "y": time} | columns
        return table(x=range(len(time)), **columns) | {"time": "day", "series": "shop", "target": "y"}

    return source


def test_a_span_is_one_cut_for_all_series_back_from_the_newest_time(tmp_path, panel):
    store = run(tmp_path, source=panel(range(20), range(5, 16)), holdout={"validation": "1w", "test": "3d"})
    day = np.array([*range(20), *range(5, 16)])
    found = {name: sorted(day[rows]) for name, rows in rows_of(store).items()}
    assert found["test"] == [17, 18, 19]
    assert found["validation"] == sorted([*range(10, 17), *range(10, 16)])
    assert (len(found["train"]), store.warnings) == (15, "")


@pytest.mark.parametrize("test", ["4d", {"rows": 4}])
def test_rows_that_wait_for_their_target_are_not_counted_and_not_fitted_on(tmp_path, panel, test):
    source = panel(range(20), y=[*range(15), *[None] * 5])
    store = run(tmp_path, source=source, window={"length": 2}, holdout={"test": test})
    assert rows_of(store) == {"train": [*range(2, 11)], "test": [11, 12, 13, 14]}
    assert store["statistics/max"].tolist() == [10, 10]


def test_rows_are_the_last_of_each_series_however_they_come(tmp_path, panel):
    source = panel([3, 1, 4, 0, 2], [4, 3, 2, 1, 0])
    store = run(tmp_path, source=source, holdout={"validation": {"rows": 1}, "test": {"rows": 2}})
    assert rows_of(store) == {"train": [1, 3, 8, 9], "validation": [4, 7], "test": [0, 2, 5, 6]}


@pytest.mark.parametrize("test", ["2024-01-16", "5d", {"rows": 5}, 0.25])
@pytest.mark.parametrize("validation", ["2024-01-13", "72h", {"rows": 3}, 0.15])
def test_every_kind_of_cut_follows_every_other_and_a_gap_lies_before_them(tmp_path, panel, validation, test):
    holdout = {"validation": validation, "test": test, "gap": "2d"}
    store = run(tmp_path, source=panel(range(20)), holdout=holdout)
    assert rows_of(store) == {"train": [*range(10)], "validation": [12, 13, 14], "test": [*range(15, 20)]}
    assert (store.attrs["left_out"], store["statistics/max"].tolist()) == ({"examples in the gap": 2}, [9])


@pytest.mark.parametrize("gap", [2, {"rows": 2}])
def test_a_counter_takes_a_gap_as_a_number(tmp_path, panel, gap):
    store = run(tmp_path, source=panel(range(10), counter=True), holdout={"test": "7", "gap": gap})
    assert rows_of(store) == {"train": [0, 1, 2, 3, 4], "test": [7, 8, 9]}


def test_the_usual_protocol_of_long_forecasts_gives_its_windows_without_a_warning(tmp_path, table):
    source = table(y=range(14_400)) | {"target": "y"}
    holdout = {"validation": {"rows": 2880}, "test": {"rows": 2880}}
    store = run(tmp_path, source=source, window={"length": 336, "target_length": 96}, holdout=holdout)
    assert [subset["examples"] for subset in store.attrs["subsets"].values()] == [8209, 2785, 2785]
    assert (store.attrs["left_out"], store.warnings) == ({"windows across two subsets": 2 * 95}, "")


@pytest.mark.parametrize(
    ("counter", "holdout", "message"),
    [
        (True, {"test": "28d"}, "is a span, and the time column is a plain counter"),
        (False, {"test": "3d", "gap": 2}, 'Give a span such as "2d"'),
        (False, {"test": "3 months", "by": "time"}, "is not a date or a span"),
        (False, {"test": "3d", "by": "series"}, 'cannot be combined with by = "series"'),
        (False, {"test": {"rows": 0}}, "must be greater than or equal to 1"),
        (False, {"test": "99999999999w"}, "no example to train on"),
        (False, {"gap": "1d"}, "holdout.gap has no effect"),
    ],
)
def test_a_cut_that_does_not_fit_the_time_column_is_refused(tmp_path, panel, counter, holdout, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, source=panel(range(10), counter=counter), holdout=holdout)


@pytest.mark.parametrize(("second", "counter"), [(range(100), False), (range(60, 100), False), (range(40), True)])
def test_rows_of_series_that_end_together_or_count_on_their_own_are_no_doubt(tmp_path, panel, second, counter):
    source = panel(range(100), second, counter=counter)
    assert not run(tmp_path, source=source, window={"length": 3}, holdout={"test": {"rows": 8}}).warnings


@pytest.mark.parametrize("by", ["label", "random"])
def test_a_series_may_be_on_both_sides_where_that_is_asked_for(tmp_path, table, by):
    source = table(x=range(40), user=np.arange(40) // 8, y=np.arange(40) % 2) | {"series": "user", "label": "y"}
    assert not run(tmp_path, source=source, holdout={"test": 0.25, "by": by}).warnings


def test_a_first_night_of_one_date_holds_out_its_last_rows_and_the_next_night_none_that_was_trained_on(tmp_path, table):
    def night(days):
        return run(tmp_path, source=table(day=days, x=range(len(days))) | {"time": "day"}, holdout={"test": 0.2})

    assert night(["2024-01-01"] * 10)["test/0/row"].tolist() == [8, 9]
    second = night(["2024-01-01"] * 10 + ["2024-01-02"] * 10)
    assert (second["test/0/row"].tolist(), second.warnings) == (list(range(10, 20)), "")


@pytest.mark.parametrize("dated", [True, False])
def test_events_that_are_counted_keep_the_gap_of_their_label_delay(tmp_path, table, dated):
    times = [day // 2 for day in range(20)]
    source = table(
        day=[f"2024-01-{day + 1:02}" for day in times] if dated else times, x=range(20), kind=["a", "b"] * 10
    )
    source |= {"time": "day", "label": "kind", "label_delay": "2d" if dated else 2}
    store = run(tmp_path, source=source, window={"length": 1, "events": True}, holdout={"test": {"rows": 4}})
    assert (store["test/0/row"].tolist(), store["train/0/row"].max()) == ([12, 13, 14, 15], 7)
