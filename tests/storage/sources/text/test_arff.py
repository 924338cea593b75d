import numpy as np
import pytest

from batchloom.cli.suggestion import suggest
from tests.storage.sources.parsing import parse, refusal, saved

HEADER = """% A comment with @data in it
@RELATION 'my plants'
@ATTRIBUTE height REAL
%@attribute dropped numeric
@attribute 'leaf width'\tnumeric
@attribute kind{ 'tall, fern', moss, "it's"}
@DATA
"""


def arff(folder, rows, newline="\n"):
    return saved(folder, (HEADER + rows).replace("\n", newline), "t.arff")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block_bytes", [1, 10_000])
def test_quotes_comments_and_missing_values_are_read(tmp_path, newline, block_bytes):
    rows = "1, 2, 'tall, fern'\n\n% 1,2,moss\n3,?,moss % a note\n'5',6,\"it's\"\n7,8,'it\\'s'\n9,0,?"
    parsed = parse(arff(tmp_path, rows, newline), block_bytes, label="kind")
    assert parsed.layout.numbers == ("height", "leaf width")
    np.testing.assert_array_equal(parsed.x, [[1, 2], [3, np.nan], [5, 6], [7, 8], [9, 0]])
    assert parsed.labels == ["tall, fern", "moss", "it's", "it's", None]


def test_a_sparse_row_leaves_out_zeros_and_the_first_class(tmp_path):
    parsed = parse(arff(tmp_path, "{1 2, 2 moss}\n{}\n{0 3,2 'tall, fern'}\n4,5,moss\n"), 10_000, label="kind")
    assert parsed.x.tolist() == [[0, 2], [0, 0], [3, 0], [4, 5]]
    assert parsed.labels == ["moss", "tall, fern", "tall, fern", "moss"]


@pytest.mark.parametrize("row", ["1,moss", "1,2,moss,{3}", "1,x,moss", "{3 1}", "{one 1}"])
def test_a_bad_row_is_named_by_its_line_and_can_be_skipped(tmp_path, row):
    path = arff(tmp_path, f"1,2,moss\n%\n{row}\n3,4,moss\n")
    assert "t.arff, line 10" in refusal(path, label="kind")
    assert [row[:2] for row in parse(path, label="kind", on_bad_row="skip").skipped] == [(1, 10)]


def test_its_rows_can_still_be_read_as_csv(tmp_path):
    assert parse(arff(tmp_path, "1,2,moss\n3,4,moss\n"), skip_rows=7, label=2).x.tolist() == [[1, 2], [3, 4]]


def test_a_row_may_end_in_a_comma_or_have_spaces_for_commas(tmp_path):
    parsed = parse(arff(tmp_path, "1,2,moss,\n3\t4  'tall, fern'\n5 ? moss\n"), 10_000, label="kind")
    np.testing.assert_array_equal(parsed.x, [[1, 2], [3, 4], [5, np.nan]])
    assert parsed.labels == ["moss", "tall, fern", "moss"]


@pytest.mark.parametrize(("end", "doubts"), [("mo", 1), ("moss", 0), ("?", 0)])
def test_a_file_that_is_cut_inside_its_last_class_is_a_doubt(tmp_path, end, doubts):
    parsed = parse(arff(tmp_path, "1,2,moss\n" * 5 + f"3,4,{end}"), 10_000, label="kind")
    assert list(parsed.doubts) == ["cut-file"] * doubts


def test_a_nominal_attribute_of_numbers_is_a_category(tmp_path):
    header = "@attribute size {1,2,30}\n@attribute flag {0,1}\n@attribute v real\n@data\n"
    path = saved(tmp_path, header + "1,0,1\n30,1,2\n2,1,3\n" * 5, "t.arff")
    assert 'column "size" holds categories' in refusal(path)
    assert parse(path, label="size").labels == ["1", "30", "2"] * 5
    assert parse(path, target="size").target.tolist() == [[1], [30], [2]] * 5
    assert suggest({"path": str(path), "target": ["v"]})[0].count('categorical = ["size"]') == 1


def test_the_series_of_the_monash_archive_are_refused_by_name(tmp_path):
    content = "@relation m\n@attribute name string\n@frequency daily\n@data\nT1:1,2,3\n"
    assert ".tsf" in refusal(saved(tmp_path, content, "t.tsf"))
