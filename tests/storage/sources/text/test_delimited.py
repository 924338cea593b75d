import csv
import io
import random
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchloom import InputError
from tests.storage.sources.parsing import parse, refusal, saved

ROWS = [[1.5, -20.25, "Köln"], [1234.5, 3.0, "New York"], [0.5, 4.75, "Köln"], [7.0, 8.5, "Paris"]] * 5
PLAIN = "price,weight,city\n" + "".join(f"{price},{weight},{city}\n" for price, weight, city in ROWS)
LINES = PLAIN.splitlines(keepends=True)
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")
QUOTED = "".join('"' + line.strip().replace(",", '","') + '"\n' for line in LINES)

AS_SAVED = {
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "no last line break": PLAIN.rstrip(),
    "BOM": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, high byte first": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "accents apart": PLAIN.replace("ö", "o\u0308", 3),
    "semicolons": PLAIN.replace(",", ";"),
    "bars": PLAIN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas in quotes": QUOTED.replace(".", ","),
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u00a0234"),
    "thousands commas": QUOTED.replace("1234", "1,234"),
    "a true minus sign": PLAIN.replace("-", "\u2212"),
    "all in quotes": QUOTED,
    "spaces after commas": PLAIN.replace(",", ", "),
    "spaces before quotes": QUOTED.replace(",", ", "),
    "lined up with spaces": "".join(
        f"  {line}".replace(",", " \t ").replace("New York", '"New York"') for line in LINES
    ),
    "a title": "Prices of 2024\n\n" + PLAIN,
    "a title from a spreadsheet": "Prices,,\n,,\n" + PLAIN,
    "notes": "# exported, with care\nRows,20\nBy,me\n\n" + PLAIN,
    "notes from a spreadsheet": "Rows,20,\nBy,me,\n,,\n" + PLAIN,
    "groups above the names": "Numbers,,Places\n" + PLAIN,
    "Excel's sep line": "sep=;\n" + EUROPEAN,
    "NumPy's header": "# " + PLAIN,
    "empty rows": "".join([*LINES[:3], "\n", "  \n", *LINES[3:9], ",,\n", *LINES[9:], ",,\n,,\n\n"]),
    "a comma ends each line": PLAIN.replace("\n", ",\n"),
    "a comma ends each row": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "a comma ends the header": PLAIN.replace("\n", ",\n", 1),
    "R's row names": LINES[0] + "".join(f'"{number}",{line}' for number, line in enumerate(LINES[1:])),
    "pandas' index": "," + LINES[0] + "".join(f"{number},{line}" for number, line in enumerate(LINES[1:])),
    "names in capitals and spaces": " Price ,WEIGHT,  CITY\n" + "".join(LINES[1:]),
}


@pytest.mark.parametrize("content", AS_SAVED.values(), ids=AS_SAVED)
@pytest.mark.parametrize("label", ["city", None])
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content, label):
    # Without a name to look for, the header must be told from the data alone.
    position = 3 if content in (AS_SAVED["R's row names"], AS_SAVED["pandas' index"]) else 2
    parsed = parse(saved(tmp_path, content), label=label or position, block_bytes=100)
    assert [name.lower() for name in parsed.layout.numbers] == ["price", "weight"]
    assert parsed.x.tolist() == [row[:2] for row in ROWS]
    assert parsed.labels == [row[2] for row in ROWS]


@pytest.mark.parametrize(
    ("content", "names", "x"),
    [
        ("1,2\n3,4\n", ["0", "1"], [[1, 2], [3, 4]]),
        ("0,1,2\n3,4,5\n6,7,8\n", ["0", "1", "2"], [[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
        ("0,1,2\n0.5,1.5,2.5\n", ["0", "1", "2"], [[0.5, 1.5, 2.5]]),
        ("id,2019,2020\n7,5,3\n8,1,1\n", ["id", "2019", "2020"], [[7, 5, 3], [8, 1, 1]]),
        ("1,2\n", ["0", "1"], [[1, 2]]),
        ("NA,2\n3,4\n", ["0", "1"], [[np.nan, 2], [3, 4]]),
        (",,2\n3,4,5\n", ["0", "1", "2"], [[np.nan, np.nan, 2], [3, 4, 5]]),
        ("Title\n1,2.5\n3,4\n1,5\n", ["0", "1"], [[1, 2.5], [3, 4], [1, 5]]),
        ("# only a note\n1 2\n3 4\n", ["0", "1"], [[1, 2], [3, 4]]),
        ("1,5;2,5\n3,5;4\n", ["0", "1"], [[1.5, 2.5], [3.5, 4]]),
        ("1,5 2,5\n3,5 4,5\n", ["0", "1"], [[1.5, 2.5], [3.5, 4.5]]),
        ("1\t2\n3\t\t4\n5\t6\n", ["0", "1"], [[1, 2], [3, 4], [5, 6]]),
        ("1\t2\t3\n3\t\t4\n5\t6\t7\n", ["0", "1", "2"], [[1, 2, 3], [3, np.nan, 4], [5, 6, 7]]),
        ("value\n1.5\n2\n", ["value"], [[1.5], [2]]),
        ("air pressure\n1.5\n2\n", ["air pressure"], [[1.5], [2]]),
        ("value\n1,5\n2\n", ["value"], [[1.5], [2]]),
        ("1.5\n2\n", ["0"], [[1.5], [2]]),
        ("a,a,,b\n1,2,3,4\n", ["a", "a.1", "2", "b"], [[1, 2, 3, 4]]),
        ("a,b\nTrue,1\nfalse,+2e0\n", ["a", "b"], [[1, 1], [0, 2]]),
        ("a,b\n?,null\nNaN, NA \n1,inf\n", ["a", "b"], [[np.nan, np.nan], [np.nan, np.nan], [1, np.nan]]),
        ("a,b\n1,\n2,\n", ["a", "b"], [[1, np.nan], [2, np.nan]]),
        ("a;b\n1,234;2\n", ["a", "b"], [[1.234, 2]]),
    ],
)
def test_the_header_and_the_delimiter_are_told_from_the_data(tmp_path, content, names, x):
    parsed = parse(saved(tmp_path, content))
    assert list(parsed.layout.numbers) == names
    np.testing.assert_array_equal(parsed.x, x)


def test_a_column_may_hold_its_own_name(tmp_path):
    assert list(parse(saved(tmp_path, "age,debt,y\n30,1,y\n40,2,n\n"), label="y").layout.numbers) == ["age", "debt"]
    assert list(parse(saved(tmp_path, "age,debt,y\n30,1,y\n40,2,n\n"), label=2).layout.numbers) == ["age", "debt"]


@pytest.mark.parametrize(
    ("content", "overrides", "x"),
    [
        ("1::2\n3::4\n", {"delimiter": "::"}, [[1, 2], [3, 4]]),
        ("1\t2\n3\t4\n", {"delimiter": "\\t"}, [[1, 2], [3, 4]]),
        ("10,20\n3,4\n", {"header": True}, [[3, 4]]),
        ("0,1,2\n0.5,1.5,2.5\n", {"header": False}, [[0, 1, 2], [0.5, 1.5, 2.5]]),
        ('9,9\n"\n\n1,2\n', {"skip_rows": 3}, [[1, 2]]),
        ("a\tb\n1,234\t2\n", {"decimal": ","}, [[1.234, 2]]),
        ("a\tb\n1,234\t2\n", {"decimal": "."}, [[1234, 2]]),
        ("価格,表\n1,2\n".encode("shift-jis"), {"encoding": "shift-jis", "features": ["表"]}, [[2]]),
        ("a,b\n-,1\nn/a,-9999.0\n", {"missing": ["-", "n/a", "-9999"]}, [[np.nan, 1], [np.nan, np.nan]]),
    ],
)
def test_a_setting_overrides_what_is_detected(tmp_path, content, overrides, x):
    np.testing.assert_array_equal(parse(saved(tmp_path, content), **overrides).x, x)


@pytest.mark.parametrize(
    ("content", "overrides", "words"),
    [
        ("a,b\n1,2\n\n3,1O\n4,5\n", {}, ['data.csv, line 4, column "b": "1O" is not a number', "source.missing"]),
        ('a,b\n1,"x\ny"\n1O,z\n4,z\n', {"label": "b"}, ['line 4, column "a"']),
        ("a,b\n1,x\n2,y\n", {}, ['column "b" holds text, such as "x"', "source.categorical", "source.ignore"]),
        ("a,b\n1,x\n2,y\n", {"target": "b"}, ["source.label"]),
        ("a,b\n1,2\n3\n4,5\n", {}, ["line 3: the row has 1 field, and the table has 2"]),
        ("a,b\n1,2\n3,4\n4,5,6\n", {}, ["line 4: the row has 3 fields"]),
        ("a,b,c\n1,2\n3,4\n5,6\n", {}, ["line 1", "3 fields"]),
        ("1,2\n1,2,3\n4,5,6\n7,8,9\n", {}, ["line 1", "2 fields"]),
        ("a,b\navg,max\n1,2\n3,4\n", {}, ['line 2, column "a": "avg"']),
        ("price,b\n1,2\n", {"label": "prise"}, ['no column "prise"', 'Did you mean "price"?']),
        ("1,2\n3,4\n", {"label": "kind"}, ["no header", "position"]),
        ("1,2\n3,4\n", {"label": 2}, ["2 columns"]),
        ("1.5,oops,7\n3,4,5\n6,7,8\n", {}, ["line 1 may be a header or data", "source.header"]),
        ("a;b\n1.234;2\n987;3\n", {}, ['"1.234"', "source.decimal"]),
        ("oops,cat\n1,dog\n2,cat\n", {"label": 1}, ["line 1 may be a header or data"]),
        ("value\n1,5\n2,5\n", {}, ["one column with decimal commas, or two", "source.decimal"]),
        ("name,b\nx,1\ny,2\nTotal,7\n", {"ignore": "name"}, ["line 4: the last row holds totals"]),
        ("a\tb\n1,234\t2\n", {}, ['"1,234"', "source.decimal"]),
        ("a;b\n1,5;2\n2,5;3\n1.5;2\n", {}, ['line 4, column "a": "1.5"', "source.decimal"]),
        ('a,b\n1,x\n2,"y\n3,z\n', {"label": "b"}, ["line 3: a quote opens a field and does not close it"]),
        ('a,b\n1,x\n2,"y\n3,z\n4,"w\n5,v\n', {"label": "b"}, ["line 3: a quote opens"]),
        ("a,b\n1,\xe9\n".encode("latin-1"), {"encoding": "utf-8", "label": "b"}, ["line 2 is not valid utf-8"]),
        ("a,b\n1,2\n".encode("utf-16")[:-1], {}, ["cut short"]),
        ("a,b\n1,2\n", {"encoding": "klingon"}, ["source.encoding"]),
        ("a,b\n1,2\n", {"format": "cvs"}, ['Did you mean "csv"?']),
        ("a,b\n1,2\n", {"features": ["a"], "ignore": ["a"]}, ["both source.features and source.ignore"]),
        ("a,b\n1,2\n", {"features": ["a"], "categorical": ["b"]}, ["not in source.features"]),
        ("a,b\n1,2\n", {"label": "a", "ignore": ["b"]}, ["no column left"]),
        (b"PK\x03\x04" + bytes(40), {}, ["damaged"]),
        (b"\x89HDF" + bytes(40), {}, ["HDF5"]),
        ('{"a": 1, "b": 2}\n', {}, ["JSON"]),
    ],
)
def test_a_refusal_names_the_place_and_the_fix(tmp_path, content, overrides, words):
    message = refusal(saved(tmp_path, content), **overrides)
    assert [word for word in words if word not in message] == [], message


@pytest.mark.parametrize("block_bytes", [1, 30, 1000])
def test_a_skipped_row_keeps_its_number_and_is_listed_with_its_line(tmp_path, block_bytes):
    content = 'Title\na,kind\n1,x\n\n2,"y\r\nz"\noops,lost\n3\n4,x\n5,lost,6\n6,x\n7,x\n'
    parsed = parse(saved(tmp_path, content), label="kind", on_bad_row="skip", block_bytes=block_bytes)
    assert parsed.skipped == [
        (2, 7, 'column "a": "oops" is not a number'),
        (3, 8, "the row has 1 field, and the table has 2"),
        (5, 10, "the row has 3 fields, and the table has 2"),
    ]
    assert parsed.labels == ["x", "y\r\nz", None, None, "x", None, "x", "x"]
    assert parsed.x[[0, 1, 4, 6, 7], 0].tolist() == [1, 2, 4, 6, 7]


def test_what_first_shows_after_100_000_rows_is_read_as_the_rest(tmp_path):
    content = "a,b,kind\n" + "1,,007\n" * 100_000 + "0.5,2.5,x7\n1,1,é\n"
    parsed = parse(saved(tmp_path, content), label="kind", block_bytes=1 << 19)
    np.testing.assert_array_equal(parsed.x[-3:], [[1, np.nan], [0.5, 2.5], [1, 1]])
    assert parsed.labels[-3:] == ["007", "x7", "é"]


def test_a_value_in_a_column_that_was_taken_for_padding_is_not_lost(tmp_path):
    path = saved(tmp_path, "1,2,\n" * 20_000 + "1,2,3\n")
    assert "line 20,001" in refusal(path, block_bytes=1 << 20)
    assert parse(path, features=[0, 1, 2], block_bytes=1 << 20).x[-1].tolist() == [1, 2, 3]


def test_a_column_may_have_several_roles(tmp_path):
    path = saved(tmp_path, "t,v,kind\n1,5,a\n2,6,b\n")
    parsed = parse(path, time="t", target="v", features=["v", "t"], label="kind")
    assert (parsed.x.tolist(), parsed.target.tolist()) == ([[5, 1], [6, 2]], [[5], [6]])
    assert parsed.blocks[0].times[parsed.layout.time_key]["counter"].tolist() == [1, 2]


@pytest.mark.slow
def test_rows_of_50_000_columns_are_read(tmp_path):
    x = np.random.default_rng(0).integers(0, 99, (5, 50_000))
    header = ",".join(f"gene{number}" for number in range(50_000))
    np.savetxt(tmp_path / "wide.csv", x, "%d", ",", header=header, comments="")
    np.testing.assert_array_equal(parse(tmp_path / "wide.csv", block_bytes=1 << 24).x, x)


def test_numbers_are_rounded_as_python_rounds_them(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 4)) * 10.0 ** np.array([-300, -5, 5, 300]))
    frame.to_csv(tmp_path / "t.csv")
    np.testing.assert_array_equal(parse(tmp_path / "t.csv").x, frame.to_numpy())


@settings(max_examples=60)
@given(
    rows=st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.text('ab,;" \t\r\né猫', max_size=6)),
        min_size=1,
        max_size=12,
    ),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block_bytes=st.integers(1, 120),
)
@pytest.mark.slow
def test_any_text_in_quotes_survives_any_cut(tmp_path_factory, rows, delimiter, ending, quoting, block_bytes):
    lines = []
    for row in [("value", "kind"), *rows]:
        csv.writer(line := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + ending)
    path = saved(tmp_path_factory.getbasetemp(), "".join(lines))
    parsed = parse(path, label="kind", block_bytes=block_bytes)
    assert parsed.x[:, 0].tolist() == [value for value, _ in rows]
    assert parsed.labels == [text.strip() or None for _, text in rows]


@pytest.mark.slow
def test_any_text_is_refused_or_read_the_same_in_any_blocks(tmp_path):
    splinters, read = [*'12a,,;" \t\r\n\n\n.#\0é', "1,2\n", "a,b\n"], 0
    for rng in map(random.Random, range(120)):
        start = rng.choice(["", "a,b\n1,2\n3,4\n", "1,2\n3,4\n5,6\n"])
        path = saved(tmp_path, start + "".join(rng.choices(splinters, k=rng.choice([3, 8, 25]))))
        label, outcomes = rng.choice([None, 0, "a" if "a" in start else 1]), []
        for block_bytes in (3, 10_000):
            outcomes.append(None)
            with suppress(InputError):
                parsed = parse(path, label=label, on_bad_row="skip", block_bytes=block_bytes)
                outcomes[-1] = parsed.blocks and (parsed.x.tobytes(), parsed.skipped, label is None or parsed.labels)
        assert outcomes[0] == outcomes[1], path.read_bytes()
        read += bool(outcomes[0])
    assert read >= 120 / 4
