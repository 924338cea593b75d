import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchloom import InputError
from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.columns import to_block
from batchloom.core.settings import Source

MOMENT = datetime.datetime(2024, 3, 25, 15, 7, 9)


def readings(*columns, names="abcdef", **settings):
    table = pa.table(list(map(pa.array, columns)), names=list(names)[: len(columns)])
    source = Source(time=table.column_names, **settings)
    layout = Layout(time=source.time)
    return {key: times.tolist() for key, times in to_block(table, layout, source).times[layout.time_key].items()}


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-25 15:07:09",
        "2024-03-25T15:07:09.000000000Z",
        "2024-03-25T17:07:09+02:00",
        "2024-03-25 09:37:09 -0530",
        "2024-03-25 16:07:09 CET",
        "2024/3/25 15:07:09",
        "25.03.2024 15:07:09",
        "25/03/24 15.07.09",
        "3/25/2024 3:07:09 PM",
        "3/25/2024, 3:07:09\u202fpm",
        "25-Mar-2024 15:07:09",
        "March 25th, 2024 15:07:09",
        "Mon, 25 Mar 2024 15:07:09 GMT",
        "Mon Mar 25 15:07:09 2024",
        "20240325T150709Z",
        "20240325150709",
    ],
)
def test_the_usual_spellings_need_no_format(text):
    assert list(readings([text, "", "NA"]).values()) == [[MOMENT, None, None]]


@pytest.mark.parametrize("text", ["2024-04", "Apr 2024", "04/2024", "2024Q2", "2024-04-01", "20240401"])
def test_a_period_is_its_first_day(text):
    assert readings([text]) == {"iso": [datetime.datetime(2024, 4, 1)]}


def test_both_orders_are_kept_until_a_date_rules_one_out():
    days = [datetime.datetime(2024, 2, 1), datetime.datetime(2024, 2, 13)]
    assert readings(["01/02/2024"]) == {"day-first": days[:1], "month-first": [datetime.datetime(2024, 1, 2)]}
    assert readings(["01/02/2024", "13/02/2024"]) == {"day-first": days}
    assert readings(["01/02/2024"], time_format="day-first") == {"iso": days[:1]}


def test_a_change_to_daylight_saving_leaves_no_gap():
    first, second = readings(["2024-03-31 01:30+01:00", "2024-03-31 03:30+02:00"])["iso"]
    assert second - first == datetime.timedelta(hours=1)


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ([[2024], [3], [25], [15], [7], [9]], "abcdef"),
        ([["9"], ["3.0"], [25.0], [2024], [15], [7]], ["second", "Month", "Day", "Year", "hour", "minute"]),
        ([["25.03.2024"], ["15:07:09"]], "ab"),
        ([[MOMENT.date()], [MOMENT.time()]], "ab"),
    ],
)
def test_a_time_may_be_spread_over_columns(columns, names):
    assert list(readings(*columns, names=names).values()) == [[MOMENT]]


def test_plain_numbers_are_a_counter_unless_told_otherwise():
    assert readings([str(2**53 + 1), "2"]) == {"counter": [2**53 + 1, 2]}
    assert readings(["0.5", "1"]) == {"counter": [0.5, 1]}
    assert list(readings(range(20_240_101, 20_240_301))) == ["counter"]
    assert readings([20240325], time_format="counter") == {"counter": [20240325]}
    seconds = int(MOMENT.replace(tzinfo=datetime.UTC).timestamp())
    assert readings([seconds], time_format="unix") == readings([seconds * 1000], time_format="unix-ms")
    assert readings([seconds], time_format="unix") == {"iso": [MOMENT]}


def test_a_marker_is_no_time():
    np.testing.assert_array_equal(readings(["1", "-9999"], missing=[-9999])["counter"], [1, np.nan])
    assert readings(["2024-03-25 15:07:09", "-9999"], missing=[-9999]) == {"iso": [MOMENT, None]}
    assert readings(["", "NA"]) == {}


@pytest.mark.parametrize("bad", ["2023-02-29", "2024-13-01", "2024-01-01 25:00", "yesterday", "7"])
def test_a_value_that_is_no_date_is_named(bad):
    with pytest.raises(InputError, match=f'row 2, column "a": "{bad}" is not a time'):
        readings(["2024-01-01", bad, "2024-01-03"])


@pytest.mark.parametrize("time_format", ["dd.mm.yyyy", "%Q", "%d%d", "%Y%"])
def test_a_format_that_is_none_is_refused(time_format):
    with pytest.raises(InputError, match="is not a format"):
        readings(["1"], time_format=time_format)


@settings(max_examples=100)
@given(
    st.lists(st.datetimes(datetime.datetime(1969, 1, 1), datetime.datetime(2068, 12, 31)), min_size=1, max_size=5),
    st.sampled_from(["%d.%m.%Y %H:%M:%S.%f", "%m/%d/%y %I:%M %p", "%Y-%j", "%A, %d %B %Y", "%Y年%m月%d日", "%y%m%d%H"]),
)
def test_a_format_reads_as_strptime_does(moments, time_format):
    texts = [moment.strftime(time_format) for moment in moments]
    expected = [datetime.datetime.strptime(text, time_format) for text in texts]
    assert readings(texts, time_format=time_format) == {"iso": expected}


@settings(max_examples=200)
@given(st.integers(0, 32), st.integers(0, 13), st.sampled_from([1900, 2000, 2023, 2024]), st.integers(0, 23))
def test_a_date_is_taken_only_if_the_calendar_has_it(day, month, year, hour):
    expected = {}
    for order, parts in (("day-first", (month, day)), ("month-first", (day, month))):
        try:
            expected[order] = [datetime.datetime(year, *parts, hour)]
        except ValueError:
            continue
    assert readings([f"{day}/{month}/{year} {hour}:00"], on_bad_row="skip") == expected
