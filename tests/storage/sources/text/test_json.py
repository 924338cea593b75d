import json

import numpy as np
import pandas as pd
import pytest

from batchloom.storage.sources.text import json_lines
from tests.storage.sources.parsing import parse, refusal, saved
from tests.support import run

TRICKY = ['}, {"', "back\\", 'é [\\"', "two\nlines"]
RECORDS = [{"v": row, "m": {"w": row / 2, "deep": {"k": text}}, "e": [row, 1.5]} for row, text in enumerate(TRICKY)]
LAYOUTS = {
    "lines": lambda records: "\r\n\n".join(map(json.dumps, records)),
    "array": json.dumps,
    "indented array": lambda records: "\ufeff \n" + json.dumps(records, indent=2, ensure_ascii=False) + "\n",
    "indented records": lambda records: "\n".join(json.dumps(record, indent=2) for record in records),
    "utf-16": lambda records: json.dumps(records, ensure_ascii=False).encode("utf-16"),
}
any_block = pytest.mark.parametrize("block_bytes", [1, 10_000])


def lines(folder, *records):
    text = "\n".join(record if isinstance(record, str) else json.dumps(record) for record in records)
    return saved(folder, text, "t.jsonl")


@any_block
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_nested_keys_are_columns_however_the_records_are_laid_out(tmp_path, layout, block_bytes):
    parsed = parse(saved(tmp_path, layout(RECORDS), "t.json"), block_bytes, label="m.deep.k")
    assert parsed.layout.numbers == ("v", "m.w", "e[0]", "e[1]")
    assert (parsed.x.tolist(), parsed.labels) == ([[row, row / 2, row, 1.5] for row in range(4)], TRICKY)


@any_block
def test_an_absent_key_is_missing_and_the_order_of_keys_is_free(tmp_path, block_bytes):
    path = lines(tmp_path, {"a": 1, "m": None}, {"m": {"b": 2}, "a": "3"}, {}, {"a": float("nan"), "e": [4]})
    nan = np.nan
    np.testing.assert_array_equal(parse(path, block_bytes).x, [[1, nan, nan], [3, 2, nan], [nan] * 3, [nan, nan, 4]])


@any_block
@pytest.mark.parametrize("labels", [["2024-01-01", "2024-01-01T00:00:00", "x"], [2**64 - 1, 2**64 - 2, 1], [1, "a", 2]])
def test_labels_stay_as_they_are_written(tmp_path, labels, block_bytes):
    path = lines(tmp_path, *({"v": 1, "k": label} for label in labels))
    assert parse(path, block_bytes, label="k").labels == list(map(str, labels))


@any_block
@pytest.mark.parametrize(
    ("record", "words"),
    [
        ('{"v": 1, "e": [1,', "is not a JSON record"),
        ("7", "is not a JSON record"),
        ('{"v": 1} {"v": 2}', "is not a JSON record"),
        pytest.param("[" * 100_000, "is not a JSON record", id="deep"),
        ({"v": "oops", "e": [1, 2]}, '"oops" is not a number'),
        ({"v": [1], "e": [1, 2]}, '"[1]" is not a number'),
        ({"v": 1, "e": 5}, '"5" is not a list'),
        ({"v": 1, "e": ["a", "b"]}, "is not a list like the first"),
        ({"v": 1, "e": [[1], [2]]}, "is not a list like the first"),
        ({"v": 1, "e": [1]}, "does not hold 2 numbers"),
    ],
)
def test_a_bad_record_is_named_by_its_line_and_can_be_skipped(tmp_path, record, words, block_bytes):
    good = {"v": 1, "e": [2, 3]}
    path = lines(tmp_path, good, "", record, good)
    message = refusal(path, block_bytes=block_bytes)
    assert "t.jsonl, line 3" in message
    assert words in message
    parsed = parse(path, block_bytes, on_bad_row="skip")
    assert ([row[:2] for row in parsed.skipped], parsed.x[[0, 2]].tolist()) == ([(1, 3)], [[1, 2, 3]] * 2)


def test_a_key_that_comes_too_late_to_be_a_column_is_a_doubt(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_HEAD_BYTES", 100)
    path = lines(tmp_path, *[{"v": 1}] * 50, {"v": 1, "late": 2})
    assert 'the key "late" is not read' in parse(path).doubts["unread-data"]
    assert not parse(path, features=["v"]).warnings


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"a": {"b": 1}, "c": {"b": 2}}, "one JSON object, which is not a list of records"),
        ({"train": [{"a": 1}], "test": [{"a": 2}]}, 'has records under "train", "test"'),
        ([[1, 2], [3]], "record 2"),
        ([{"a": 1}, 5, {"a": 2}], "record 2"),
    ],
)
def test_other_json_is_refused(tmp_path, content, words):
    assert words in refusal(saved(tmp_path, json.dumps(content), "t.json"))


def test_keys_that_are_data_are_refused(tmp_path):
    assert "different keys" in refusal(lines(tmp_path, *({f"k{row}": 1} for row in range(3000))))


@pytest.mark.parametrize("last", ["3", '"3"'], ids=["of one type", "mixed"])
def test_a_key_with_a_dot_does_not_hide_a_nested_one(tmp_path, last):
    content = f'{{"a.b": 1, "a": {{"b": 2}}}}\n{{"a.b": {last}, "a": {{"b": 4}}}}\n'
    assert parse(saved(tmp_path, content, "t.jsonl"), 1000).x.tolist() == [[1, 2], [3, 4]]


FRAME = pd.DataFrame({"a": [1, 3], "y": [2.5, 4]})
DOCUMENTS = {
    **{orient: json.loads(FRAME.to_json(orient=orient)) for orient in ("columns", "index", "split")},
    "wrapped": {"count": 2, "data": FRAME.to_dict("records"), "links": {"next": None}},
    "wrapped twice": {"ok": True, "result": {"rows": FRAME.to_dict("records")}},
    "lists by column": FRAME.to_dict("list"),
    "rows below names": [["a", "y"], [1, 2.5], [3, 4]],
}


@any_block
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("document", DOCUMENTS.values(), ids=DOCUMENTS)
def test_the_records_inside_one_value_are_read(tmp_path, document, indent, block_bytes):
    parsed = parse(saved(tmp_path, json.dumps(document, indent=indent), "t.json"), block_bytes, target="y")
    assert (parsed.x.tolist(), parsed.target.tolist()) == ([[1], [3]], [[2.5], [4]])


def test_the_columns_of_an_array_of_arrays_are_numbered(tmp_path):
    assert parse(saved(tmp_path, "[[1,2],[3,4]]", "t.json"), target=1).target.tolist() == [[2], [4]]


def test_long_ids_beside_a_fraction_stay_apart(tmp_path):
    ids = [2**53, 2**53 + 1, 1.5]
    path = lines(tmp_path, *({"v": 1, "id": each} for each in ids))
    assert parse(path, 10_000, label="id").labels == list(map(str, ids))


def test_lists_that_are_nested_too_deep_are_refused(tmp_path):
    assert "limit of 30" in refusal(lines(tmp_path, '{"v": ' + "[" * 100 + "1" + "]" * 100 + "}"))


def test_thousands_of_late_keys_do_not_each_become_a_column(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_HEAD_BYTES", 100)
    path = lines(tmp_path, *[{"v": 1}] * 20, *({"v": 1, f"k{row}": 1} for row in range(3000)))
    columns, to_table = [], json_lines.to_table

    def counting(*arguments):
        found = to_table(*arguments)
        columns.append(found[0].num_columns)
        return found

    monkeypatch.setattr(json_lines, "to_table", counting)
    parsed = parse(path, 1 << 20)
    assert (len(parsed.x), list(parsed.doubts), max(columns) < 100) == (3020, ["unread-data"], True)


def test_an_empty_list_inside_one_value_is_no_rows(tmp_path):
    assert parse(saved(tmp_path, '{"data": []}', "t.json")).blocks == []


def test_listed_keys_are_read_whatever_the_others_hold_and_however_late_they_come(tmp_path):
    lines = ['{"a": 1, "other": 1}'] * 2000 + ["", '{"a": 2, "other": "word", "late": 5}', '{"a": "x"}']
    path = saved(tmp_path, "\n".join(lines), "t.jsonl")
    parsed = parse(path, 1 << 20, features=["a"], on_bad_row="skip")
    assert (parsed.x[-2].tolist(), [line for _, line, _ in parsed.skipped]) == ([2], [2003])
    assert parse(path, 1 << 20, features=["a", "late"], on_bad_row="skip").x[-2].tolist() == [2, 5]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("features", [None, ["a", "b.c"]])
@pytest.mark.parametrize("tables", [{}, {"preprocess": [{"where": '"b.c" is null or a > 0'}]}])
@pytest.mark.parametrize("lacking", [{"a": 3}, {"a": 3, "b": None}])
def test_a_key_that_a_whole_file_lacks_is_missing_there(tmp_path, order, features, tables, lacking):
    for number, record in enumerate([{"a": 1, "b": {"c": 2}}, lacking][::order]):
        (tmp_path / f"{number}.jsonl").write_text(json.dumps(record) + "\n")
    published = run(tmp_path, source={"path": tmp_path / "*.jsonl", "features": features}, **tables)
    np.testing.assert_array_equal(published.x(), [[1, 2], [3, np.nan]][::order])
