"""Input that other tools misread, from the files to the published store."""

import numpy as np
import pytest

from batchloom import InputError
from tests import support
from tests.storage.sources.parsing import saved


def run(folder, *contents, suffix=".csv", sizes=support.TINY, tables=None, **source):
    paths = [saved(folder, content, f"part{number}{suffix}") for number, content in enumerate(contents)]
    return support.run(folder, sizes, source={"path": paths, **source}, **(tables or {}))


def labels(published):
    return [published.attrs["classes"][code] for code in published["train/0/label"]]


def test_libsvm_files_share_one_numbering_and_one_width(tmp_path):
    published = run(tmp_path, "1 1:5 3:6\n", "0 0:7\n", suffix=".svm")
    assert published.x().tolist() == [[0, 5, 0, 6], [7, 0, 0, 0]]


def test_libsvm_may_have_queries_comments_any_order_and_two_spellings_of_a_class(tmp_path):
    published = run(tmp_path, "# note\n+1 qid:1 2:5 1:4 # more\n1 qid:1 1:6\n-1 qid:2\n", suffix=".txt")
    assert published.x().tolist() == [[4, 5], [6, 0], [0, 0]]
    assert published["train/0/label"].tolist() == [1, 1, 0]


def test_a_column_is_numbers_whatever_its_first_100_000_rows_hold(tmp_path):
    published = run(tmp_path, "a,b\n" + "1,\n" * 100_000 + "0.5,2\n", sizes=None)
    np.testing.assert_array_equal(published.x()[-2:], [[1, np.nan], [0.5, 2]])


def test_files_are_matched_by_column_name(tmp_path):
    published = run(tmp_path, "a,b,kind\n1,2,x\n", "Kind;B;a\ny;4,5;3\n", label="kind")
    assert (published.x().tolist(), labels(published)) == ([[1, 2], [3, 4.5]], ["x", "y"])


def test_an_absent_column_names_both_files(tmp_path):
    with pytest.raises(InputError) as caught:
        run(tmp_path, "a,b,c\n1,2,3\n", "a,c\n1,3\n")
    assert all(word in str(caught.value) for word in ("part0.csv", "part1.csv", '"b"'))


@pytest.mark.parametrize("empty", ["", "\n", "a,kind\n", "a,kind", "a,kind\n\n,\n"])
@pytest.mark.parametrize("place", [0, 1])
def test_a_file_without_rows_is_a_warning(tmp_path, empty, place):
    contents = ["a,kind\n1,x\n"]
    contents.insert(place, empty)
    published = run(tmp_path, *contents, label="kind")
    assert published.x().tolist() == [[1]]
    assert f"part{place}.csv has no rows" in published.warnings


def test_spaces_are_trimmed_and_case_is_kept(tmp_path):
    published = run(tmp_path, "a,kind\n1,cat\n2,Cat\n3, cat\n", label="kind", tables={"accept": "look-alike-classes"})
    assert labels(published) == ["cat", "Cat", "cat"]


@pytest.mark.parametrize("slip", ["cat.", "\uff43\uff41\uff54"])
def test_a_class_that_looks_like_another_is_a_doubt(tmp_path, slip):
    with pytest.raises(InputError, match=f'"cat" and "{slip}"'):
        run(tmp_path, f"a,kind\n1,cat\n2,{slip}\n", label="kind")


def test_a_column_is_found_whichever_way_its_accent_is_stored(tmp_path):
    assert labels(run(tmp_path, "a,cate\u0301gorie\n1,x\n", label="cat\u00e9gorie")) == ["x"]


def test_any_text_is_an_ordinary_class(tmp_path):
    names = ["a/b", "..", "<b>", "[red]", "猫"]
    content = "a,kind\n" + "".join(f"1,{name}\n" for name in names)
    assert labels(run(tmp_path, content, label="kind", tables={"split_by_label": {}})) == names


def test_a_quoted_line_break_at_a_cut_changes_nothing(tmp_path):
    content = "a,kind\n" + "".join(f'{row},"x\n{row % 3},y\n7,z"\n' for row in range(60))
    published = run(tmp_path, content, label="kind")
    assert published.stages["ingest"].blocks > 2
    assert published.x()[:, 0].tolist() == list(range(60))
    assert labels(published) == [f"x\n{row % 3},y\n7,z" for row in range(60)]


def test_labels_stay_as_written_whatever_comes_late(tmp_path):
    published = run(
        tmp_path,
        "a,kind\n" + "1,007\n1,7\n" * 20_000 + "1,x7\n",
        label="kind",
        sizes=None,
        tables={"accept": "look-alike-classes"},
    )
    assert published.attrs["classes"] == ["007", "7", "x7"]


def test_na_is_a_class_among_country_codes_only(tmp_path):
    assert labels(run(tmp_path, "a,kind\n1,DE\n2,NA\n3,US\n", label="kind")) == ["DE", "NA", "US"]
    assert labels(run(tmp_path, "a,kind\n1,cat\n2,NA\n3,dog\n", label="kind", tables={"accept": "na-as-missing"})) == [
        "cat",
        "dog",
    ]


@pytest.mark.parametrize("ids", [(2**53, 2**53 + 1), ("007", "7")])
def test_series_ids_are_kept_apart(tmp_path, ids):
    content = "id,v\n" + "".join(f"{series},{row}\n" for series in ids for row in range(3))
    published = run(tmp_path, content, series="id", target="v", tables={"window": {"length": 2}})
    assert published["train/0/row"].tolist() == [2, 5]


def test_day_or_month_first_is_decided_by_the_whole_column_or_asked_for(tmp_path):
    def days(count):
        return "t,v\n" + "".join(f"{day:02}/03/2024 {h}:00,1\n" for day in range(1, count + 1) for h in (0, 12))

    window = {"window": {"length": 1}}
    assert len(run(tmp_path, days(13), time="t", tables=window).x()) == 25
    with pytest.raises(InputError, match="time_format"):
        run(tmp_path, days(12), time="t", tables=window)
    assert len(run(tmp_path, days(12), time="t", time_format="%d/%m/%Y %H:%M", tables=window).x()) == 23
