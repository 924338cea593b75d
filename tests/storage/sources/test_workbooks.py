from datetime import date, datetime, timedelta

import numpy as np
import pytest

import batchloom
from batchloom import InputError
from batchloom.storage import sources
from batchloom.storage.sources import workbooks
from tests import support
from tests.storage.sources.parsing import as_workbook, parse, refusal, saved, source_of, zipped

TABLE = [["v", "kind"], [1.5, "a"], [2, 7]]


def workbook(folder, options=None, **sheets):
    return saved(folder, as_workbook(options, **sheets), "t.xlsx")


@pytest.mark.parametrize("date_1904", [False, True])
def test_dates_and_times_are_read_in_both_date_systems(tmp_path, date_1904):
    stamps = [datetime(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5)]
    rows = [["at", "day", "clock", "v"], *([stamp, date(2024, 1, 2), None, 1] for stamp in stamps)]

    def fill(book, sheet):
        for number, stamp in enumerate(stamps, 1):
            sheet.write_datetime(number, 2, stamp.time(), book.add_format({"num_format": "hh:mm:ss"}))
        return rows

    path = workbook(tmp_path, {"date_1904": date_1904}, Data=fill)
    for columns in (["at"], ["day", "clock"]):
        (block,) = parse(path, 10_000, time=columns, features=["v"]).blocks
        assert [times.tolist() for own in block.times.values() for times in own.values()] == [stamps]


def test_dates_that_have_lost_their_format_are_a_doubt(tmp_path):
    path = workbook(tmp_path, Data=[["day", "step", "v"], [45_292, 1, 1], [45_293, 2, 2]])
    assert "may be dates" in parse(path, time="day").doubts["serial-dates"]
    assert parse(path, time="step").warnings == parse(path, time="day", time_format="counter").warnings == []


def test_errors_are_missing_flags_are_numbers_and_durations_are_seconds(tmp_path):
    def fill(book, sheet):
        sheet.write_formula(1, 0, "=1/0", None, "#DIV/0!")
        sheet.write_formula(2, 0, "=1+1", None, 2)
        sheet.write_datetime(1, 2, timedelta(hours=30), book.add_format({"num_format": "[h]:mm"}))
        return [["a", "b", "c"], [None, True], [None, False, 0.1 + 0.7]]

    np.testing.assert_array_equal(parse(workbook(tmp_path, Data=fill)).x, [[np.nan, 1, 108_000], [2, 0, 0.1 + 0.7]])


def test_a_table_is_found_below_a_title_and_a_bad_cell_is_named_by_its_row(tmp_path):
    rows = [[], [None, "Report"], [], [None, "v\nin kg", "kind"], *[[None, 1, "a\tb"]] * 5, [None, "oops", "a"]]
    path = workbook(tmp_path, Data=rows)
    assert 't.xlsx, line 10, column "v in kg": "oops"' in refusal(path, label="kind")
    assert parse(path, label="kind", on_bad_row="skip").labels[:5] == ["a\tb"] * 5


def test_a_merged_cell_stands_for_each_of_its_rows(tmp_path):
    def fill(book, sheet):
        sheet.merge_range(1, 2, 2, 2, "a")
        return [[None, "v", "kind"], [None, 1], [None, 2], [None, 3, "b"]]

    assert parse(workbook(tmp_path, Data=fill), label="kind").labels == ["a", "a", "b"]


def test_a_number_is_not_misread_beside_text_with_decimal_commas(tmp_path):
    path = workbook(tmp_path, Data=[["v", "w"], ["1,5", "2,5"], ["3,5", 1.234]])
    assert "source.decimal" in refusal(path)
    assert parse(path, decimal=",").x.tolist() == [[1.5, 2.5], [3.5, 1.234]]


@pytest.mark.parametrize("sheet", ["Feb", "feb ", 1])
def test_sheet_chooses(tmp_path, sheet):
    parsed = parse(workbook(tmp_path, Jan=[["v", "kind"], [9, "z"]], Feb=TABLE), sheet=sheet, label="kind")
    assert (parsed.x.tolist(), parsed.labels, parsed.warnings) == ([[1.5], [2]], ["a", "7"], [])


def test_without_sheet_the_first_table_is_read_and_another_with_its_columns_is_a_doubt(tmp_path):
    assert parse(workbook(tmp_path, Empty=[], Jan=TABLE, Notes=[["By", "me"]]), label="kind").warnings == []
    continued = workbook(tmp_path, First=TABLE, Rest=[[3, "a"], [4, "a"]])
    assert 'not "Rest"' in parse(continued, label="kind").doubts["unread-data"]
    path = workbook(tmp_path, Cover=[["Sales"]], Jan=TABLE, Feb=TABLE)
    assert 'the sheet "Jan" is read, and not "Feb"' in parse(path, label="kind").doubts["unread-data"]
    assert "source.sheet" in refusal(path, label="other")
    assert 'Did you mean "Feb"' in refusal(path, sheet="Febr")


def test_a_stray_cell_far_from_the_table_is_refused(tmp_path):
    def fill(book, sheet):
        sheet.write(1_000_000, 16_000, "x")
        return TABLE

    assert "past the limits of a workbook" in refusal(workbook(tmp_path, Data=fill))


def test_text_that_is_named_xls_is_text(tmp_path):
    assert parse(saved(tmp_path, "a\tb\n1\t2\n", "t.xls")).x.tolist() == [[1, 2]]


@pytest.mark.parametrize(("results", "is_doubted"), [((0, 0), True), (("", ""), True), ((0, 4), False)])
def test_formulas_that_were_never_calculated_are_a_doubt(tmp_path, results, is_doubted):
    def fill(book, sheet):
        for row, result in enumerate(results, 1):
            sheet.write_formula(row, 1, f"=A{row + 1}*2", None, result)
        return [["a", "b"], [0], [2]]

    path = workbook(tmp_path, Notes=[["=1+1"]], Data=fill)
    assert ("column B" in parse(path).doubts.get("uncalculated-formulas", "")) == is_doubted


def test_a_merged_cell_of_an_open_document_stands_for_each_of_its_rows(tmp_path):
    def cell(text, more=""):
        return f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'

    rows = [
        cell("v") + cell("w") + cell("kind"),
        cell(1, 'table:number-columns-repeated="2"') + cell("a", 'table:number-rows-spanned="2"'),
        cell(2) + cell(2) + "<table:covered-table-cell/>",
        cell(3) + cell(3) + cell("b"),
    ]
    spaces = (
        f'xmlns:{each}="urn:oasis:names:tc:opendocument:xmlns:{each}:1.0"' for each in ("office", "table", "text")
    )
    content = (
        f'<office:document-content {" ".join(spaces)}><office:body><office:spreadsheet><table:table table:name="S">'
        '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
        + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        + "</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    members = {"mimetype": "application/vnd.oasis.opendocument.spreadsheet", "META-INF/manifest.xml": "<m/>"}
    path = saved(tmp_path, zipped(members | {"content.xml": content}), "t.ods")
    assert parse(path, label="kind").labels == ["a", "a", "b"]


def test_a_stray_cell_far_below_the_table_is_no_row(tmp_path):
    def fill(book, sheet):
        sheet.write(20_000, 0, 7)
        return TABLE

    assert "row 20,001 comes after 19,997 empty rows" in refusal(workbook(tmp_path, Data=fill), label="kind")


def test_times_that_have_drifted_are_rounded_and_true_fractions_stay(tmp_path):
    short, half = datetime(2024, 1, 1, 3, 59, 59, 996_000), datetime(2024, 1, 1, 4, 0, 0, 500_000)
    path = workbook(tmp_path, Data=[["hour", "exact"], [short, short], [datetime(2024, 1, 1, 5), half]])
    source = source_of(path)
    assert workbooks.sample(sources.find_inputs(source)[0], source).to_pydict() == {
        "hour": ["2024-01-01 04:00:00", "2024-01-01 05:00:00"],
        "exact": [str(short), str(half)],
    }


def test_dates_without_their_format_are_a_doubt_under_entries_too(tmp_path):
    path = workbook(tmp_path, Data=[["day", "v"], [45_292, 1], [45_293, 2]])
    with pytest.raises(InputError, match="serial-dates"):
        support.run(tmp_path, source={"path": path, "time": "day"}, preprocess=[{"where": "v > 0"}])


@pytest.mark.parametrize("rule", [{"encode": "codes"}, {"encode": "hash", "buckets": 1000}])
def test_a_category_with_a_line_break_is_served_as_it_is_stored(tmp_path, rule):
    path = workbook(tmp_path, data=[["a", "c"], [1, "two\nlines"], [2, "one"]])
    store = support.run(tmp_path, source={"path": path}, columns={"c": rule})
    transform, record = batchloom.open(store.result.store).transform, {"a": 1, "c": "two\nlines"}
    assert transform.fields([record])["codes"][0] == transform.one(record)["codes"] == store["train/0/codes"][0]
