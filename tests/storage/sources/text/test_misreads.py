"""Text that parses without a complaint in more than one way, from the files to the published store."""

import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchloom import InputError
from batchloom.core.settings import Source
from batchloom.storage import sources
from batchloom.storage.sources.text import pieces
from tests.storage.sources.parsing import parse, refusal, saved
from tests.storage.sources.test_hard_cases import labels, run

WINDOW = {"window": {"length": 3}}


def doubts_of(parsed):
    return " ".join(parsed.doubts.values())


def with_inch_marks(delimiter):
    items = [{9: '"half inch', 29: 'bolt 3/4"'}.get(row, f"pipe {row % 5}") for row in range(40)]
    rows = [("item", "price"), *((item, str(row)) for row, item in enumerate(items))]
    return items, "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("block_bytes", [20, 10_000])
def test_rows_between_stray_quotes_are_a_doubt_that_names_the_setting(tmp_path, delimiter, block_bytes):
    items, content = with_inch_marks(delimiter)
    path = saved(tmp_path, content)
    doubt = doubts_of(parse(path, label="item", block_bytes=block_bytes))
    assert "lines 11 to 31" in doubt
    assert "source.quoting = false" in doubt
    parsed = parse(path, label="item", quoting=False, block_bytes=block_bytes)
    assert (parsed.labels, parsed.x[:, 0].tolist(), doubts_of(parsed)) == (items, list(range(40)), "")


@pytest.mark.parametrize("content", ['a,b,c\n1,"x,2\n3,y,4\n5,z,6\n', 'a,b,c\n0,w,0\n1,"x,2\n3,y,4"\n5,z,6\n7,z,8\n'])
def test_a_refusal_that_a_stray_quote_causes_names_the_setting(tmp_path, content):
    assert "source.quoting = false" in refusal(saved(tmp_path, content), label="b")


def test_prose_of_several_lines_is_no_doubt(tmp_path):
    notes = ["one\ntwo", "first, then\nlast", "a\n\nb, c, d", "plain"] * 5
    content = "note,v\n" + "".join(f'"{note}",1\n' for note in notes)
    assert doubts_of(parse(saved(tmp_path, content), label="note", block_bytes=10_000)) == ""


@pytest.mark.parametrize("row", ['1,"hello\nyou, there"', '1,"one\n\ntwo, three"'])
def test_a_single_note_whose_lines_are_as_wide_as_rows_is_no_doubt(tmp_path, row):
    assert not parse(saved(tmp_path, f"v,note\n2,a\n{row}\n3,b\n"), label="note").doubts


def test_rows_between_stray_quotes_are_a_doubt_also_among_prose(tmp_path):
    content = "v,note\n" + '1,"two\nlines"\n' * 5 + '2,"half\n' + "3,x\n" * 80 + '4,inch"\n'
    assert "lines 12 to 93" in parse(saved(tmp_path, content), 10_000, label="note").doubts["stray-quote"]


@pytest.mark.parametrize("note", [r"a \"big\", red one", r"ends in \""])
@pytest.mark.parametrize("plain_rows", [0, 3, 20_000])
def test_quotes_after_backslashes_are_refused_with_the_setting(tmp_path, note, plain_rows):
    content = "note,size\n" + '"plain",4\n' * plain_rows + f'"{note}",3\n' * 2
    assert "source.escape = '\\'" in refusal(saved(tmp_path, content), label="note", block_bytes=1 << 20)


def test_a_quote_after_a_backslash_that_leaves_the_rows_in_line_is_a_doubt(tmp_path):
    parsed = parse(saved(tmp_path, 'note,size\n"a",1\n"say \\"hi\\" now",3\n'), label="note")
    assert "line 3" in doubts_of(parsed)
    assert "source.escape" in doubts_of(parsed)
    assert doubts_of(parse(saved(tmp_path, 'note,size\n"C:\\",1\n"{\\""a\\""}",3\n'), label="note")) == ""


@pytest.mark.slow
@settings(max_examples=60)
@given(
    texts=st.lists(st.text('aM,"\\ é', min_size=1, max_size=6), min_size=1, max_size=8),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE]),
    block_bytes=st.integers(1, 60),
)
def test_escaped_text_reads_as_python_wrote_it(tmp_path_factory, texts, quoting, block_bytes):
    writer = csv.writer(content := io.StringIO(), quoting=quoting, escapechar="\\", doublequote=False)
    writer.writerows([("v", 'the "kind"'), *enumerate(texts)])
    path = saved(tmp_path_factory.getbasetemp(), content.getvalue())
    parsed = parse(path, label='the "kind"', escape="\\", header=True, block_bytes=block_bytes)
    assert parsed.labels == [text.strip() or None for text in texts]


def test_an_escape_before_a_letter_is_text(tmp_path):
    parsed = parse(saved(tmp_path, "v,kind\n\\N,C:\\new\n1,x\n"), label="kind", escape="\\", missing=["\\N"])
    assert parsed.labels == ["C:\\new", "x"]
    assert np.isnan(parsed.x[0, 0])


def januaries(years, form="15-Jan-{:02}"):
    return "date,level\n" + "".join(f"{form.format(year % 100)},{year}\n" for year in years)


BY_TIME = {"holdout": {"test": 0.25, "by": "time"}}


@pytest.mark.parametrize(
    ("form", "source"), [("15-Jan-{:02}", {}), ("1/15/{:02}", {}), ("{:02}0115", {"time_format": "%y%m%d"})]
)
def test_two_digit_years_on_both_sides_of_1969_are_asked_about(tmp_path, form, source):
    files = januaries(range(1960, 1969), form), januaries(range(1969, 1980), form)
    with pytest.raises(InputError, match=r"60 may be 1960 or 2060.\nSet source.century_start .* 1960"):
        run(tmp_path, *files, time="date", tables=BY_TIME, **source)
    published = run(tmp_path, *files, time="date", century_start=1960, tables=BY_TIME, **source)
    assert published.x("test/0")[:, 0].tolist() == list(range(1975, 1980))


def test_two_digit_years_around_2000_need_no_setting(tmp_path):
    published = run(tmp_path, januaries(range(1985, 2025)), time="date", tables=BY_TIME)
    assert published.x("test/0")[:, 0].tolist() == list(range(2015, 2025))
    assert "century" not in published.warnings


def test_two_digit_years_that_are_read_as_far_ahead_are_a_doubt(tmp_path):
    with pytest.raises(InputError, match="2050 to 2065"):
        run(tmp_path, januaries(range(1950, 1966)), time="date")
    assert "century" not in run(tmp_path, januaries([1969, 2068], "15-Jan-20{:02}"), time="date").warnings


@pytest.mark.parametrize("hole", [",\n", " , \r\n", ",,,\n"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_where_row_order_is_the_time_a_row_of_empty_fields_is_a_missing_step(tmp_path, hole, pack):
    rows = [hole if row == 5 else f"{row},{row}0\n" for row in range(12)]
    content = "".join(["a,b\n", hole, *rows[:8], "\n", *rows[8:], hole * 400])
    published = run(tmp_path, pack(content.encode()), target="a", on_missing="drop", tables=WINDOW)
    assert published["train/0/row"].tolist() == [3, 4, 9, 10, 11]


def test_elsewhere_a_row_of_empty_fields_is_no_data(tmp_path):
    assert run(tmp_path, "a,b\n1,2\n,\n3,4\n").x().tolist() == [[1, 2], [3, 4]]


def test_a_blank_line_in_a_single_column_of_steps_is_a_doubt(tmp_path):
    with pytest.raises(InputError, match=r"line 4 is blank.*\[blank-line]"):
        run(tmp_path, "a\n1\n2\n\n4\n5\n6\n", target="a", tables=WINDOW)
    assert "blank" not in run(tmp_path, "a\n1\n2\n4\n5\n6\n\n\n", target="a", tables=WINDOW).warnings


PAYMENTS = "when,kind,amount\n" + "".join(
    f"2024-01-{day:02} 10:00,{'fraud' if day % 2 else 'ok'},{day * 7.13:.2f}\n" for day in range(1, 26)
)


def reordered(order):
    return "".join(",".join(line.split(",")[place] for place in order) + "\n" for line in PAYMENTS.splitlines())


@pytest.mark.parametrize("block_bytes", [700, 10_000])
@pytest.mark.parametrize(
    ("order", "lost"), [((0, 2, 1), 2), ((0, 2, 1), 5), ((0, 1, 2), 1), ((0, 1, 2), 4), ((1, 2, 0), 3)]
)
def test_a_file_cut_inside_its_last_field_is_a_doubt(tmp_path, order, lost, block_bytes):
    def read(content):
        return doubts_of(parse(saved(tmp_path, content), label="kind", time="when", block_bytes=block_bytes))

    whole = reordered(order).rstrip()
    assert "may be cut short" in read(whole[:-lost])
    assert read(whole) == read(whole[:-lost] + "\n") == ""


@pytest.mark.parametrize("rows", ["1,fraud\n", "1,fraud\n2,ok\n", "1,fraud\n2,ok\n3,open\n"])
def test_a_file_of_a_few_rows_that_is_cut_inside_its_last_class_is_a_doubt(tmp_path, rows):
    assert "cut-file" in parse(saved(tmp_path, f"v,kind\n{rows}4,fra"), label="kind").doubts
    assert not parse(saved(tmp_path, f"v,kind\n{rows}4,new"), label="kind").doubts


def test_a_cut_stops_every_run_until_it_is_accepted(tmp_path):
    content = "v,kind\n1,fraud\n2,ok\n3,ok\n4,fra"
    for _ in range(2):
        with pytest.raises(InputError, match=r'part0.csv.*"fra".*\[cut-file]'):
            run(tmp_path, content, label="kind", sizes=None)
    assert labels(run(tmp_path, content, label="kind", sizes=None, tables={"accept": ["cut-file"]}))[-1] == "fra"


@pytest.mark.parametrize(
    ("values", "last", "is_cut"),
    [
        (range(100, 160), "99", False),
        (range(960, 1000), "99", False),
        ([990, 991, 992] * 2, "99", False),
        ([f"{row}.25" for row in range(40)], "99", False),
        ([f"user{row}" for row in range(10, 60)], "user1", False),
        (["AB", "A", *["B"] * 30], "A", False),
        ([10, 11, 25] * 10, "2", True),
        (["'-1'", "'1'"] * 10, "'-", True),
        (range(1_700_000_000, 1_700_000_030), "17000", True),
        (["a", "b"] * 10, "", True),
    ],
)
def test_a_last_value_is_doubted_only_where_a_whole_file_would_hardly_end_in_it(tmp_path, values, last, is_cut):
    content = "v,kind\n" + "".join(f"1,{value}\n" for value in values) + f"1,{last}"
    assert ("cut-file" in parse(saved(tmp_path, content), 10_000, label="kind").doubts) == is_cut


@pytest.mark.parametrize("header", ["Date Time,kind,amount\n", ""])
@pytest.mark.parametrize("kept", [12, 13, 16, 18])
def test_a_file_cut_inside_its_last_row_keeps_its_delimiter(tmp_path, header, kept):
    lines = PAYMENTS.splitlines(keepends=True)
    path = saved(tmp_path, header + "".join(lines[1:-1]) + lines[-1][:kept])
    assert "cut short" in refusal(path, time=0, label=1)
    assert len(parse(path, time=0, label=1, on_bad_row="skip").skipped) == 1


@pytest.mark.parametrize("block_bytes", [1, 1000])
def test_a_byte_order_mark_inside_a_file_is_a_bad_row_wherever_a_block_starts(tmp_path, block_bytes):
    parsed = parse(saved(tmp_path, "a\n1\n2\n3\n\ufeff"), on_bad_row="skip", block_bytes=block_bytes)
    assert [line for _, line, _ in parsed.skipped] == [5]


@pytest.mark.parametrize("start", [b"\x89PNG\r\n\x1a\n", b"%PDF-1.7\n", b""])
def test_binary_content_is_not_parsed_as_text(tmp_path, start):
    assert "not a text table" in refusal(saved(tmp_path, start + np.random.default_rng(0).bytes(5000)), format="csv")


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("# About it\n@problemName Toy\n@data\n" + "0.5,1.5,2.5:1\n" * 9, ".ts file"),
        ("%%MatrixMarket matrix coordinate real general\n3 3 2\n1 1 0.5\n2 3 1.5\n", "Matrix Market"),
    ],
)
def test_another_format_that_looks_like_a_table_is_refused_by_name(tmp_path, content, name):
    assert name in refusal(saved(tmp_path, content, "data.txt"))


@pytest.mark.parametrize("word", ["n/a", "N/A", "#N/A", "#DIV/0!", "#VALUE!", "#NAME?", "<NA>", "\\N"])
@pytest.mark.parametrize("tables", [{}, {"preprocess": [{"where": "b > 0"}]}])
def test_words_for_no_value_are_missing_among_numbers_and_values_among_words(tmp_path, word, tables):
    published = run(tmp_path, f"a,b,kind\n{word},1,x\n{word},2,{word}\n3,3,x\n", label="kind", tables=tables)
    np.testing.assert_array_equal(published.x()[:, 0], [np.nan, np.nan, 3])
    assert labels(published) == ["x", word, "x"]


@pytest.mark.parametrize(("name", "start", "end"), [("t.csv", "", ""), ("t.jsonl", '{"a": "', '"}')])
@pytest.mark.parametrize("before", [0, 1 << 19])
def test_a_line_just_past_the_limit_is_refused(tmp_path, monkeypatch, name, start, end, before):
    monkeypatch.setattr(pieces, "MAX_LINE_BYTES", 1 << 20)
    content = f"{start}1{end}\n" * before + f"{start}{'1' * (1 << 20)}1{end}\n" + f"{start}1{end}\n"
    assert f"line {before + 1:,} is longer than the limit" in refusal(
        saved(tmp_path, content, name), block_bytes=1 << 24
    )


@pytest.mark.parametrize(
    ("content", "header"),
    [("1,x\n2,y\n", None), ("1,x,\n2,y,\n", None), ("V,Kind\n1,x\n2,y\n", None), ("a,b\n1,x\n2,y\n", True)],
)
def test_names_name_the_columns_and_replace_a_header(tmp_path, content, header):
    parsed = parse(saved(tmp_path, content), names=["v", "kind"], header=header, label="kind")
    assert (parsed.layout.numbers, parsed.x.tolist(), parsed.labels) == (("v",), [[1], [2]], ["x", "y"])


def test_names_must_be_as_many_as_the_columns(tmp_path):
    assert "has 3 columns, and source.names has 2" in refusal(saved(tmp_path, "1,2,3\n4,5,6\n"), names=["a", "b"])


def test_two_tables_without_a_header_are_joined_by_their_names(tmp_path):
    users = saved(tmp_path, "7|30\n8|40\n", "users.txt")
    join = {"join": users, "on": "user", "source": {"names": ["user", "age"]}}
    names = ["user", "item", "rating"]
    published = run(
        tmp_path, "7,1,5\n8,2,3\n", names=names, target="rating", ignore="user", tables={"preprocess": [join]}
    )
    assert published.x().tolist() == [[1, 30], [2, 40]]


def test_a_first_row_of_wavelengths_is_asked_about(tmp_path):
    rows = [np.linspace(400.5, 700.5, 12), *np.random.default_rng(0).random((6, 12))]
    np.savetxt(tmp_path / "t.csv", rows, "%.2f", ",")
    assert "source.header = true" in refusal(tmp_path / "t.csv")
    np.savetxt(tmp_path / "t.csv", np.cumsum(rows, axis=1), "%.4f", ",")
    assert len(parse(tmp_path / "t.csv").x) == 7


@pytest.mark.parametrize(("header", "names"), [("day", ["day"]), ("day clock", ["day", "clock"])])
def test_dates_with_times_are_parted_at_their_space_only_below_two_names(tmp_path, header, names):
    (path := tmp_path / "days.csv").write_text(f"{header}\n2024-01-01 00:00:00\n2024-12-25 00:00:00\n")
    (input,) = sources.find_inputs(source := Source(path=str(path)), [])
    assert sources.sample(input, source).column_names == names
