"""Values as people type them give what clean ones give, or a message that names the cause."""

import json

import numpy as np
import pytest

from batchloom import InputError
from batchloom.core.columns import arrow
from batchloom.core.columns.coding import to_coded
from batchloom.core.columns.numbers import parse_numbers
from batchloom.core.columns.values import read_as
from batchloom.core.settings import SourceToRead
from tests.storage.sources.parsing import as_workbook, parse, saved
from tests.storage.sources.test_hard_cases import labels, run

WRITERS = {
    ".csv": lambda rows: "".join(";".join(map(str, row)) + "\n" for row in rows),
    ".jsonl": lambda rows: "".join(json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:]),
    ".xlsx": lambda rows: as_workbook(Data=rows),
}


def wide(text):
    return "".join(chr(ord(letter) + 0xFEE0) for letter in text)


@pytest.fixture(params=[[], [{"where": "v > -1e9"}]], ids=["plain", "with entries"])
def entries(request):
    return request.param


@pytest.fixture(params=WRITERS)
def publish(request, tmp_path, entries):
    def publish(*files, tables=None, **source):
        contents, tables = map(WRITERS[request.param], files), {"preprocess": entries, **(tables or {})}
        return run(tmp_path, *contents, suffix=request.param, sizes=None, tables=tables, **source)

    return publish


def column(*values):
    return [["n", "v"], *enumerate(values)]


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["(77.08)", "(1,234.50)", 3.5], [-77.08, -1234.5, 3.5]),
        ([120, "(77)", 35], [120, -77, 35]),
        ([wide("229.97"), wide("-5"), wide("12")], [229.97, -5, 12]),
    ],
    ids=["brackets", "whole brackets", "full width"],
)
def test_brackets_and_full_width_digits_are_numbers(publish, written, values):
    assert publish(column(*written)).x()[:, 1].tolist() == np.float32(values).tolist()


def test_brackets_show_a_decimal_comma_and_may_stand_in_the_first_row(tmp_path):
    assert parse(saved(tmp_path, "n;v\n1;(77,08)\n2;(1.234,50)\n")).x[:, 1].tolist() == [-77.08, -1234.5]


@pytest.mark.parametrize("ids", [["(415)", "(212)"], ["(3,4)", "(5,6)"], [wide("007"), wide("012")]], ids=ascii)
def test_ids_that_could_be_read_as_numbers_stay_text(tmp_path, entries, ids):
    content = f"id;v\n{ids[0]};1.5\n{ids[1]};2.5\n"
    assert run(tmp_path, content, carry="id", tables={"preprocess": entries})["train/0/id"].tolist() == ids


def test_a_superscript_is_no_digit():
    assert parse_numbers(arrow.strings(["10\u00b2", wide("1") + "\u00b2"]), SourceToRead())[1].all()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_units_and_totals_are_no_examples(tmp_path, entries, suffix):
    rows = [["name", "v", "w"], ["", "$", "kg"], ["a", 1.5, 2], ["b", 2.5, 3], ["c", 3, 4], ["Total", 7, 9]]
    published = run(tmp_path, WRITERS[suffix](rows), suffix=suffix, ignore="name", tables={"preprocess": entries})
    assert (published.x().tolist(), published.warnings) == ([[1.5, 2], [2.5, 3], [3, 4]], "")


def test_a_no_break_space_is_a_space(publish):
    rows = [["v", "city", "kind"], [1, "New York", "a b"], [2, "New\u00a0York", "a\u202fb"], [3, "Rome", "c"]]
    published = publish(rows, label="kind", categorical="city")
    assert (published.x().tolist(), labels(published)) == ([[1, 1, 0], [2, 1, 0], [3, 0, 1]], ["a b", "a b", "c"])
    assert not published.warnings


def test_a_no_break_space_is_a_space_in_a_key_and_in_a_condition(tmp_path):
    cities = saved(tmp_path, "city,size\nNew York,8\nSan\u00a0Jose,1\n", "cities.txt")
    entries = [{"join": cities, "on": "city"}, {"where": "city in ('New York', 'San Jose')"}]
    published = run(tmp_path, "city,v\nNew\u00a0York,1\nSan Jose,2\n", ignore="city", tables={"preprocess": entries})
    assert published.x().tolist() == [[1, 8], [2, 1]]


def test_a_transform_of_an_earlier_format_reads_values_as_it_did():
    source, names = SourceToRead(is_of_format_2=True), ["New York", "New\u00a0York"]
    assert to_coded(arrow.strings(names), source).values.to_pylist() == names
    assert read_as(arrow.strings(names), "text", source)[0].to_pylist() == names
    assert parse_numbers(arrow.strings(["(7.50)", wide("7"), "5%", "5"]), source)[0].to_pylist() == [
        None,
        None,
        0.05,
        5,
    ]


@pytest.mark.parametrize("slip", ["O\u2019Hare \u2013 West", "O'HARE - WEST", "O'Hare - West."], ids=ascii)
def test_a_category_that_looks_like_another_is_a_doubt(tmp_path, slip):
    content = f"v,shop\n1,O'Hare - West\n2,{slip}\n"
    with pytest.raises(InputError, match=r"kept apart.*\[look-alike-categories]"):
        run(tmp_path, content, categorical="shop")
    assert run(tmp_path, content, categorical="shop", tables={"accept": "look-alike-categories"}).x().shape == (2, 3)


def test_ids_that_differ_in_case_among_many_are_no_doubt(tmp_path):
    content = "v,id\n1,aB\n1,Ab\n" + "".join(f"1,k{number}\n" for number in range(600))
    assert "kept apart" in run(tmp_path, content, sizes=None, categorical="id").warnings


@pytest.mark.slow
def test_percentages_beside_a_file_of_plain_numbers_are_a_doubt_unless_those_are_shares(publish):
    with pytest.raises(InputError, match=r"has % in .*part0.*without it in .*part1.*\[mixed-units]"):
        publish(column("5%", "7%"), column(5, 7))
    published = publish(column("5%", "7%"), column(0.05, -999), missing=[-999], on_missing="drop")
    assert published.x()[:, 1].tolist() == np.float32([0.05, 0.07, 0.05]).tolist()


def test_a_plain_number_among_percentages_is_a_bad_row(tmp_path, entries):
    with pytest.raises(InputError, match='line 3, column "v": "5"'):
        run(tmp_path, "n,v\n1,7%\n2,5\n3,9%\n", tables={"preprocess": entries})


@pytest.mark.parametrize("derive", [{"v": "v * 100"}, {"w": "v * 100"}])
def test_percentages_that_are_large_or_scaled_by_an_entry_are_no_doubt(tmp_path, derive):
    published = run(tmp_path, "n,v\n1,150%\n2,50%\n", tables={"preprocess": [{"derive": derive}]})
    assert published.x()[:, -1].tolist() == [150, 50]
