"""Tables as loggers, spreadsheets and data services write them."""

import datetime

import numpy as np
import pytest

from tests.storage.sources.parsing import parse, refusal, saved

VALUES = [[row + 0.5, 2.0 * row] for row in range(12)]
ROWS = "".join(f"2024-01-{row + 1:02},{a},{b}\n" for row, (a, b) in enumerate(VALUES))


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("day,speed,load\n,km/h,kW\n", ["day", "speed", "load"]),
        ("A title\nday,speed,load\nday,km/h,kW\n,Avg,Max\n", ["day", "speed", "load"]),
        ("Price,Close,Volume\nTicker,ACME,ACME\nDate,,\n", ["Date", "Close", "Volume"]),
        (",Close,Close\n,ACME,BOLT\nDate,,\n", ["Date", "Close ACME", "Close BOLT"]),
    ],
)
def test_a_header_may_have_several_rows(tmp_path, header, names):
    rows = sum("," in line for line in header.splitlines())
    parsed = parse(saved(tmp_path, header + ROWS), time=names[0], header_rows=rows)
    assert (list(parsed.layout.numbers), parsed.x.tolist()) == (names[1:], VALUES)


@pytest.mark.parametrize("units", ["d,km/h,kW", ",[knots],(°C)", ",-,-", "UTC,%,", "(1),(2),(3)"])
@pytest.mark.parametrize("time", ["day", 0])
def test_a_row_of_units_is_passed_over(tmp_path, units, time):
    parsed = parse(saved(tmp_path, f"day,speed,load\n{units}\n" + ROWS), time=time)
    assert (parsed.layout.numbers, parsed.x.tolist(), parsed.skipped) == (("speed", "load"), VALUES, [])


@pytest.mark.parametrize(("words", "rows"), [(",ACME,BOLT", 2), ("d,km/h,kW\n,Avg,Max", 3)])
def test_other_words_below_the_names_are_refused_with_the_setting(tmp_path, words, rows):
    path = saved(tmp_path, f"day,speed,load\n{words}\n" + ROWS)
    assert f"source.header_rows = {rows}" in refusal(path, time="day")


def test_a_first_row_of_data_is_not_taken_for_units(tmp_path):
    assert "line 2" in refusal(saved(tmp_path, "sex,age\nm,-\n" + "f,30\n" * 9), label="sex")
    for missing in ("N/A", "-"):
        content = f"a,b\n{missing},{missing}\n" + "1,2\n" * 9
        assert len(parse(saved(tmp_path, content), missing=["-"]).x) == 10


@pytest.mark.parametrize("block_bytes", [1, 10_000])
@pytest.mark.parametrize("totals", ["Total,72,132\n", ",,\nSumme:,72.01,11", "Grand total,,132\n"])
def test_a_last_row_that_adds_up_the_others_is_passed_over(tmp_path, totals, block_bytes):
    parsed = parse(saved(tmp_path, "day,speed,load\n" + ROWS + totals), block_bytes, time="day")
    assert (parsed.x.tolist(), parsed.skipped, parsed.warnings) == (VALUES, [], [])


def test_totals_keep_their_row_number_where_bad_rows_are_skipped(tmp_path):
    parsed = parse(saved(tmp_path, "day,speed,load\n" + ROWS + "Total,72,132\n"), time="day", on_bad_row="skip")
    assert [row[:2] for row in parsed.skipped] == [(12, 14)]


def test_a_row_of_data_is_not_taken_for_a_second_header_row(tmp_path):
    assert "source.header_rows" in refusal(saved(tmp_path, "day,speed,load\n" + ROWS), time="day", header_rows=2)


@pytest.mark.parametrize(
    "comments",
    [
        "# Free to use, with credit, for any purpose\n#\n",
        "#free, with credit, always\n",
        '# a 5" gauge; read daily; by hand\n# "unclosed, quote\n#\n',
        "% one, two, three\n",
        "# one, two, three\n# a b c d e f\n" * 150,
        "#\tstation\t7\n" * 30,
    ],
)
@pytest.mark.parametrize("time", ["day", 0])
def test_comments_are_not_taken_for_the_header(tmp_path, comments, time):
    parsed = parse(saved(tmp_path, comments + "day,speed,load\n" + ROWS), time=time)
    assert (parsed.layout.numbers, parsed.x.tolist()) == (("speed", "load"), VALUES)


def test_the_last_comment_may_be_the_header(tmp_path):
    content = "# Free to use, with credit, for any purpose\n" * 40 + "# day,speed,load\n" + ROWS
    assert parse(saved(tmp_path, content), time=0).layout.numbers == ("speed", "load")


def test_a_title_above_a_header_that_is_a_comment_is_passed_over(tmp_path):
    assert parse(saved(tmp_path, "Run seven\n# a b c\n1 2 3\n4 5 6\n")).layout.numbers == ("a", "b", "c")


def test_a_comment_above_two_columns_without_a_header_costs_no_column(tmp_path):
    assert parse(saved(tmp_path, "# readings\n1,2\n3,4\n5,6\n")).x.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_rows_that_start_with_a_hash_are_data(tmp_path):
    content = "".join(f"#{row:06x},{row}\n" for row in range(40)) + "red,40\n"
    assert parse(saved(tmp_path, content), label=0).x[:, 0].tolist() == list(range(41))


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["$833.00", "$1,234.00", "-$5.10", "$-5.10", "($2,000.50)", "$ (3.00)"], [833, 1234, -5.1, -5.1, -2000.5, -3]),
        (["1.234,50 €", "7,25\u00a0€", "-3 €"], [1234.5, 7.25, -3]),
        (["USD 12.50", "USD 1,000,000", "7"], [12.5, 1e6, 7]),
        (["12%", "7%", "0.5 %", "-110%", "0.25"], [0.12, 0.07, 0.005, -1.1, 0.25]),
        ([" $   12.50 ", " $ -   ", "$1,000.00"], [12.5, 0, 1000]),
        (["₹1,23,456", "₹12,34,567.50", "₹5"], [123456, 1234567.5, 5]),
        (["12,5 %", "7 %"], [0.125, 0.07]),
    ],
)
@pytest.mark.parametrize("header", ["n;v\n", ""])
def test_money_and_percentages_are_numbers(tmp_path, written, values, header):
    content = header + "".join(f"{row};{value}\n" for row, value in enumerate(written))
    assert parse(saved(tmp_path, content), block_bytes=1000).x[:, 1].tolist() == values


def test_a_thousands_separator_that_first_shows_late_is_read_where_it_is_clear(tmp_path):
    content = "v\tw\n" + "$5\t1\n" * 20_000 + "$1,234.50\t1\n"
    assert parse(saved(tmp_path, content), block_bytes=1 << 20).x[-1, 0] == 1234.5


def test_two_currencies_in_a_column_are_refused(tmp_path):
    assert '"€6.00"' in refusal(saved(tmp_path, "n,v\n1,$5.00\n2,€6.00\n3,$7.00\n"))


def test_percentages_above_plain_numbers_are_names(tmp_path):
    assert parse(saved(tmp_path, "5%,50%,95%\n1,2,3\n4,5,6\n")).layout.numbers == ("5%", "50%", "95%")


@pytest.mark.parametrize("time", [["YEAR", "DOY"], ["DOY", "YEAR"]])
def test_a_year_and_a_day_of_the_year_are_one_time(tmp_path, time):
    parsed = parse(saved(tmp_path, "YEAR,DOY,v\n2023,365,1\n2024,2,1\n2024,60,1\n"), time=time, block_bytes=1)
    days = np.concatenate([block.times[parsed.layout.time_key]["iso"] for block in parsed.blocks]).astype(
        "datetime64[D]"
    )
    assert days.tolist() == [datetime.date(2023, 12, 31), datetime.date(2024, 1, 2), datetime.date(2024, 2, 29)]
